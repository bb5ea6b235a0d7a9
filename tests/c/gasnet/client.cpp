// A GASNet-1 program in C++, built with the conduit's own flags.
#include <gasnet.h>
#include <gasnet_coll.h>
#include <gasnet_mk.h>
#include <gasnet_ratomic.h>
#include <gasnet_vis.h>

#include <string>

#define CHECK(condition) ((condition) ? (void)0 : gasnett_fatalerror("%s", #condition))

static gasnett_atomic64_t total = gasnett_atomic64_init(0);

static void add(gasnet_token_t token, void *payload, size_t len, gasnet_handlerarg_t amount) {
    gasnet_node_t source;
    gasnet_AMGetMsgSource(token, &source);
    CHECK(source == gasnet_mynode() && std::string(static_cast<char *>(payload), len) == "add");
    gasnett_atomic64_add(&total, amount, 0);
}

int main(int argc, char **argv) {
    char text[32];
    gasnett_format_op(text, GEX_OP_ADD | GEX_OP_FCAS);
    CHECK(std::string(text) == "GEX_OP_ADD|GEX_OP_FCAS");
    gasnet_handlerentry_t table[] = {{0, reinterpret_cast<gex_AM_Fn_t>(add)}};
    CHECK(gasnet_init(&argc, &argv) == GASNET_OK);
    CHECK(gasnet_attach(table, 1, GASNET_PAGESIZE, 0) == GASNET_OK);
    gasnet_AMRequestMedium1(gasnet_mynode(), table[0].index, "add", 3, 5);
    GASNET_BLOCKUNTIL(gasnett_atomic64_read(&total, 0) == 5);
    puts(GASNET_CONFIG_STRING);
    gasnet_exit(0);
}

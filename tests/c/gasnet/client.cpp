// A GASNet-1 program in C++, built with the conduit's own flags. It also checks the tools.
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

static int64_t size_from(const char *text) {
    gasnett_setenv("SOME_SIZE", text);
    return gasnett_getenv_int_withdefault("SOME_SIZE", -1, 1024);
}

static void check_tools() {
    char text[32];
    CHECK(size_from("3") == 3072 && size_from("1.5 mb\r") == 3 << 19 &&
          size_from("1GiB") == 1 << 30);
    CHECK(size_from("0x10") == 16384 && size_from("7B") == 7 && size_from(" ") == -1);
    CHECK(std::string(gasnett_format_number(3 << 20, text, sizeof text, 1)) == "3 MB");
    gasnett_setenv("SOME_SWITCH", "No");
    gasnett_setenv("SOME_SHARE", "3/8");
    CHECK(!gasnett_getenv_yesno_withdefault("SOME_SWITCH", 1));
    CHECK(gasnett_getenv_dbl_withdefault("SOME_SHARE", 0) == 0.375);
    gasnett_format_op(text, GEX_OP_ADD | GEX_OP_FCAS);
    CHECK(std::string(text) == "GEX_OP_ADD|GEX_OP_FCAS" && gasnett_count0s_uint32_t(0xff00) == 3);

    gasnett_tick_t start = gasnett_ticks_now();
    gasnett_nsleep(1000000);
    CHECK(gasnett_ticks_to_us(gasnett_ticks_now() - start) >= 1000);
    gasnett_atomic_t word = gasnett_atomic_init(1);
    CHECK(gasnett_atomic_decrement_and_test(&word, 0) &&
          !gasnett_atomic_compare_and_swap(&word, 1, 2, 0));
    CHECK(gasnett_atomic_signed(gasnett_atomic_subtract(&word, 3, 0)) == -3);
}

int main(int argc, char **argv) {
    check_tools();
    gasnet_handlerentry_t table[] = {{0, reinterpret_cast<gex_AM_Fn_t>(add)}};
    CHECK(gasnet_init(&argc, &argv) == GASNET_OK);
    CHECK(gasnet_attach(table, 1, GASNET_PAGESIZE, 0) == GASNET_OK);
    gasnet_AMRequestMedium1(gasnet_mynode(), table[0].index, "add", 3, 5);
    GASNET_BLOCKUNTIL(gasnett_atomic64_read(&total, 0) == 5);
    puts(GASNET_CONFIG_STRING);
    gasnet_exit(0);
}

/* The names that UPC++, Caffeine, Realm, Berkeley UPC and Chapel use beyond the specification. */
#include <gasnet_fwd.h>
static const gex_EP_Location_t origin = {0, 0};

#include <gasnetex.h>
#include <portable_inttypes.h>
#include <portable_platform.h>
#include <stdio.h>
#include <sys/resource.h>

#define CHECK(condition) ((condition) ? (void)0 : gasnett_fatalerror("%s", #condition))

_Static_assert(GEX_FLAG_AM_PREPARE_LEAST_CLIENT == 1 << 11, "Realm has this compiled in");
_Static_assert(GEX_FLAG_AM_PREPARE_LEAST_ALLOC == 1 << 12, "Realm has this compiled in");
_Static_assert(gex_System_QueryMaxThreads() <= INT32_MAX, "Chapel warns of more");

static GASNETT_THREADKEY_DEFINE(key);

static uint64_t low_bytes(const void *from, size_t len) { GASNETT_VALUE_RETURN(from, len); }

static void values_lie_in_the_low_end(void) {
    unsigned char bytes[4] = {0, 0, 0, 9}, copy[4];
    GASNETT_VALUE_ASSIGN(bytes, 0x04030201, 3);
    GASNETT_FAST_UNALIGNED_MEMCPY(copy, bytes, 4);
    CHECK(low_bytes(copy, 4) == 0x09030201 && low_bytes(copy, 1) == 1);
}

static void a_limit_is_raised(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 100;
    CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
    CHECK(gasnett_maximize_rlimit(RLIMIT_NOFILE, "RLIMIT_NOFILE"));
    CHECK(!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur == limit.rlim_max);
}

int main(void) {
    gex_Client_t client;
    gex_EP_t endpoint;
    gex_TM_t world;
    CHECK(!gex_Client_Init(&client, &endpoint, &world, "NAMES", NULL, NULL, 0));
    values_lie_in_the_low_end();
    a_limit_is_raised();
    CHECK(_CONCAT(1, 2) == 12 && MIN(1, 2) == 1 && MAX(1, 2) == 2);
    _gasneti_threadkey_init(&key);
    _gasnett_trace_printf_noop("%s", "unseen");
    gasnett_freezeForDebuggerErr();
    CHECK(gasnett_print_backtrace_ifenabled(2) == 1 && gasnett_print_backtrace(-1) != 0);
    gasnett_envstr_display("CLIENT_MODE", "fast", 1);
    gasnett_envint_display("CLIENT_HEAP", 128 << 20, 0, 1);

    gex_RankInfo_t *neighbours;
    gex_Rank_t count, position;
    gex_System_QueryNbrhdInfo(&neighbours, &count, &position);
    if (gex_TM_QueryRank(world) == origin.gex_rank)
        printf("%s: %u ranks, %u here, %s\n", GASNET_CONDUIT_NAME_STR, gex_TM_QuerySize(world),
               count, PLATFORM_COMPILER_IDSTR);
    gex_Event_Wait(gex_Coll_BarrierNB(world, 0));
    return 0;
}

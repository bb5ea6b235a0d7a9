/* Ways for the last rank to end a job, by choice or by mistake, while the others wait. */
#include "families.h"

#include <signal.h>

static gex_AM_Index_t on_nothing;

static void nothing(gex_Token_t token) { (void)token; }

static void exit_with(gex_Token_t token, int status) {
    (void)token;
    gasnet_exit(status);
}

static void reply_twice(gex_Token_t token) {
    gex_AM_ReplyShort0(token, on_nothing, 0);
    gex_AM_ReplyShort0(token, on_nothing, 0);
}

static void quit(int number) {
    puts(number == SIGQUIT ? "got SIGQUIT" : "got another signal");
    gasnet_exit(4);
}

void test_ending(const char *how) {
    gasnett_reghandler(SIGQUIT, quit);
    on_nothing = add_handler((gex_AM_Fn_t)nothing, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REQREP, 0);
    gex_AM_Index_t on_exit_with =
        add_handler((gex_AM_Fn_t)exit_with, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REQUEST, 1);
    gex_AM_Index_t on_twice =
        add_handler((gex_AM_Fn_t)reply_twice, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REQUEST, 0);
    /* Left in the buffer, for the ending to flush. */
    printf("rank %u was here\n", me);
    barrier();
#define WHEN(name) if (me == ranks - 1 && !strcmp(how, name))
    WHEN("exit") gasnet_exit(7);
    WHEN("exit-zero") gasnet_exit(0);
    WHEN("exit-in-handler") gex_AM_RequestShort1(world, 0, on_exit_with, 0, 9);
    WHEN("signal") raise(SIGTERM);
    WHEN("crash") abort();
    WHEN("unregistered") gex_AM_RequestShort0(world, 0, 200, 0);
    WHEN("wrong-arguments") gex_AM_RequestShort2(world, 0, on_nothing, 0, 1, 2);
    WHEN("oversized")
    gex_AM_RequestMedium0(world, 0, on_nothing, mine, gex_AM_LUBRequestMedium() + 1, GEX_EVENT_NOW,
                          0);
    WHEN("second-reply") gex_AM_RequestShort0(world, 0, on_twice, 0);
    WHEN("outside") gex_RMA_PutBlocking(world, 0, nexts + SEGMENT - 4, mine, 8, 0);
    WHEN("no-such-rank") gex_RMA_GetBlocking(world, mine, ranks, nexts, 8, 0);
    if (!strcmp(how, "return")) exit(0);
    GASNET_BLOCKUNTIL(0);
}

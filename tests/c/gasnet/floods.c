/* Senders that outrun their receivers, and must wait for room. Usage: floods requests|replies|sums
 * COUNT */
#include <gasnet_coll.h>
#include <gasnetex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : (fprintf(stderr, "not: %s\n", #condition), abort()))

enum { QUESTION = 200, PARCEL, ANSWER, WORDS = 1024 };
static char parcel[15 << 10];
static volatile long parcels, questions;
static gex_TM_t team;
static long me, size, count;

static void on_parcel(gex_Token_t token, void *data, size_t len) {
    CHECK(len == sizeof parcel && memcmp(data, parcel, len) == 0);
    parcels++;
}

static void on_question(gex_Token_t token) {
    questions++;
    gex_AM_ReplyMedium0(token, ANSWER, parcel, sizeof parcel, GEX_EVENT_NOW, 0);
}

static void requests(void) {
    for (long round = 0; round < count; round++)
        for (long to = 0; to < size; to++)
            gex_AM_RequestMedium0(team, (me + to) % size, PARCEL, parcel, sizeof parcel,
                                  GEX_EVENT_NOW, 0);
    GASNET_BLOCKUNTIL(parcels == count * size);
}

static void replies(void) {
    if (me >= size / 2) {
        GASNET_BLOCKUNTIL(questions == count * (size / 2));
        return;
    }
    for (long round = 0; round < count; round++)
        for (long to = size / 2; to < size; to++) gex_AM_RequestShort0(team, to, QUESTION, 0);
    sleep(1); /* It computes, while the replies pile up. */
    GASNET_BLOCKUNTIL(parcels == count * (size - size / 2));
}

/* The last rank starts its sums only once all the others have started theirs. */
static void sums(void) {
    gex_TM_t other;
    gex_TM_Split(&other, team, 0, me, NULL, 0, GEX_FLAG_TM_NO_SCRATCH);
    int64_t(*results)[WORDS] = calloc(count, sizeof *results), own[WORDS];
    gex_Event_t *events = calloc(count, sizeof *events);
    for (int at = 0; at < WORDS; at++) own[at] = me * at;
    if (me == size - 1) gex_Event_Wait(gex_Coll_BarrierNB(other, 0));
    for (long sum = 0; sum < count; sum++)
        events[sum] = gex_Coll_ReduceToAllNB(team, results[sum], own, GEX_DT_I64, sizeof *own,
                                             WORDS, GEX_OP_ADD, NULL, NULL, 0);
    if (me != size - 1) gex_Event_Wait(gex_Coll_BarrierNB(other, 0));
    gex_Event_WaitAll(events, count, 0);
    for (long sum = 0; sum < count; sum++)
        for (int at = 0; at < WORDS; at++) CHECK(results[sum][at] == at * size * (size - 1) / 2);
}

int main(int argc, char **argv) {
    gex_Client_t client;
    gex_EP_t endpoint;
    gex_Client_Init(&client, &endpoint, &team, "FLOODS", &argc, &argv, 0);
    me = gex_TM_QueryRank(team), size = gex_TM_QuerySize(team), count = atol(argv[2]);
    gex_AM_Entry_t table[] = {
        {QUESTION, (gex_AM_Fn_t)on_question, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_SHORT, 0},
        {PARCEL, (gex_AM_Fn_t)on_parcel, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_MEDIUM, 0},
        {ANSWER, (gex_AM_Fn_t)on_parcel, GEX_FLAG_AM_REPLY | GEX_FLAG_AM_MEDIUM, 0},
    };
    gex_EP_RegisterHandlers(endpoint, table, 3);
    for (size_t at = 0; at < sizeof parcel; at++) parcel[at] = at * 7;
    gex_Event_Wait(gex_Coll_BarrierNB(team, 0));
    if (!strcmp(argv[1], "requests")) {
        if (me >= size / 2) sleep(1); /* It computes, while the requests pile up. */
        requests();
    } else if (!strcmp(argv[1], "replies")) {
        replies();
    } else {
        sums();
    }
    gex_Event_Wait(gex_Coll_BarrierNB(team, 0));
    if (me == 0) puts("all has arrived");
    gex_Event_Wait(gex_Coll_BarrierNB(team, 0));
    gasnet_exit(0);
}

/* Every operation on every type, and a counter that all ranks share. */
#include "families.h"

/* Each starts from 12. The first three are for integers alone. */
static const struct {
    gex_OP_t op;
    int first, second, result;
} cases[] = {
    {GEX_OP_AND, 10, 0, 8},  {GEX_OP_OR, 10, 0, 14},  {GEX_OP_XOR, 10, 0, 6},
    {GEX_OP_ADD, 5, 0, 17},  {GEX_OP_SUB, 5, 0, 7},   {GEX_OP_MULT, 5, 0, 60},
    {GEX_OP_MIN, 5, 0, 5},   {GEX_OP_MAX, 15, 0, 15}, {GEX_OP_INC, 5, 0, 13},
    {GEX_OP_DEC, 5, 0, 11},  {GEX_OP_SET, 5, 0, 5},   {GEX_OP_CAS, 12, 3, 3},
    {GEX_OP_CAS, 11, 3, 12},
};

#define TEST_TYPE(NAME, TYPE, FIRST_CASE)                                                          \
    do {                                                                                           \
        gex_AD_t domain;                                                                           \
        gex_OP_t ops = GEX_OP_GET;                                                                 \
        TYPE before, after;                                                                        \
        for (size_t i = FIRST_CASE; i < COUNT(cases); i++)                                         \
            ops |= cases[i].op | GEX_OP_TO_FETCHING(cases[i].op);                                  \
        gex_AD_Create(&domain, world, GEX_DT_##NAME, ops, 0);                                      \
        CHECK(gex_AD_QueryOps(domain) == ops && gex_AD_QueryTM(domain) == world);                  \
        for (size_t i = 2 * FIRST_CASE; i < 2 * COUNT(cases); i++) {                               \
            gex_OP_t op = i % 2 ? GEX_OP_TO_FETCHING(cases[i / 2].op) : cases[i / 2].op;           \
            before = 0;                                                                            \
            gex_Event_Wait(gex_AD_OpNB_##NAME(domain, NULL, next, nexts, GEX_OP_SET, 12, 0, 0));   \
            gex_AD_OpNBI_##NAME(domain, &before, next, nexts, op, cases[i / 2].first,              \
                                cases[i / 2].second, 0);                                           \
            gex_NBI_Wait(op == GEX_OP_SET ? GEX_EC_PUT : GEX_EC_RMW, 0);                           \
            gex_Event_Wait(gex_AD_OpNB_##NAME(domain, &after, next, nexts, GEX_OP_GET, 0, 0,       \
                                              GEX_FLAG_AD_ACQ));                                   \
            CHECK(before == (i % 2 ? 12 : 0) && after == (TYPE)cases[i / 2].result);               \
        }                                                                                          \
        gex_AD_Destroy(domain);                                                                    \
    } while (0)

static void tickets_are_unique(void) {
    enum { EACH = 100 };
    gex_AD_t domain;
    uint64_t tickets[EACH], sum = 0, all = EACH * ranks;
    *(uint64_t *)mine = 0;
    barrier();
    gex_AD_Create(&domain, world, GEX_DT_U64, GEX_OP_FINC, 0);
    void *counter = segment_of(world, 0);
    for (int i = 0; i < EACH; i++)
        gex_AD_OpNBI_U64(domain, &tickets[i], 0, counter, GEX_OP_FINC, 0, 0,
                         GEX_FLAG_RANK_IS_JOBRANK);
    gex_NBI_Wait(GEX_EC_RMW, 0);
    for (int i = 0; i < EACH; i++) sum += tickets[i];
    gex_Event_Wait(
        gex_Coll_ReduceToAllNB(world, &sum, &sum, GEX_DT_U64, 8, 1, GEX_OP_ADD, NULL, NULL, 0));
    CHECK(sum == all * (all - 1) / 2 && (me || *(uint64_t *)mine == all));
    gex_AD_Destroy(domain);
}

void test_atomics(void) {
    TEST_TYPE(I32, int32_t, 0);
    TEST_TYPE(U32, uint32_t, 0);
    TEST_TYPE(I64, int64_t, 0);
    TEST_TYPE(U64, uint64_t, 0);
    TEST_TYPE(FLT, float, 3);
    TEST_TYPE(DBL, double, 3);
    barrier();
    tickets_are_unique();
}

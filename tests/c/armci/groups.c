/* Groups, domains, collectives and messages. */
#include "armci/check.h"

static void domains(void) {
    int count = armci_domain_count(ARMCI_DOMAIN_SMP), own = armci_domain_my_id(ARMCI_DOMAIN_SMP);
    int rank = 0;
    CHECK(count == (strcmp(getenv("TEST_ROUTE"), "node") ? 2 : 1));
    for (int id = 0; id < count; id++)
        for (int i = 0; i < armci_domain_nprocs(ARMCI_DOMAIN_SMP, id); i++, rank++) {
            CHECK(armci_domain_glob_proc_id(ARMCI_DOMAIN_SMP, id, i) == rank);
            CHECK(armci_domain_id(ARMCI_DOMAIN_SMP, rank) == id);
            CHECK(armci_domain_same_id(ARMCI_DOMAIN_SMP, rank) == (id == own));
            CHECK(ARMCI_Same_node(rank) == (id == own));
        }
    CHECK(rank == ranks && ARMCI_Same_node(me));
}

#define REDUCES(gop, Type, op, own, expected)                                                      \
    {                                                                                              \
        Type x[2] = {own, own};                                                                    \
        gop(x, 2, op);                                                                             \
        CHECK(x[0] == (expected) && x[1] == (expected));                                           \
    }
#define ARITHMETIC(gop, Type)                                                                      \
    REDUCES(gop, Type, "+", me + 1, rank_sum())                                                    \
    REDUCES(gop, Type, "*", 2, 1 << ranks)                                                         \
    REDUCES(gop, Type, "min", -me, 1 - ranks)                                                      \
    REDUCES(gop, Type, "MAX  ", -me, 0)                                                            \
    REDUCES(gop, Type, "absmin", -me - 1, 1)                                                       \
    REDUCES(gop, Type, "absmax", 1 - 2 * me, 2 * ranks - 3)

static void reductions(void) {
    ARITHMETIC(armci_msg_igop, int)
    ARITHMETIC(armci_msg_lgop, long)
    ARITHMETIC(armci_msg_llgop, long long)
    ARITHMETIC(armci_msg_fgop, float)
    ARITHMETIC(armci_msg_dgop, double)
    REDUCES(armci_msg_igop, int, "or", 1 << me, (1 << ranks) - 1)
    REDUCES(armci_msg_igop, int, "&", ~(1 << me), -(1 << ranks))
    REDUCES(armci_msg_lgop, long, "&&", 1 << me, 1)
    REDUCES(armci_msg_lgop, long, "||", 2 * me, 1)
    double x = me + 1;
    armci_msg_reduce(&x, 1, "+", ARMCI_DOUBLE);
    CHECK(x == rank_sum());
    armci_msg_reduce_scope(SCOPE_ALL, &x, 1, "+", ARMCI_DOUBLE);
    CHECK(x == ranks * rank_sum());
    armci_msg_dgop(NULL, 0, "+");
}

static void scopes(void) {
    int first = armci_domain_glob_proc_id(ARMCI_DOMAIN_SMP, -1, 0);
    int neighbours = armci_domain_nprocs(ARMCI_DOMAIN_SMP, -1), value = me, tree[4];
    REDUCES(armci_msg_clus_igop, int, "+", 1, neighbours)
    REDUCES(armci_msg_clus_lgop, long, "+", 1L << 40, (long)neighbours << 40)
    REDUCES(armci_msg_clus_llgop, long long, "max", me, first + neighbours - 1)
    REDUCES(armci_msg_clus_fgop, float, "+", 0.5f, 0.5f * neighbours)
    REDUCES(armci_msg_clus_dgop, double, "min", me, first)
    armci_msg_clus_brdcst(&value, sizeof value);
    CHECK(value == first);
    value = me;
    armci_msg_bcast_scope(SCOPE_NODE, &value, sizeof value, first + neighbours - 1);
    CHECK(value == first + neighbours - 1);
    value = 1;
    if (me == first) armci_msg_gop_scope(SCOPE_MASTERS, &value, 1, "+", ARMCI_INT);
    CHECK(value == (me == first ? armci_domain_count(ARMCI_DOMAIN_SMP) : 1));

    /* Counts the ranks along the tree. */
    armci_msg_bintree(SCOPE_ALL, &tree[0], &tree[1], &tree[2], &tree[3]);
    int below_me = 1;
    for (int i = 2; i < 4; i++)
        if (tree[i] != -1) armci_msg_rcv(1, &value, sizeof value, NULL, tree[i]), below_me += value;
    if (tree[1] != -1) armci_msg_snd(1, &below_me, sizeof below_me, tree[1]);
    CHECK((me == tree[0]) == (tree[1] == -1) && (me != tree[0] || below_me == ranks));
}

static void selections(void) {
    struct {
        double key;
        int rank;
    } real = {-1.5 * me, me};
    armci_msg_sel(&real, sizeof real, "min", ARMCI_DOUBLE, me != ranks - 1);
    CHECK(real.rank == ranks - 2 && real.key == -1.5 * real.rank);
    int tie[] = {me > 0 ? -7 : -8, me};
    armci_msg_sel_scope(SCOPE_ALL, tie, sizeof tie, "max", ARMCI_INT, 1);
    CHECK(tie[0] == -7 && tie[1] == 1);
    void *addresses[MOST_RANKS];
    addresses[me] = (void *)(me + 1L);
    armci_exchange_address(addresses, ranks);
    CHECK(addresses[next] == (void *)(next + 1L));
}

static void messages(void) {
    enum { LONG = 300000 };
    static char out[LONG], in[LONG];
    int length, word, seen = 0;
    for (int i = 0; i < LONG; i++) out[i] = i % 253;
    armci_msg_snd(5, out, LONG, next);
    armci_msg_snd(5, NULL, 0, next);
    armci_msg_snd(-6, &me, sizeof me, next);
    armci_msg_rcv(-6, &word, sizeof word, &length, previous);
    CHECK(word == previous && length == sizeof word);
    armci_msg_rcv(5, in, LONG, &length, previous);
    CHECK(length == LONG && memcmp(in, out, LONG) == 0);
    armci_msg_rcv(5, in, LONG, &length, previous);
    CHECK(length == 0);

    armci_msg_snd(7, &me, sizeof me, 0);
    for (int i = 0; i < ranks && me == 0; i++) {
        int sender = armci_msg_rcvany(7, &word, sizeof word, NULL);
        CHECK(sender == word);
        seen |= 1 << sender;
    }
    CHECK(me != 0 || seen == (1 << ranks) - 1);
    memset(in, me, LONG);
    armci_msg_bcast(in, LONG, 1);
    CHECK(in[0] == 1 && in[LONG - 1] == 1);
    word = me;
    armci_msg_brdcst(&word, sizeof word, ranks - 1);
    CHECK(word == ranks - 1);
}

/* Once a fence has returned, a third rank that hears of it finds the data. */
static void fences(void) {
    enum { WORDS = 8000 };
    static int data[WORDS];
    Array array = zeroed(sizeof data);
    int beyond = (me + 2) % ranks, one = 1;
    for (int round = 1; round <= 2; round++) {
        for (int i = 0; i < WORDS; i++) data[i] = 1;
        ARMCI_NbAcc(ARMCI_ACC_INT, &one, data, array.on[next], sizeof data, next, NULL);
        round == 1 ? ARMCI_Fence(next) : ARMCI_AllFence();
        armci_msg_snd(round, NULL, 0, previous);
        armci_msg_rcv(round, NULL, 0, NULL, next);
        CHECK(ARMCI_GetValueInt(array.on[beyond] + sizeof data - 4, beyond) == round);
        armci_msg_barrier();
    }
    release(array);
}

#define GROUP_SUMS(gop, Type, own)                                                                 \
    {                                                                                              \
        Type x = own;                                                                              \
        gop(&x, 1, "+", group);                                                                    \
        CHECK(x == size * (own));                                                                  \
    }

static void group_collectives(ARMCI_Group *group, const int *members, int size, int own) {
    GROUP_SUMS(armci_msg_group_lgop, long, 1L << 40)
    GROUP_SUMS(armci_msg_group_llgop, long long, -1LL)
    GROUP_SUMS(armci_msg_group_fgop, float, 0.5f)
    GROUP_SUMS(armci_msg_group_dgop, double, 0.25)
    int neighbours = 0, first = 0, value = 1;
    for (int i = size - 1; i >= 0; i--)
        if (ARMCI_Same_node(members[i])) neighbours++, first = i;
    armci_msg_group_gop_scope(SCOPE_NODE, &value, 1, "+", ARMCI_INT, group);
    CHECK(value == neighbours);
    value = me;
    armci_grp_clus_brdcst(&value, sizeof value, first, neighbours, group);
    CHECK(value == members[first]);
    void *addresses[MOST_RANKS];
    addresses[own] = (void *)(long)me;
    armci_exchange_address_grp(addresses, size, group);
    for (int i = 0; i < size; i++) CHECK(addresses[i] == (void *)(long)members[i]);

    /* Only its member makes this child. */
    ARMCI_Group child;
    ARMCI_Group_create_child(1, &own, &child, group);
    CHECK(ARMCI_Absolute_id(&child, 0) == me && ARMCI_Uses_shm_grp(&child) && ARMCI_Uses_shm());
    ARMCI_Group_free(&child);
}

/* The ranks of one parity, backwards; and within them, the first alone. */
static void groups(void) {
    ARMCI_Group half, single, copy;
    int members[MOST_RANKS], size = 0, own, value, zero = 0;
    for (int rank = ranks - 1; rank >= 0; rank--)
        if (rank % 2 == me % 2) members[size++] = rank;
    ARMCI_Group_create(size, members, &half);
    ARMCI_Group_size(&half, &value);
    CHECK(value == size && ARMCI_Group_rank(&half, &own) == 0 && members[own] == me);
    for (int i = 0; i < size; i++) CHECK(ARMCI_Absolute_id(&half, i) == members[i]);

    int *parts[MOST_RANKS], other = (own + 1) % size;
    CHECK(ARMCI_Malloc_group((void **)parts, sizeof(int), &half) == 0);
    ARMCI_Put(&me, parts[other], sizeof me, members[other]);
    ARMCI_GroupFence(&half);
    armci_msg_group_barrier(&half);
    CHECK(*parts[own] == members[(own + size - 1) % size]);
    CHECK(ARMCI_Free_group(parts[own], &half) == 0);
    value = me;
    armci_msg_group_bcast_scope(SCOPE_ALL, &value, sizeof value, members[0], &half);
    armci_msg_group_igop(&value, 1, "+", &half);
    CHECK(value == size * members[0]);
    group_collectives(&half, members, size, own);

    ARMCI_Group_set_default(&half);
    ARMCI_Group_create(1, &zero, &single);
    ARMCI_Group_size(&single, &value);
    CHECK(value == (own == 0) && ARMCI_Group_rank(&single, &value) == (own != 0));
    CHECK(own != 0 || ARMCI_Absolute_id(&single, 0) == me);
    ARMCI_Group_free(&single);
    ARMCI_Group_get_default(&copy);
    ARMCI_Group_free(&copy);
    ARMCI_Group_get_default(&copy);
    ARMCI_Group_size(&copy, &value);
    CHECK(value == ranks);
}

static int profiled_barriers;

void ARMCI_Barrier(void) {
    profiled_barriers++;
    PARMCI_Barrier();
}

int main(int argc, char **argv) {
    double began = armci_timer();
    CHECK(!ARMCI_Initialized());
    armci_msg_init(&argc, &argv);
    start();
    domains();
    reductions();
    scopes();
    ARMCI_Finalize();
    selections();
    armci_msg_finalize();
    CHECK(!ARMCI_Initialized());

    start();
    messages();
    groups();
    ARMCI_Barrier();
    CHECK(profiled_barriers == 1);
    fences();
    CHECK(armci_timer() > began);
    return ARMCI_Finalize();
}

/* The value collectives. With an argument, the misuse of that name. Builds as C and as C++. */
#include <assert.h>
#include <bupc_collectivev.h>
#include <shmem.h>
#include <stdlib.h>
#include <string.h>

struct particle {
    double position[3];
    char label;
};

static int me, ranks;

static void moves(void) {
    int last = ranks - 1, evaluated = 0;
    struct particle mine = {{1, 2, me + 0.5}, (char)me};
    struct particle *all = (struct particle *)calloc(ranks, sizeof *all);

    assert(bupc_allv_broadcast(struct particle, mine, last).position[2] == last + 0.5);
    assert(bupc_allv_broadcast(int, me + ++evaluated, 1) == 2 && evaluated == 1);
    assert(bupc_allv_permute(int, me, (me + 1) % ranks) == (me + last) % ranks);
    bupc_allv_gather(struct particle, mine, 1, me == 1 ? all : NULL);
    assert(bupc_allv_scatter(struct particle, 1, me == 1 ? all : NULL).label == me);
    if (me % 2)
        assert(bupc_allv_gather_all(struct particle, mine, NULL) == NULL);
    else
        assert(bupc_allv_gather(struct particle, mine, -1, all)[last].label == last);

    /* clang-format off */
    const char *text = me % 2 ? bupc_allv_broadcast(const char*, NULL, 1)
                              : bupc_allv_broadcast( const  char * , "zero", 1);
    /* clang-format on */
    assert(text == NULL);
    free(all);
}

static void reductions(void) {
    int total = ranks * (ranks - 1) / 2;
    assert(bupc_allv_reduce_all(signed char, (signed char)-me, UPC_MIN) == 1 - ranks);
    assert(bupc_allv_reduce_all(unsigned short, (unsigned short)-me, UPC_MIN) == 0);
    assert(bupc_allv_reduce_all(size_t, (size_t)1 << me, UPC_OR) == ((size_t)1 << ranks) - 1);
    assert(bupc_allv_reduce_all(int, 6 + (me == 1), UPC_AND) == 6);
    assert(bupc_allv_reduce_all(int, me < 2 ? 5 + me : 0, UPC_XOR) == 3);
    assert(bupc_allv_reduce_all(long, 2L << me, UPC_LOGAND) == 1);
    assert(bupc_allv_reduce_all(float, me * 0.5f, UPC_LOGOR) == 1);
    assert(bupc_allv_reduce(double, -me - 0.5, -1, UPC_MAX) == -0.5);
    assert(bupc_allv_reduce(int, me, 1, UPC_ADD) == total || me != 1);
    assert(bupc_allv_prefix_reduce(long long, 2, UPC_MULT) == 2 << me);

    /* A double would lose the small parts. */
    long double tiny = 1.0L / (1LL << 60);
    assert(bupc_allv_prefix_reduce(long double, me ? tiny : 1, UPC_ADD) == 1 + me * tiny);
    assert(bupc_allv_reduce_all(long double, 1 + me * tiny, UPC_MAX) == 1 + (ranks - 1) * tiny);
    double _Complex factor = me < 2 ? 0 : 1;
    __imag__ factor = me < 2;
    assert(bupc_allv_reduce_all(double _Complex, factor, UPC_MULT) == -1.0);
    assert(bupc_allv_reduce_all(long double _Complex, factor, UPC_MULT) == -1.0L);
}

static void misuse(const char *which) {
    if (!strcmp(which, "root")) bupc_allv_broadcast(int, 1, me);
    if (!strcmp(which, "bad-root")) bupc_allv_scatter(int, -2, NULL);
    if (!strcmp(which, "null")) bupc_allv_gather(int, 1, 1, NULL);
    if (!strcmp(which, "bad-operator")) bupc_allv_reduce_all(int, 1, 666);
    if (!strcmp(which, "operator")) bupc_allv_reduce_all(long double, 1, me ? UPC_MAX : UPC_ADD);
    if (!strcmp(which, "type") && me == 0) bupc_allv_broadcast(int, 1, 0);
    if (!strcmp(which, "type") && me != 0) bupc_allv_broadcast(float, 1, 0);
}

int main(int argc, char **argv) {
    shmem_init();
    me = shmem_my_pe();
    ranks = shmem_n_pes();
    if (argc > 1) {
        misuse(argv[1]);
    } else {
        moves();
        reductions();
    }
    shmem_finalize();
    return 0;
}

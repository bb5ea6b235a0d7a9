/* What ComEx and ARMCI-MPI add to ARMCI: objects, notices, split groups and sets of mutexes. */
#include "armci/check.h"

#include <armcix.h>

/* The later objects lie in segments that the others have never heard of. */
static void objects_are_reached_by_their_addresses(void) {
    for (size_t bytes = 8; bytes <= 8 << 20; bytes <<= 10) {
        armci_meminfo_t own, theirs;
        ARMCI_Memget(bytes, &own, 0);
        long *last = (long *)(own.addr + bytes) - 1;
        *last = me;
        armci_msg_snd(1, &own, sizeof own, previous);
        armci_msg_rcv(1, &theirs, sizeof theirs, NULL, next);
        CHECK(theirs.cpid == next && theirs.size == bytes);
        long *remote = (long *)(theirs.armci_addr + bytes) - 1;
        CHECK(ARMCI_GetValueLong(remote, next) == next);
        if (armci_sameclusnode(next)) {
            CHECK(*((long *)((char *)ARMCI_Memat(&theirs, 0) + bytes) - 1) == next);
            ARMCI_Memdt(&theirs, 0);
        }
        ARMCI_PutValueLong(100 + me, remote, next);
        ARMCI_Barrier();
        CHECK(*last == 100 + previous);
        ARMCI_Memctl(&own);
        CHECK(own.addr == NULL);
    }
}

static void a_notice_follows_its_puts(void) {
    enum { ROUNDS = 20 };
    Array array = zeroed(ROUNDS * sizeof(int));
    for (int round = 1, count; round <= ROUNDS; round++) {
        ARMCI_PutValueInt(round, (int *)array.on[next] + round - 1, next);
        CHECK(armci_notify(next) == round);
        CHECK(armci_notify_wait(previous, &count) == round && count == round);
        CHECK(((int *)array.on[me])[round - 1] == round);
    }
    release(array);
}

static void a_split_orders_by_key(void) {
    ARMCI_Group world, half, copy;
    int rank, size;
    ARMCI_Group_get_world(&world);
    CHECK(ARMCIX_Group_split(&world, me % 2, -me, &half) == 0);
    CHECK(ARMCIX_Group_dup(&half, &copy) == 0);
    ARMCI_Group_rank(&copy, &rank), ARMCI_Group_size(&copy, &size);
    CHECK(size == (ranks + 1 - me % 2) / 2 && rank == size - 1 - me / 2);
    CHECK(ARMCI_Absolute_id(&half, rank) == me);
    ARMCI_Group_free(&copy), ARMCI_Group_free(&half);
}

static void sets_of_mutexes_are_apart(void) {
    ARMCI_Group world;
    ARMCI_Group_get_world(&world);
    armcix_mutex_hdl_t one = ARMCIX_Create_mutexes_hdl(1, &world);
    armcix_mutex_hdl_t other = ARMCIX_Create_mutexes_hdl(1, &world);
    Array counter = zeroed(sizeof(int));
    ARMCIX_Lock_hdl(one, 0, me);
    ARMCI_Barrier();
    CHECK(ARMCIX_Trylock_hdl(one, 0, next) == 1);
    for (int round = 0; round < 10; round++) {
        if (round % 2)
            ARMCIX_Lock_hdl(other, 0, 0);
        else
            while (ARMCIX_Trylock_hdl(other, 0, 0)) ARMCIX_Progress();
        ARMCI_PutValueInt(ARMCI_GetValueInt(counter.on[0], 0) + 1, counter.on[0], 0);
        ARMCIX_Unlock_hdl(other, 0, 0);
    }
    ARMCI_Barrier();
    ARMCIX_Unlock_hdl(one, 0, me);
    CHECK(ARMCI_GetValueInt(counter.on[0], 0) == 10 * ranks);
    release(counter);
    CHECK(ARMCIX_Destroy_mutexes_hdl(one) == 0 && ARMCIX_Destroy_mutexes_hdl(other) == 0);
}

int main(void) {
    start();
    objects_are_reached_by_their_addresses();
    a_notice_follows_its_puts();
    a_split_orders_by_key();
    sets_of_mutexes_are_apart();
    return ARMCI_Finalize();
}

/* Rank 0 makes the mistake that the argument names, while the others wait for it. */
#include "armci/check.h"

#define ON(name) if (strcmp(argv[argc - 1], name) == 0)

int main(int argc, char **argv) {
    ON("uninitialized") ARMCI_Barrier();
    start();
    Array array = zeroed(64);
    ARMCI_Group group, copy;
    int word = 0, zero = 0, count[] = {4, -1}, twice[] = {0, 0};
    ARMCI_Create_mutexes(1);
    ARMCI_Group_create(1, &zero, &group);
    copy = group;
    ARMCI_Group_free(&group);
    if (me == 0) {
        ON("error") ARMCI_Error("out of luck", 42);
        ON("error_of_zero") ARMCI_Error("out of luck", 256);
        ON("abort") armci_msg_abort(3);
        ON("rank") ARMCI_Put(&word, array.on[1], 4, 2);
        ON("address") ARMCI_Put(&word, &word, 4, 1);
        ON("null") ARMCI_Get(NULL, &word, 4, 0);
        ON("overrun") ARMCI_Get(array.on[1], &word, 1 << 30, 1);
        ON("count") ARMCI_PutS(&word, &word, array.on[1], &word, count, 1, 1);
        ON("type") ARMCI_Acc(37, &word, &word, array.on[1], 4, 1);
        ON("split_element") ARMCI_Acc(ARMCI_ACC_INT, &word, &word, array.on[1], 3, 1);
        ON("misaligned") ARMCI_Rmw(ARMCI_SWAP, &word, array.on[1] + 1, 0, 1);
        ON("free") ARMCI_Free(&word);
        ON("mutex") ARMCI_Lock(1, 1);
        ON("relock") ARMCI_Lock(0, 1), ARMCI_Lock(0, 1);
        ON("unlock") ARMCI_Unlock(0, 1);
        ON("freed_group") armci_msg_group_barrier(&copy);
        ON("member_twice") ARMCI_Group_create(2, twice, &group);
        ON("operator") armci_msg_igop(&word, 1, "mean");
        ON("mismatch") armci_msg_igop(&word, 1, "+");
        ON("truncation") armci_msg_snd(3, twice, 8, 0), armci_msg_rcv(3, &word, 4, NULL, 0);
    }
    ARMCI_Barrier();
    return ARMCI_Finalize();
}

/* PE 1 takes a lock and never gives it back, and PE 0 waits for that lock. */
#include <shmem.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    static long lock;
    shmem_init();
    if (shmem_my_pe() == 1) shmem_set_lock(&lock);
    shmem_barrier_all();
    puts("in place");
    fflush(stdout);
    if (shmem_my_pe() == 0) shmem_set_lock(&lock);
    for (;;) pause();
}

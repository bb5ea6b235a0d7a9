/* A profiling tool's wrappers get the program's calls, and none of the library's own. */
#include "common.h"

#include <pshmem.h>

static int puts_seen, barriers_seen, level_seen;

void shmem_long_p(long *dest, long value, int pe) { puts_seen++, pshmem_long_p(dest, value, pe); }
void shmem_barrier_all(void) { barriers_seen++, pshmem_barrier_all(); }
void shmem_pcontrol(int level, ...) { level_seen = level, pshmem_pcontrol(level, "more"); }

int main(void) {
    shmem_init();
    find_neighbours();
    long *word = shmem_malloc(sizeof *word);
    shmem_pcontrol(2);
    shmem_p(word, 7, next);
    shmem_barrier_all();
    CHECK(*word == 7);
    shmem_finalize();
    CHECK(puts_seen == 1 && barriers_seen == 1 && level_seen == 2);
    return 0;
}

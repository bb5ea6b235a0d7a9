/* Variables are symmetric although a thread was started before shmem_init, as MPI_Init does. */
#include <pthread.h>
#include <shmem.h>
#include <unistd.h>

static int from_left;

static void *idle(void *unused) {
    pause();
    return unused;
}

int main(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, idle, NULL)) return 2;
    shmem_init();
    shmem_int_p(&from_left, 7, (shmem_my_pe() + 1) % shmem_n_pes());
    shmem_finalize();
    return from_left != 7;
}

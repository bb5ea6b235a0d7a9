/* Usage: unload LIBRARY. Loads the library, uses it and unloads it, and then forks and exits. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (int round = 0; round < 2; round++) {
        void *library = dlopen(argv[argc - 1], RTLD_NOW);
        if (!library) return 2;
        ((void (*)(void))dlsym(library, "shmem_init"))();
        ((void (*)(void))dlsym(library, "shmem_finalize"))();
        if (dlclose(library)) return 3;
    }
    int status;
    if (!fork()) exit(0);
    return wait(&status) < 0 || status || puts("unloaded twice") < 0;
}

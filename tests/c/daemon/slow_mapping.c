/* Preloaded into a daemon: mapping SLOW_LENGTH bytes takes until the FIFO that GATE names has been
 * opened and closed, as registering a large segment takes long. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SLOW_LENGTH (1234 * 65536)

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
    if (length == SLOW_LENGTH) {
        char byte;
        int gate = open(getenv("GATE"), O_RDONLY);
        if (read(gate, &byte, 1) != 0) abort();
        close(gate);
    }
    return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

__typeof__(mmap) mmap64 __attribute__((alias("mmap")));

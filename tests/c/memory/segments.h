/* What this process's own segments take from the machine. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static inline size_t allocated(int fd) {
    struct stat file;
    return fstat(fd, &file) ? (size_t)-1 : (size_t)file.st_blocks * 512;
}

/* Returns the bytes that they all have pages for. `longest` gets a new descriptor of the longest.
 */
static inline size_t own_segments(int *longest) {
    DIR *fds = opendir("/proc/self/fd");
    size_t total = 0;
    off_t most = 0;
    int found = -1;
    for (struct dirent *entry; (entry = readdir(fds));) {
        char name[64] = "";
        struct stat file;
        int fd = atoi(entry->d_name);
        if (readlinkat(dirfd(fds), entry->d_name, name, sizeof name - 1) < 0) continue;
        if (!strstr(name, "weft-segment") || fstat(fd, &file)) continue;
        total += allocated(fd);
        if (file.st_size > most) most = file.st_size, found = fd;
    }
    closedir(fds);
    if (longest) *longest = dup(found);
    return total;
}

/* A field of smaps for the mapping at `address`, in bytes. */
static inline size_t mapping_field(const void *address, const char *field) {
    FILE *smaps = fopen("/proc/self/smaps", "r");
    size_t start, end, kib = 0, is_inside = 0;
    for (char line[512]; fgets(line, sizeof line, smaps);) {
        if (sscanf(line, "%zx-%zx ", &start, &end) == 2)
            is_inside = start <= (size_t)address && (size_t)address < end;
        else if (is_inside && !strncmp(line, field, strlen(field)))
            sscanf(line + strlen(field), ": %zu", &kib);
    }
    fclose(smaps);
    return kib << 10;
}

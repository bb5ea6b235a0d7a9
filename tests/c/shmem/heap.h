/* The symmetric heap. */

/* Shows that `block` is the same object on every PE. */
static void check_symmetric(char *block, size_t len) {
    CHECK(block != NULL);
    shmem_char_p(block + len - 1, (char)(me + 1), next);
    shmem_barrier_all();
    CHECK(block[len - 1] == previous + 1);
}

static void calloc_on_a_dirty_heap(void) {
    for (int round = 0; round < 5; round++) {
        long *block = shmem_malloc(8000);
        memset(block, 0xff, 8000);
        shmem_free(block);
        block = shmem_calloc(1000, 8);
        for (int pe = 0; pe < npes; pe++) shmem_long_atomic_inc(block + 999, pe);
        shmem_barrier_all();
        for (int i = 0; i < 1000; i++) CHECK(block[i] == (i == 999 ? npes : 0));
        shmem_free(block);
    }
}

static void alignments(void) {
    char *in_the_way = shmem_malloc_with_hints(1, SHMEM_MALLOC_ATOMICS_REMOTE);
    for (size_t alignment = 8; alignment <= 4 * MIB; alignment *= 2) {
        char *block = shmem_align(alignment, 100);
        CHECK((uintptr_t)block % alignment == 0);
        check_symmetric(block, 100);
        shmem_free(block);
    }
    CHECK(shmem_align(24, 100) == NULL);
    shmem_free(in_the_way);
}

static void reallocations(void) {
    char *block = shmem_realloc(NULL, 100), *in_the_way = shmem_malloc(1);
    const size_t sizes[] = {120, 5000, 3 * MIB, 200, 9000};
    strcpy(block, "kept");
    for (int i = 0; i < 5; i++) {
        block = shmem_realloc(block, sizes[i]);
        check_symmetric(block, sizes[i]);
        CHECK(!strcmp(block, "kept"));
    }
    CHECK(shmem_realloc(block, SIZE_MAX) == NULL && !strcmp(block, "kept"));
    CHECK(shmem_realloc(block, 0) == NULL);
    shmem_free(in_the_way);
}

static void requests_for_nothing_or_too_much(void) {
    if (me == 0) {
        shmem_free(NULL);
        CHECK(!shmem_malloc(0) && !shmem_calloc(0, 8) && !shmem_calloc(8, 0) && !shmem_align(8, 0));
    }
    CHECK(!shmem_malloc(SIZE_MAX) && !shmem_calloc(SIZE_MAX / 2, 4) && !shmem_malloc(MIB << 25));
}

static void unequal_sizes(void) {
    char *unequal = shmem_malloc(1000 * (me + 1)), *after = shmem_malloc(1);
    check_symmetric(after, 1);
    shmem_free(unequal);
    shmem_free(after);
}

static void test_heap(void) {
    calloc_on_a_dirty_heap();
    alignments();
    reallocations();
    requests_for_nothing_or_too_much();
    unequal_sizes();
}

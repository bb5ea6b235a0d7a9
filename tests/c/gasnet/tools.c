/* The tools alone, in a process that joins no job. */
#include <gasnet_tools.h>

#define CHECK(condition) ((condition) ? (void)0 : gasnett_fatalerror("%s", #condition))

enum { THREADS = 3, ROUNDS = 10000 };
static gasnett_mutex_t mutex = GASNETT_MUTEX_INITIALIZER;
static gasnett_atomic64_t unguarded = gasnett_atomic64_init(0);
static int guarded;
static GASNETT_THREADKEY_DEFINE(key);

static int64_t size_from(const char *text) {
    gasnett_setenv("SOME_SIZE", text);
    return gasnett_getenv_int_withdefault("SOME_SIZE", -1, 1024);
}

static void settings_are_read_as_people_write_them(void) {
    char text[32];
    CHECK(size_from("3") == 3072 && size_from("1.5 mb\r") == 3 << 19);
    CHECK(size_from("1GiB") == 1 << 30 && size_from("0x10") == 16384);
    CHECK(size_from("7B") == 7 && size_from(" ") == -1);
    CHECK(!strcmp(gasnett_format_number(3 << 20, text, sizeof text, 1), "3 MB"));
    gasnett_setenv("SOME_SWITCH", "No");
    gasnett_setenv("SOME_SHARE", "3/8");
    CHECK(!gasnett_getenv_yesno_withdefault("SOME_SWITCH", 1));
    CHECK(gasnett_getenv_dbl_withdefault("SOME_SHARE", 0) == 0.375);
}

static void *count(void *own) {
    CHECK(!gasnett_threadkey_get(key));
    gasnett_threadkey_set(key, own);
    for (int round = 0; round < ROUNDS; round++) {
        gasnett_atomic64_increment(&unguarded, GASNETT_ATOMIC_REL);
        gasnett_mutex_lock(&mutex);
        guarded++;
        gasnett_mutex_unlock(&mutex);
    }
    CHECK(gasnett_threadkey_get(key) == own);
    return NULL;
}

static void threads_lose_no_update(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, count, (void *)(i + 1L)));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    CHECK(guarded == THREADS * ROUNDS && gasnett_atomic64_read(&unguarded, 0) == THREADS * ROUNDS);
}

int main(void) {
    settings_are_read_as_people_write_them();
    threads_lose_no_update();

    gasnett_tick_t start = gasnett_ticks_now();
    gasnett_nsleep(1000000);
    CHECK(gasnett_ticks_to_us(gasnett_ticks_now() - start) >= 1000);

    gasnett_atomic_t word = gasnett_atomic_init(1);
    CHECK(gasnett_atomic_decrement_and_test(&word, 0));
    CHECK(!gasnett_atomic_compare_and_swap(&word, 1, 2, 0));
    CHECK(gasnett_atomic_signed(gasnett_atomic_subtract(&word, 3, 0)) == -3);
    CHECK(gasnett_count0s_uint32_t(0xff00) == 3);
    CHECK(PLATFORM_OS_LINUX && GASNETT_THREAD_SAFE);
    puts("the tools passed");
}

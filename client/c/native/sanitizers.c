/* The sanitizers' functions, which are null without their runtime. Unlike dlsym, a weak reference
 * also finds a runtime that is linked into the program. src/checkers has their types. */

#define WEAK(name) extern void name(void) __attribute__((weak))
typedef void (*function)(void);

WEAK(__asan_poison_memory_region);
WEAK(__asan_unpoison_memory_region);
WEAK(__lsan_register_root_region);
WEAK(__lsan_unregister_root_region);
/* The compiler knows these two, and their types. */
extern void __asan_loadN(void *, long) __attribute__((weak));
extern void __asan_storeN(void *, long) __attribute__((weak));

static const function address_sanitizer[] = {
    __asan_poison_memory_region, __asan_unpoison_memory_region, (function)__asan_loadN,
    (function)__asan_storeN,     __lsan_register_root_region,   __lsan_unregister_root_region,
};

const function *weft_address_sanitizer(void) {
    for (unsigned i = 0; i < sizeof address_sanitizer / sizeof(function); i++)
        if (!address_sanitizer[i]) return 0;
    return address_sanitizer;
}

WEAK(AnnotateIgnoreWritesBegin);
WEAK(AnnotateIgnoreWritesEnd);
WEAK(__tsan_acquire);
WEAK(__tsan_release);

const function weft_ignore_accesses[] = {AnnotateIgnoreWritesBegin, AnnotateIgnoreWritesEnd};
const function weft_order_threads[] = {__tsan_acquire, __tsan_release};

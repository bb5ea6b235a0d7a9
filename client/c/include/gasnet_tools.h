/* GASNet's tools: timers, atomics, locks and other helpers that need no job. */
#ifndef WEFT_GASNET_TOOLS_H
#define WEFT_GASNET_TOOLS_H

#if !defined(GASNETT_THREAD_SAFE) && (defined(GASNET_PAR) || defined(GASNET_PARSYNC))
#define GASNETT_THREAD_SAFE 1
#endif

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#include "gasnet_portable_platform.h"
#include "weft/gasnet/annotations.h"
#include "weft/gasnet/atomics.h"
#include "weft/gasnet/threads.h"

/* The release of GASNet whose interface this is. */
#define GASNET_RELEASE_VERSION_MAJOR 2025
#define GASNET_RELEASE_VERSION_MINOR 8
#define GASNET_RELEASE_VERSION_PATCH 0
#define GASNETT_RELEASE_VERSION_MAJOR GASNET_RELEASE_VERSION_MAJOR
#define GASNETT_RELEASE_VERSION_MINOR GASNET_RELEASE_VERSION_MINOR
#define GASNETT_RELEASE_VERSION_PATCH GASNET_RELEASE_VERSION_PATCH
#define GASNETT_SPEC_VERSION_MAJOR 1
#define GASNETT_SPEC_VERSION_MINOR 20
#define WEFT_GEX_RELEASE                                                                           \
    _STRINGIFY(                                                                                    \
        GASNET_RELEASE_VERSION_MAJOR.GASNET_RELEASE_VERSION_MINOR.GASNET_RELEASE_VERSION_PATCH)
#define GASNETT_CONFIG_STRING "RELEASE=" WEFT_GEX_RELEASE ",PTR=64bit,nodebug"
#define gasnett_release_version_str() WEFT_GEX_RELEASE
#define gasnett_release_version()                                                                  \
    (GASNET_RELEASE_VERSION_MAJOR * (uint64_t)1000000 + GASNET_RELEASE_VERSION_MINOR * 10000 +     \
     GASNET_RELEASE_VERSION_PATCH)
#define gasnett_performance_warning_str() ""

/* Elsewhere the kernel chooses the page size, so these are the largest in use. */
#if PLATFORM_ARCH_X86_64
#define GASNETT_PAGESHIFT 12
#define GASNETT_PAGESIZE 4096
#define GASNETT_CACHE_LINE_BYTES 64
#else
#define GASNETT_PAGESHIFT 16
#define GASNETT_PAGESIZE 65536
#define GASNETT_CACHE_LINE_BYTES 128
#endif

#ifndef PRIuSZ
#define PRIuSZ "zu"
#define PRIxSZ "zx"
#define PRIdPD "td"
#endif
/* As <sys/param.h> has them, so that either header may come first. */
#ifndef MIN
#define MIN(a, b) (((a) < (b)) ? (a) : (b))
#endif
#ifndef MAX
#define MAX(a, b) (((a) > (b)) ? (a) : (b))
#endif
#ifndef SIZEOF_INT
#define SIZEOF_INT 4 /* as a client's configure spells it, so that it may define it again */
#endif

GASNETT_BEGIN_EXTERNC

/* Time. A tick is a nanosecond of the monotonic clock. */
typedef uint64_t gasnett_tick_t;
#define GASNETT_TICK_MIN ((gasnett_tick_t)0)
#define GASNETT_TICK_MAX (~(gasnett_tick_t)0)
#define gasnett_ticks_to_ns(ticks) ((uint64_t)(ticks))
#define gasnett_ticks_to_us(ticks) ((uint64_t)(ticks) / 1000)
gasnett_tick_t gasnett_ticks_now(void);
double gasnett_tick_granularityus(void);
double gasnett_tick_overheadus(void);
uint64_t gasnett_gettimeofday_us(void);
int gasnett_nsleep(uint64_t nanoseconds);

/* The environment. `unit` is the size in bytes of a bare number, or 0 if the value is no size. */
char *gasnett_getenv(const char *name);
char *gasnett_getenv_withdefault(const char *name, const char *otherwise);
int gasnett_getenv_yesno_withdefault(const char *name, int otherwise);
int64_t gasnett_getenv_int_withdefault(const char *name, int64_t otherwise, uint64_t unit);
double gasnett_getenv_dbl_withdefault(const char *name, double otherwise);
void gasnett_setenv(const char *name, const char *value);
void gasnett_unsetenv(const char *name);
int gasnett_verboseenv(void);
/* These report a setting that the client has read itself, if GASNET_VERBOSEENV asks for that. */
void gasnett_envstr_display(const char *name, const char *value, int is_default);
void gasnett_envint_display(const char *name, int64_t value, int is_default, int is_size);
int64_t gasnett_parse_int(const char *text, uint64_t unit);
char *gasnett_format_number(int64_t value, char *text, size_t room, int is_size);

/* The machine and the process. */
#define GASNETT_SET_AFFINITY_SUPPORT 1
typedef void (*gasnett_sighandlerfn_t)(int);
const char *gasnett_gethostname(void);
const char *gasnett_exe_name(void);
int gasnett_cpu_count(void);
uint64_t gasnett_getPhysMemSz(int failure_is_fatal);
int gasnett_set_affinity(int cpu);
int gasnett_maximize_rlimits(void);
int gasnett_maximize_rlimit(int resource, const char *name);
/* Stops for a debugger if GASNET_FREEZE_ON_ERROR is set, until it gets SIGCONT. */
void gasnett_freezeForDebuggerErr(void);
gasnett_sighandlerfn_t gasnett_reghandler(int number, gasnett_sighandlerfn_t handler);
#define gasnett_isLittleEndian() 1
#define gasnett_sched_yield() ((void)sched_yield())
#define gasnett_flush_streams() ((void)fflush(NULL))
#define gasnett_killmyprocess(status) _exit(status)

/* Backtraces. GASNET_BACKTRACE_TYPE can name the program's own `gasnett_backtrace_user`. */
typedef struct {
    const char *name;
    int (*fnp)(int descriptor);
    int threadsupport;
} gasnett_backtrace_type_t;
extern gasnett_backtrace_type_t gasnett_backtrace_user __attribute__((__weak__));
int weft_gex_backtrace(int descriptor, const gasnett_backtrace_type_t *own);
#define gasnett_print_backtrace(descriptor) weft_gex_backtrace(descriptor, &gasnett_backtrace_user)
#define gasnett_print_backtrace_ifenabled(descriptor)                                              \
    (gasnett_getenv_yesno_withdefault("GASNET_BACKTRACE", 0) ? gasnett_print_backtrace(descriptor) \
                                                             : 1)
#define gasnett_backtrace_init(program) ((void)(program))

GASNETT_NORETURN GASNETT_FORMAT_PRINTF(
    weft_gex_fatal, 3, 4,
    static __inline__ void weft_gex_fatal(const char *file, int line, const char *format, ...)) {
    char message[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    if (file) fprintf(stderr, "fatal error at %s:%d: %s\n", file, line, message);
    if (!file) fprintf(stderr, "fatal error: %s\n", message);
    fflush(NULL);
    abort();
}
#define gasnett_fatalerror(...) weft_gex_fatal(__FILE__, __LINE__, __VA_ARGS__)
#define gasnett_fatalerror_nopos(...) weft_gex_fatal(NULL, 0, __VA_ARGS__)

/* Bytes. A value of 1 to 8 bytes lies in the low end of a word. */
#define GASNETT_FAST_ALIGNED_MEMCPY(to, from, len) ((void)memcpy(to, from, len))
#define GASNETT_FAST_UNALIGNED_MEMCPY(to, from, len) ((void)memcpy(to, from, len))
WEFT_GEX_INLINE void weft_gex_store_value(void *to, uint64_t value, size_t len) {
    memcpy(to, &value, len);
}
WEFT_GEX_INLINE uint64_t weft_gex_load_value(const void *from, size_t len) {
    uint64_t value = 0;
    memcpy(&value, from, len);
    return value;
}
#define GASNETT_VALUE_ASSIGN(to, value, len) weft_gex_store_value(to, value, len)
#define GASNETT_VALUE_RETURN(from, len) return weft_gex_load_value(from, len)
uint64_t gasnett_checksum(const void *bytes, int len);
size_t gasnett_count0s(const void *bytes, size_t len);
WEFT_GEX_INLINE size_t gasnett_count0s_copy(void *to, const void *from, size_t len) {
    return gasnett_count0s(memcpy(to, from, len), len);
}
WEFT_GEX_INLINE int gasnett_count0s_uint32_t(uint32_t word) {
    return (int)gasnett_count0s(&word, 4);
}
WEFT_GEX_INLINE int gasnett_count0s_uint64_t(uint64_t word) {
    return (int)gasnett_count0s(&word, 8);
}
#define gasnett_count0s_uintptr_t gasnett_count0s_uint64_t

GASNETT_END_EXTERNC

/* Tracing and statistics are off, as in a default build of GASNet. */
static __inline__ void _gasnett_trace_printf_noop(const char *format, ...) { (void)format; }
#define GASNETT_TRACE_ENABLED 0
#define GASNETT_TRACE_PRINTF(...) ((void)0)
#define GASNETT_TRACE_PRINTF_FORCE(...) ((void)0)
#define GASNETT_TRACE_GETMASK() ""
#define GASNETT_TRACE_SETMASK(mask) ((void)0)
#define GASNETT_TRACE_GET_TRACELOCAL() 0
#define GASNETT_TRACE_SET_TRACELOCAL(on) ((void)0)
#define GASNETT_TRACE_GETSOURCELINE(file, line) ((void)0)
#define GASNETT_TRACE_SETSOURCELINE(file, line) ((void)0)
#define GASNETT_TRACE_FREEZESOURCELINE() ((void)0)
#define GASNETT_TRACE_UNFREEZESOURCELINE() ((void)0)
#define GASNETT_STATS_PRINTF(...) ((void)0)
#define GASNETT_STATS_PRINTF_FORCE(...) ((void)0)
#define GASNETT_STATS_GETMASK() ""
#define GASNETT_STATS_SETMASK(mask) ((void)0)
#define GASNETT_STATS_DUMP(reset) ((void)0)

#endif

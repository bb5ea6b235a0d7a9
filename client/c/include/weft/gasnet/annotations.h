/* Part of gasnet_tools.h: compiler annotations. */
#ifndef WEFT_GASNET_ANNOTATIONS_H
#define WEFT_GASNET_ANNOTATIONS_H

#ifdef __cplusplus
#define GASNETT_EXTERNC extern "C"
#define GASNETT_BEGIN_EXTERNC extern "C" {
#define GASNETT_END_EXTERNC }
#else
#define GASNETT_EXTERNC
#define GASNETT_BEGIN_EXTERNC
#define GASNETT_END_EXTERNC
#endif

#define WEFT_GEX_INLINE static __inline__ __attribute__((__always_inline__, __unused__))
#define WEFT_GEX_QUOTE(text) #text
#define WEFT_GEX_JOIN_NOW(left, right) left##right
#define WEFT_GEX_JOIN(left, right) WEFT_GEX_JOIN_NOW(left, right)
#ifndef _STRINGIFY
#define _STRINGIFY(text) WEFT_GEX_QUOTE(text)
#endif

#ifndef _CONCAT
#define _CONCAT(left, right) WEFT_GEX_JOIN(left, right)
#endif

#define GASNETT_INLINE(name) WEFT_GEX_INLINE
#define GASNETT_NEVER_INLINE(name, declarator) __attribute__((__noinline__)) declarator
#define GASNETT_FORMAT_PRINTF(name, format, first, declarator)                                     \
    __attribute__((__format__(__printf__, format, first))) declarator
#define GASNETT_FORMAT_PRINTF_FUNCPTR GASNETT_FORMAT_PRINTF
#define GASNETT_RESTRICT __restrict__
#define GASNETT_NORETURN __attribute__((__noreturn__))
#define GASNETT_MALLOC __attribute__((__malloc__))
#define GASNETT_PURE __attribute__((__pure__))
#define GASNETT_CONST __attribute__((__const__))
#define GASNETT_HOT __attribute__((__hot__))
#define GASNETT_COLD __attribute__((__cold__))
#define GASNETT_DEPRECATED __attribute__((__deprecated__))
#define GASNETT_WARN_UNUSED_RESULT __attribute__((__warn_unused_result__))
#define GASNETT_USED __attribute__((__used__))
#define GASNETT_FALLTHROUGH __attribute__((__fallthrough__));
#define GASNETT_CURRENT_FUNCTION __func__
#define GASNETT_IDENT(name, text) GASNETT_USED static const char name[] = text
#define GASNETT_USE_PRAGMA_GCC_DIAGNOSTIC 1

/* The pragma forms, for compilers without attributes. */
#define GASNETT_NORETURNP(name)
#define GASNETT_MALLOCP(name)
#define GASNETT_PUREP(name)
#define GASNETT_CONSTP(name)

#define GASNETT_PREDICT_TRUE(condition) __builtin_expect(!!(condition), 1)
#define GASNETT_PREDICT_FALSE(condition) __builtin_expect(!!(condition), 0)
#define if_pt(condition) if (GASNETT_PREDICT_TRUE(condition))
#define if_pf(condition) if (GASNETT_PREDICT_FALSE(condition))
#define gasnett_constant_p(expression) __builtin_constant_p(expression)
#define gasnett_unreachable() __builtin_unreachable()
#define gasneti_builtin_unreachable() __builtin_unreachable()
#define gasnett_assume(condition) ((condition) ? (void)0 : __builtin_unreachable())

#define GASNETT_UNUSED_ARGS1(a) ((void)(a))
#define GASNETT_UNUSED_ARGS2(a, ...) ((void)(a), GASNETT_UNUSED_ARGS1(__VA_ARGS__))
#define GASNETT_UNUSED_ARGS3(a, ...) ((void)(a), GASNETT_UNUSED_ARGS2(__VA_ARGS__))
#define GASNETT_UNUSED_ARGS4(a, ...) ((void)(a), GASNETT_UNUSED_ARGS3(__VA_ARGS__))
#define GASNETT_UNUSED_ARGS5(a, ...) ((void)(a), GASNETT_UNUSED_ARGS4(__VA_ARGS__))
#define GASNETT_UNUSED_ARGS6(a, ...) ((void)(a), GASNETT_UNUSED_ARGS5(__VA_ARGS__))
#define GASNETT_UNUSED_ARGS7(a, ...) ((void)(a), GASNETT_UNUSED_ARGS6(__VA_ARGS__))
#define GASNETT_UNUSED_ARGS8(a, ...) ((void)(a), GASNETT_UNUSED_ARGS7(__VA_ARGS__))

#endif

/* The PLATFORM_* macros of GASNet's tools, for the machines and compilers that Weft runs on. */
#ifndef WEFT_GASNET_PORTABLE_PLATFORM_H
#define WEFT_GASNET_PORTABLE_PLATFORM_H

#define PLATFORM_OS_LINUX 1
#define PLATFORM_OS_FAMILYNAME LINUX
#define PLATFORM_ARCH_64 1
#define PLATFORM_ARCH_LITTLE_ENDIAN 1

#if defined(__x86_64__)
#define PLATFORM_ARCH_X86_64 1
#define PLATFORM_ARCH_FAMILYNAME X86_64
#define GASNETT_SYSTEM_TUPLE "x86_64-linux"
#elif defined(__aarch64__)
#define PLATFORM_ARCH_AARCH64 1
#define PLATFORM_ARCH_FAMILYNAME AARCH64
#define GASNETT_SYSTEM_TUPLE "aarch64-linux"
#elif defined(__powerpc64__)
#define PLATFORM_ARCH_POWERPC 1
#define PLATFORM_ARCH_FAMILYNAME POWERPC
#define GASNETT_SYSTEM_TUPLE "powerpc64le-linux"
#else
#define PLATFORM_ARCH_UNKNOWN 1
#define PLATFORM_ARCH_FAMILYNAME UNKNOWN
#define GASNETT_SYSTEM_TUPLE "unknown-linux"
#endif

#define PLATFORM_COMPILER_VERSION_INT(major, minor, patch) ((major) << 16 | (minor) << 8 | (patch))

#if defined(__clang__)
#define PLATFORM_COMPILER_CLANG 1
#define PLATFORM_COMPILER_FAMILYNAME CLANG
#define PLATFORM_COMPILER_VERSION                                                                  \
    PLATFORM_COMPILER_VERSION_INT(__clang_major__, __clang_minor__, __clang_patchlevel__)
#ifdef __cplusplus
#define PLATFORM_COMPILER_CLANG_CXX 1
#else
#define PLATFORM_COMPILER_CLANG_C 1
#endif
#elif defined(__GNUC__)
#define PLATFORM_COMPILER_GNU 1
#define PLATFORM_COMPILER_FAMILYNAME GNU
#define PLATFORM_COMPILER_VERSION                                                                  \
    PLATFORM_COMPILER_VERSION_INT(__GNUC__, __GNUC_MINOR__, __GNUC_PATCHLEVEL__)
#ifdef __cplusplus
#define PLATFORM_COMPILER_GNU_CXX 1
#else
#define PLATFORM_COMPILER_GNU_C 1
#endif
#else
#error "Weft's GASNet headers need a compiler with GCC's attributes and atomic builtins"
#endif

#define PLATFORM_COMPILER_VERSION_STR __VERSION__
#define WEFT_PLATFORM_QUOTE(text) #text
#define WEFT_PLATFORM_NAME(name) WEFT_PLATFORM_QUOTE(name)
#define PLATFORM_COMPILER_IDSTR                                                                    \
    "|COMPILER_FAMILY:" WEFT_PLATFORM_NAME(                                                        \
        PLATFORM_COMPILER_FAMILYNAME) "|COMPILER_VERSION:" __VERSION__ "|"
#define PLATFORM_COMPILER_VERSION_GT(a, b, c)                                                      \
    (PLATFORM_COMPILER_VERSION > PLATFORM_COMPILER_VERSION_INT(a, b, c))
#define PLATFORM_COMPILER_VERSION_EQ(a, b, c)                                                      \
    (PLATFORM_COMPILER_VERSION == PLATFORM_COMPILER_VERSION_INT(a, b, c))
#define PLATFORM_COMPILER_VERSION_LT(a, b, c)                                                      \
    (PLATFORM_COMPILER_VERSION < PLATFORM_COMPILER_VERSION_INT(a, b, c))
#define PLATFORM_COMPILER_VERSION_GE(a, b, c) (!PLATFORM_COMPILER_VERSION_LT(a, b, c))
#define PLATFORM_COMPILER_VERSION_LE(a, b, c) (!PLATFORM_COMPILER_VERSION_GT(a, b, c))

#endif

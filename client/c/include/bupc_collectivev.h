/* Value collectives over the whole job: one value in, one out, with no set-up.
 *
 * They work once the program has initialised any of Weft's interfaces, and a "thread" is a rank.
 * Every rank makes the same calls in the same order, with the same TYPE, root and operator; if not,
 * the job ends with a message that names two ranks and what they passed. Each argument is evaluated
 * once. The macros need GNU C's statement expressions, which GCC and Clang have. */
#ifndef BUPC_COLLECTIVEV_H
#define BUPC_COLLECTIVEV_H

#include <stddef.h>

#define BUPC_COLLECTIVEV_VERSION_MAJOR 1
#define BUPC_COLLECTIVEV_VERSION_MINOR 2

/* A program that has UPC's own definitions keeps them. */
#ifndef UPC_ADD
typedef unsigned long upc_op_t;
#define UPC_ADD (1UL << 0)
#define UPC_MULT (1UL << 1)
#define UPC_AND (1UL << 2)
#define UPC_OR (1UL << 3)
#define UPC_XOR (1UL << 4)
#define UPC_LOGAND (1UL << 5)
#define UPC_LOGOR (1UL << 6)
#define UPC_MIN (1UL << 7)
#define UPC_MAX (1UL << 8)
#endif

/* TYPE may be any plain type, a struct included. */

/* The root's value. */
#define bupc_allv_broadcast(TYPE, value, root)                                                     \
    WEFT_ALLV_EXCHANGE(TYPE, value, weft_allv_broadcast(#TYPE, sizeof(TYPE), &weft_cell, root))

/* This rank's element of the root's array. The other ranks' arrays are not read. */
#define bupc_allv_scatter(TYPE, root, array)                                                       \
    __extension__({                                                                                \
        __typeof__(TYPE) weft_cell;                                                                \
        weft_allv_scatter(#TYPE, sizeof(TYPE), &weft_cell, root, array);                           \
        weft_cell;                                                                                 \
    })

/* Sends the value to rank `to`, which no other rank names, and gives the one that was sent here. */
#define bupc_allv_permute(TYPE, value, to)                                                         \
    WEFT_ALLV_EXCHANGE(TYPE, value, weft_allv_permute(#TYPE, sizeof(TYPE), &weft_cell, to))

/* Fills the root's array with every rank's value, and gives the array. Root -1 is every rank. */
#define bupc_allv_gather(TYPE, value, root, array) WEFT_ALLV_GATHER(TYPE, #TYPE, value, root, array)

/* Fills every rank's array, unless it is NULL, and gives the array. */
#define bupc_allv_gather_all(TYPE, value, array) WEFT_ALLV_GATHER(TYPE, #TYPE, value, -1, array)

/* For these, TYPE is an integer, floating or complex type. */

/* The combination of all values, on the root. Root -1 is every rank. */
#define bupc_allv_reduce(TYPE, value, root, op)                                                    \
    WEFT_ALLV_EXCHANGE(TYPE, value,                                                                \
                       weft_allv_reduce(#TYPE, sizeof(TYPE), &weft_cell, WEFT_ALLV_KIND(TYPE),     \
                                        weft_allv_operator(op), root))

/* The combination of all values. */
#define bupc_allv_reduce_all(TYPE, value, op)                                                      \
    WEFT_ALLV_EXCHANGE(TYPE, value,                                                                \
                       weft_allv_reduce(#TYPE, sizeof(TYPE), &weft_cell, WEFT_ALLV_KIND(TYPE),     \
                                        weft_allv_operator(op), -1))

/* The combination of the values of rank 0 up to this rank. */
#define bupc_allv_prefix_reduce(TYPE, value, op)                                                   \
    WEFT_ALLV_EXCHANGE(TYPE, value,                                                                \
                       weft_allv_prefix_reduce(#TYPE, sizeof(TYPE), &weft_cell,                    \
                                               WEFT_ALLV_KIND(TYPE), weft_allv_operator(op)))

/* The rest serves the macros above. */

#define WEFT_ALLV_EXCHANGE(TYPE, value, call)                                                      \
    __extension__({                                                                                \
        __typeof__(TYPE) weft_cell = (value);                                                      \
        call;                                                                                      \
        weft_cell;                                                                                 \
    })

#define WEFT_ALLV_GATHER(TYPE, name, value, root, array)                                           \
    __extension__({                                                                                \
        __typeof__(TYPE) weft_cell = (value), *weft_array = (__typeof__(TYPE) *)(array);           \
        weft_allv_gather(name, sizeof(TYPE), &weft_cell, root, weft_array);                        \
        weft_array;                                                                                \
    })

/* 'f' for floating, 'c' for complex, 'i' for signed and 'u' for unsigned. */
#define WEFT_ALLV_KIND(TYPE)                                                                       \
    (__builtin_classify_type((TYPE)0) == __builtin_classify_type(0.0) ? 'f'                        \
     : sizeof(__real__ weft_cell) < sizeof(TYPE)                      ? 'c'                        \
     : __real__(TYPE)(-1) < 1                                         ? 'i'                        \
                                                                      : 'u')

#ifdef __cplusplus
extern "C" {
#endif

/* The program's number for an operator, and its place in the list below or -1. */
struct weft_allv_op {
    long number;
    int place;
};

void weft_allv_broadcast(const char *type, size_t size, void *cell, int root);
void weft_allv_scatter(const char *type, size_t size, void *cell, int root, const void *array);
void weft_allv_permute(const char *type, size_t size, void *cell, int to);
void weft_allv_gather(const char *type, size_t size, void *cell, int root, void *array);
void weft_allv_reduce(const char *type, size_t size, void *cell, int kind, struct weft_allv_op op,
                      int root);
void weft_allv_prefix_reduce(const char *type, size_t size, void *cell, int kind,
                             struct weft_allv_op op);

#ifdef __cplusplus
}
#endif

static inline struct weft_allv_op weft_allv_operator(upc_op_t op) {
    const upc_op_t known[] = {UPC_ADD, UPC_MULT, UPC_MIN,    UPC_MAX,  UPC_AND,
                              UPC_OR,  UPC_XOR,  UPC_LOGAND, UPC_LOGOR};
    struct weft_allv_op found = {(long)op, (int)(sizeof known / sizeof *known) - 1};
    while (found.place >= 0 && known[found.place] != op) found.place--;
    return found;
}

#endif

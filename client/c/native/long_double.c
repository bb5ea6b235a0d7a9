/* The reductions of long double, which Rust has no type for. */
#include <stddef.h>

#define KERNEL(name, type, result)                                                                 \
    void weft_reduce_##name(const type *left, type *right, size_t count) {                         \
        for (size_t i = 0; i < count; i++) {                                                       \
            type a = left[i], b = right[i];                                                        \
            right[i] = (result);                                                                   \
        }                                                                                          \
    }

KERNEL(sum, long double, a + b)
KERNEL(product, long double, (a * b))
KERNEL(min, long double, __builtin_isnan(a) || b < a ? b : a)
KERNEL(max, long double, __builtin_isnan(a) || b > a ? b : a)
KERNEL(logical_and, long double, a != 0 && b != 0)
KERNEL(logical_or, long double, a != 0 || b != 0)
KERNEL(complex_sum, long double _Complex, a + b)
KERNEL(complex_product, long double _Complex, (a * b))

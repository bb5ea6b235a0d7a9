/* The parts of OpenSHMEM that Rust cannot express: variadics and long double. */
#include <pshmem.h>

/* Profiling tools give this call its meaning, by defining it themselves. */
void weft_shmem_pcontrol(int level, ...) { (void)level; }

void weft_shmem_ctx_longdouble_p(shmem_ctx_t ctx, long double *dest, long double value, int pe) {
    pshmem_ctx_longdouble_put(ctx, dest, &value, 1, pe);
}

void weft_shmem_longdouble_p(long double *dest, long double value, int pe) {
    pshmem_longdouble_put(dest, &value, 1, pe);
}

long double weft_shmem_ctx_longdouble_g(shmem_ctx_t ctx, const long double *source, int pe) {
    long double value;
    pshmem_ctx_longdouble_get(ctx, &value, source, 1, pe);
    return value;
}

long double weft_shmem_longdouble_g(const long double *source, int pe) {
    long double value;
    pshmem_longdouble_get(&value, source, 1, pe);
    return value;
}

/* What a statically linked library learns of its program. Rust has no weak references. */

/* <shmem.h> defines this in each executable or shared library that includes it. */
extern const char weft_includes_shmem __attribute__((weak, visibility("hidden")));

int weft_is_linked_into_shmem_program(void) { return &weft_includes_shmem != 0; }

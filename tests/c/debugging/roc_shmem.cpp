// Passes a bad argument through one of the header's inline functions.
#include <roc_shmem/roc_shmem.hpp>

using namespace rocshmem;

int main() {
    long on_stack = 0;
    roc_shmem_init();
#line 100
    roc_shmem_long_p(&on_stack, 1, 0);
    roc_shmem_finalize();
}

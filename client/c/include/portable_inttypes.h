/* GASNet's name for the integer types of C99, which Berkeley UPC uses. */
#include <inttypes.h>

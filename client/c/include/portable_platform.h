/* The older name of gasnet_portable_platform.h, which Berkeley UPC uses. */
#include "gasnet_portable_platform.h"

#include "values.c"

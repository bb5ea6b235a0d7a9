# The flags of a program with one thread that uses only gasnet_tools.h.
GASNETTOOLS_THREADFLAGS = -DGASNETT_THREAD_SINGLE
include $(dir $(lastword $(MAKEFILE_LIST)))weft-conduit/tools.mak

# The flags of a threaded program that uses only gasnet_tools.h.
GASNETTOOLS_THREADFLAGS = -DGASNETT_THREAD_SAFE
include $(dir $(lastword $(MAKEFILE_LIST)))weft-conduit/tools.mak

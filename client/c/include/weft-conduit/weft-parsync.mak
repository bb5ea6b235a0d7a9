# The flags of a GASNET_PARSYNC program.
WEFT_GASNET_MODE = PARSYNC
include $(dir $(lastword $(MAKEFILE_LIST)))weft.mak

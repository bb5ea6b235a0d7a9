# The flags of a GASNET_SEQ program.
WEFT_GASNET_MODE = SEQ
include $(dir $(lastword $(MAKEFILE_LIST)))weft.mak

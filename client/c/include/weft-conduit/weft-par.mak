# The flags of a GASNET_PAR program.
WEFT_GASNET_MODE = PAR
include $(dir $(lastword $(MAKEFILE_LIST)))weft.mak

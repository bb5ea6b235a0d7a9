# Where Weft's headers and library are, for weft.mak and tools.mak.

WEFT_INCLUDEDIR := $(abspath $(dir $(lastword $(MAKEFILE_LIST)))/..)
GASNET_PREFIX := $(abspath $(WEFT_INCLUDEDIR)/..)
# The library lies beside include/ in a build directory, and in lib/ in an installed prefix.
WEFT_LIBDIR := $(GASNET_PREFIX)$(if $(wildcard $(GASNET_PREFIX)/libweft.so),,/lib)

/* What the tests of each family of GASNet calls share. Every rank works on the next one. */
#pragma once

#include <gasnet.h>
#include <gasnet_coll.h>
#include <gasnet_mk.h>
#include <gasnet_ratomic.h>
#include <gasnet_vis.h>

#define CHECK(condition) ((condition) ? (void)0 : gasnett_fatalerror("rank %u: %s", me, #condition))
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { SEGMENT = 1 << 20 };

extern gex_Client_t client;
extern gex_EP_t endpoint;
extern gex_TM_t world;
extern gex_Rank_t me, ranks, next, previous;
/* The attached segments, at their owners' addresses. */
extern unsigned char *mine, *nexts, *previouses;

void barrier(void);
void *segment_of(gex_TM_t tm, gex_Rank_t rank);
/* Registers `function` on endpoint 0 of every rank, and returns its index. */
gex_AM_Index_t add_handler(gex_AM_Fn_t function, gex_Flags_t flags, unsigned arguments);
/* A pattern of bytes that differs with `seed`. */
void fill(void *bytes, size_t len, unsigned seed);
int is_filled(const void *bytes, size_t len, unsigned seed);

void test_system(void);
void test_rma(void);
void test_messages(void);
void test_endpoints(void);
void test_vis(void);
void test_atomics(void);
void test_collectives(void);
void test_threads(void);
void test_legacy(void);
/* Ends the job in the way that `how` names. */
void test_ending(const char *how);

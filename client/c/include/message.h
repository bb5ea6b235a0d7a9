/* ARMCI's collectives and point-to-point messages.
 *
 * A routine with no group runs on the world group. Every collective first completes the caller's
 * one-sided operations. A root is a rank of the world group unless its comment says otherwise. */
#ifndef WEFT_ARMCI_MESSAGE_H
#define WEFT_ARMCI_MESSAGE_H

#include "armci.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Who takes part: all members, those in the caller's domain, or the first in each domain. */
enum { SCOPE_ALL, SCOPE_NODE, SCOPE_MASTERS };
enum { ARMCI_INT, ARMCI_LONG, ARMCI_LONG_LONG, ARMCI_FLOAT, ARMCI_DOUBLE };

/* The first two count as ARMCI_Init_args and ARMCI_Finalize. */
void armci_msg_init(int *argc, char ***argv);
void armci_msg_finalize(void);
void armci_msg_abort(int code);
int armci_msg_me(void);
int armci_msg_nproc(void);
double armci_timer(void);

/* Messages with one tag from one sender arrive in order. `received` may be NULL, and
 * armci_msg_rcvany returns the sender. */

void armci_msg_snd(int tag, void *buffer, int bytes, int to);
void armci_msg_rcv(int tag, void *buffer, int room, int *received, int from);
int armci_msg_rcvany(int tag, void *buffer, int room, int *received);

/* The caller's neighbours in a binary tree over the scope, with -1 for each that it lacks. */
void armci_msg_bintree(int scope, int *root, int *up, int *left, int *right);

void armci_msg_barrier(void);
void armci_msg_group_barrier(ARMCI_Group *group);
void parmci_msg_barrier(void);
void parmci_msg_group_barrier(ARMCI_Group *group);

/* Broadcasts. The last two stay in a domain: from its first rank, and from a rank of `group`. */

void armci_msg_bcast(void *buffer, int bytes, int root);
void armci_msg_brdcst(void *buffer, int bytes, int root);
void armci_msg_bcast_scope(int scope, void *buffer, int bytes, int root);
void armci_msg_group_bcast_scope(int scope, void *buffer, int bytes, int root, ARMCI_Group *group);
void armci_msg_clus_brdcst(void *buffer, int bytes);
void armci_grp_clus_brdcst(void *buffer, int bytes, int root, int members, ARMCI_Group *group);

/* Reductions in place, whose result all get. `op` is "+", "*", "min", "max", "absmin" or "absmax";
 * for integers also "&" ("band"), "|" ("bor", "or"), "&&" ("land") or "||" ("lor"). */

void armci_msg_gop_scope(int scope, void *x, int n, const char *op, int type);
void armci_msg_group_gop_scope(int scope, void *x, int n, const char *op, int type,
                               ARMCI_Group *group);
void armci_msg_reduce(void *x, int n, const char *op, int type);
void armci_msg_reduce_scope(int scope, void *x, int n, const char *op, int type);
void armci_msg_igop(int *x, int n, const char *op);
void armci_msg_lgop(long *x, int n, const char *op);
void armci_msg_llgop(long long *x, int n, const char *op);
void armci_msg_fgop(float *x, int n, const char *op);
void armci_msg_dgop(double *x, int n, const char *op);
void armci_msg_group_igop(int *x, int n, const char *op, ARMCI_Group *group);
void armci_msg_group_lgop(long *x, int n, const char *op, ARMCI_Group *group);
void armci_msg_group_llgop(long long *x, int n, const char *op, ARMCI_Group *group);
void armci_msg_group_fgop(float *x, int n, const char *op, ARMCI_Group *group);
void armci_msg_group_dgop(double *x, int n, const char *op, ARMCI_Group *group);
void armci_msg_clus_igop(int *x, int n, const char *op);
void armci_msg_clus_lgop(long *x, int n, const char *op);
void armci_msg_clus_llgop(long long *x, int n, const char *op);
void armci_msg_clus_fgop(float *x, int n, const char *op);
void armci_msg_clus_dgop(double *x, int n, const char *op);

/* Gives all the record of the contributor whose key is the "min" or "max". The key is the number of
 * `type` that opens the record. The lowest rank wins a tie. */

void armci_msg_sel(void *record, int bytes, const char *op, int type, int contribute);
void armci_msg_sel_scope(int scope, void *record, int bytes, const char *op, int type,
                         int contribute);

/* Each member sets its own entry of `addresses`, and gets the others'. */

void armci_exchange_address(void *addresses[], int n);
void armci_exchange_address_grp(void *addresses[], int n, ARMCI_Group *group);

#ifdef __cplusplus
}
#endif

#endif

/* ARMCI-MPI's extensions to ARMCI. */
#ifndef WEFT_ARMCIX_H
#define WEFT_ARMCIX_H

#include "armci.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Both are collective over the parent. A split orders the members of each colour by their keys, and
 * leaves out those with a negative colour, such as MPI_UNDEFINED. */
int ARMCIX_Group_split(ARMCI_Group *parent, int color, int key, ARMCI_Group *group);
int ARMCIX_Group_dup(ARMCI_Group *parent, ARMCI_Group *group);

/* Any number of sets of mutexes, each made and destroyed collectively over a group. Making one
 * gives NULL if a member has no room. ARMCIX_Trylock_hdl gives 0 if it has taken the mutex, and
 * else 1. */
typedef struct weft_armcix_mutexes *armcix_mutex_hdl_t;
armcix_mutex_hdl_t ARMCIX_Create_mutexes_hdl(int count, ARMCI_Group *group);
int ARMCIX_Destroy_mutexes_hdl(armcix_mutex_hdl_t mutexes);
void ARMCIX_Lock_hdl(armcix_mutex_hdl_t mutexes, int mutex, int proc);
int ARMCIX_Trylock_hdl(armcix_mutex_hdl_t mutexes, int mutex, int proc);
void ARMCIX_Unlock_hdl(armcix_mutex_hdl_t mutexes, int mutex, int proc);

/* Takes the answers and messages that have come. Others' operations on this rank never need it. */
void ARMCIX_Progress(void);

#ifdef __cplusplus
}
#endif

#endif

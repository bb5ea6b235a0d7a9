/* Starting a job from a ticket that the program carries to its ranks by itself.
 *
 * A program needs this only if its launcher is none that Weft knows, or if its job is to have
 * other ranks than the launcher's. Both calls return 0, or print the cause and return -1. */
#ifndef WEFT_H
#define WEFT_H

#ifdef __cplusplus
extern "C" {
#endif

/* The room for a ticket, which is a string. Whoever knows it can join the job as the same user. */
#define WEFT_TICKET_SIZE 128

/* Asks this node's daemon for the ticket of a new job. One process calls it. */
int weft_new_ticket(char ticket[WEFT_TICKET_SIZE]);

/* Joins that job as `rank` of `size`, and returns once every rank has. Call it before shmem_init,
 * gex_Client_Init or ARMCI_Init, which then use this job. A process joins one job. */
int weft_join(const char *ticket, int rank, int size);

#ifdef __cplusplus
}
#endif

#endif

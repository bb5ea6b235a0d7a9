/* Part of gasnetex.h: completion, polling and waiting. */

typedef uint32_t gex_EC_t;
#define GEX_EC_GET (1u << 0)
#define GEX_EC_PUT (1u << 1)
#define GEX_EC_AM (1u << 2)
#define GEX_EC_LC (1u << 3)
#define GEX_EC_RMW (1u << 4)
#define GEX_EC_ALL ((1u << 5) - 1)

int gex_Event_TestSome(gex_Event_t *events, size_t count, gex_Flags_t flags);
int gex_Event_TestAll(gex_Event_t *events, size_t count, gex_Flags_t flags);
void gex_Event_WaitSome(gex_Event_t *events, size_t count, gex_Flags_t flags);
void gex_Event_WaitAll(gex_Event_t *events, size_t count, gex_Flags_t flags);
gex_Event_t gex_Event_QueryLeaf(gex_Event_t root, gex_EC_t category);

WEFT_GEX_INLINE int gex_Event_Test(gex_Event_t event) {
    return event ? gex_Event_TestAll(&event, 1, 0) : GASNET_OK;
}
WEFT_GEX_INLINE void gex_Event_Wait(gex_Event_t event) {
    if (event) gex_Event_WaitAll(&event, 1, 0);
}

int gex_NBI_Test(gex_EC_t categories, gex_Flags_t flags);
void gex_NBI_Wait(gex_EC_t categories, gex_Flags_t flags);
void gex_NBI_BeginAccessRegion(gex_Flags_t flags);
gex_Event_t gex_NBI_EndAccessRegion(gex_Flags_t flags);

int gasnet_AMPoll(void);

/* Waits spin, yield or sleep as the machine's load allows, whichever mode is set. */
#define GASNET_WAIT_SPIN 0
#define GASNET_WAIT_BLOCK 1
#define GASNET_WAIT_SPINBLOCK 2
WEFT_GEX_INLINE int gasnet_set_waitmode(int mode) {
    return mode >= GASNET_WAIT_SPIN && mode <= GASNET_WAIT_SPINBLOCK ? GASNET_OK
                                                                     : GASNET_ERR_BAD_ARG;
}

/* Polls, and pauses if nothing came. */
void weft_gex_pause(int wait_is_new);
#define GASNET_BLOCKUNTIL(condition)                                                               \
    do {                                                                                           \
        int weft_gex_wait_is_new = 1;                                                              \
        while (!(condition)) {                                                                     \
            weft_gex_pause(weft_gex_wait_is_new);                                                  \
            weft_gex_wait_is_new = 0;                                                              \
        }                                                                                          \
        gasnett_local_rmb();                                                                       \
    } while (0)

/* Part of gasnetex.h: clients, endpoints, segments and teams. */

typedef struct weft_gex_client *gex_Client_t;
typedef struct weft_gex_endpoint *gex_EP_t;
typedef struct weft_gex_segment *gex_Segment_t;
typedef struct weft_gex_member *gex_TM_t;
typedef struct weft_gex_kind *gex_MK_t;
#define GEX_CLIENT_INVALID ((gex_Client_t)0)
#define GEX_EP_INVALID ((gex_EP_t)0)
#define GEX_SEGMENT_INVALID ((gex_Segment_t)0)
#define GEX_TM_INVALID ((gex_TM_t)0)
#define GEX_MK_INVALID ((gex_MK_t)0)
#define GEX_MK_HOST ((gex_MK_t)1)

typedef struct {
    void *gex_addr;
    size_t gex_len;
} gex_Memvec_t;

typedef struct {
    void *addr;
    size_t len;
} gasnet_memvec_t;

int gex_Client_Init(gex_Client_t *client, gex_EP_t *ep, gex_TM_t *tm, const char *name, int *argc,
                    char ***argv, gex_Flags_t flags);
const char *gex_Client_QueryName(gex_Client_t client);
gex_Flags_t gex_Client_QueryFlags(gex_Client_t client);
void *gex_Client_QueryCData(gex_Client_t client);
void gex_Client_SetCData(gex_Client_t client, const void *data);

/* Every endpoint has every capability. */
int gex_EP_Create(gex_EP_t *ep, gex_Client_t client, gex_EP_Capabilities_t capabilities,
                  gex_Flags_t flags);
int gex_EP_BindSegment(gex_EP_t ep, gex_Segment_t segment, gex_Flags_t flags);
int gex_EP_PublishBoundSegment(gex_TM_t tm, gex_EP_t *eps, size_t count, gex_Flags_t flags);
gex_Event_t gex_EP_QueryBoundSegmentNB(gex_TM_t tm, gex_Rank_t rank, void **owner_address,
                                       void **local_address, uintptr_t *size, gex_Flags_t flags);
gex_Segment_t gex_EP_QuerySegment(gex_EP_t ep);
gex_EP_Index_t gex_EP_QueryIndex(gex_EP_t ep);
gex_Client_t gex_EP_QueryClient(gex_EP_t ep);
gex_Flags_t gex_EP_QueryFlags(gex_EP_t ep);
void *gex_EP_QueryCData(gex_EP_t ep);
void gex_EP_SetCData(gex_EP_t ep, const void *data);

int gex_Segment_Attach(gex_Segment_t *segment, gex_TM_t tm, uintptr_t size);
int gex_Segment_Create(gex_Segment_t *segment, gex_Client_t client, gex_Addr_t address,
                       uintptr_t size, gex_MK_t kind, gex_Flags_t flags);
void gex_Segment_Destroy(gex_Segment_t segment, gex_Flags_t flags);
int gex_Segment_QueryBound(gex_TM_t tm, gex_Rank_t rank, void **owner_address, void **local_address,
                           uintptr_t *size);
void *gex_Segment_QueryAddr(gex_Segment_t segment);
uintptr_t gex_Segment_QuerySize(gex_Segment_t segment);
gex_Client_t gex_Segment_QueryClient(gex_Segment_t segment);
gex_Flags_t gex_Segment_QueryFlags(gex_Segment_t segment);
void *gex_Segment_QueryCData(gex_Segment_t segment);
void gex_Segment_SetCData(gex_Segment_t segment, const void *data);

/* Collectives never touch a team's scratch space. gex_TM_Destroy hands it back. */
size_t gex_TM_Split(gex_TM_t *tm, gex_TM_t parent, int color, int key, void *scratch,
                    size_t scratch_size, gex_Flags_t flags);
size_t gex_TM_Create(gex_TM_t *tms, size_t tm_count, gex_TM_t parent, gex_EP_Location_t *members,
                     size_t member_count, gex_Addr_t *scratch, size_t scratch_size,
                     gex_Flags_t flags);
int gex_TM_Destroy(gex_TM_t tm, gex_Memvec_t *scratch, gex_Flags_t flags);
gex_TM_t gex_TM_Pair(gex_EP_t ep, gex_EP_Index_t remote_index);
gex_Rank_t gex_TM_QueryRank(gex_TM_t tm);
gex_Rank_t gex_TM_QuerySize(gex_TM_t tm);
gex_Rank_t gex_TM_TranslateRankToJobrank(gex_TM_t tm, gex_Rank_t rank);
gex_Rank_t gex_TM_TranslateJobrankToRank(gex_TM_t tm, gex_Rank_t jobrank);
gex_EP_Location_t gex_TM_TranslateRankToEP(gex_TM_t tm, gex_Rank_t rank, gex_Flags_t flags);
gex_EP_t gex_TM_QueryEP(gex_TM_t tm);
gex_Client_t gex_TM_QueryClient(gex_TM_t tm);
gex_Flags_t gex_TM_QueryFlags(gex_TM_t tm);
void *gex_TM_QueryCData(gex_TM_t tm);
void gex_TM_SetCData(gex_TM_t tm, const void *data);

/* The team that gex_Client_Init made, for the calls that name none. */
gex_TM_t weft_gex_world(void) GASNETT_PURE;

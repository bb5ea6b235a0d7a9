/* All 18 vector, indexed and strided calls, and the handler that a put can run at its target. */
#include "families.h"

enum { ROWS = 60, COLUMNS = 90, CELLS = ROWS * COLUMNS };
enum { VECTOR, INDEXED, STRIDED };
static uint32_t matrix[CELLS];
static int completions;

#define IN_FORM(NAME, CATEGORY, ...)                                                               \
    do {                                                                                           \
        if (form == 0) CHECK(!NAME##Blocking(world, __VA_ARGS__, 0));                              \
        if (form == 1) gex_Event_Wait(NAME##NB(world, __VA_ARGS__, 0));                            \
        if (form == 2) CHECK(!NAME##NBI(world, __VA_ARGS__, 0));                                   \
        if (form == 2) gex_NBI_Wait(CATEGORY, 0);                                                  \
    } while (0)

/* Where a cell of `matrix` lies at the target: transposed, with its rows reversed. */
static size_t place(size_t cell) { return cell % COLUMNS * ROWS + ROWS - 1 - cell / COLUMNS; }

static void transfer(int kind, int form, int is_put) {
    static void *addresses[CELLS];
    static gex_Memvec_t runs[CELLS];
    uint32_t *far = (uint32_t *)nexts;
    for (size_t cell = 0; cell < CELLS; cell++) {
        addresses[cell] = far + place(cell);
        runs[cell] = (gex_Memvec_t){addresses[cell], 4};
    }
    const gex_Memvec_t near_runs[] = {
        {matrix, 6}, {NULL, 0}, {(char *)matrix + 6, sizeof matrix - 6}};
    void *const halves[] = {matrix, matrix + CELLS / 2};
    const ptrdiff_t near_strides[] = {4, 4 * COLUMNS}, far_strides[] = {4 * ROWS, -4};
    const size_t counts[] = {COLUMNS, ROWS};

    if (kind == VECTOR && is_put)
        IN_FORM(gex_VIS_VectorPut, GEX_EC_PUT, next, CELLS, runs, 3, near_runs);
    if (kind == VECTOR && !is_put)
        IN_FORM(gex_VIS_VectorGet, GEX_EC_GET, 3, near_runs, next, CELLS, runs);
    if (kind == INDEXED && is_put)
        IN_FORM(gex_VIS_IndexedPut, GEX_EC_PUT, next, CELLS, addresses, 4, 2, halves, 2 * CELLS);
    if (kind == INDEXED && !is_put)
        IN_FORM(gex_VIS_IndexedGet, GEX_EC_GET, 2, halves, 2 * CELLS, next, CELLS, addresses, 4);
    if (kind == STRIDED && is_put)
        IN_FORM(gex_VIS_StridedPut, GEX_EC_PUT, next, far + place(0), far_strides, matrix,
                near_strides, 4, counts, 2);
    if (kind == STRIDED && !is_put)
        IN_FORM(gex_VIS_StridedGet, GEX_EC_GET, matrix, near_strides, next, far + place(0),
                far_strides, 4, counts, 2);
}

static void completed(gex_Token_t token, void *payload, size_t len) {
    (void)token;
    CHECK(len == sizeof(uint32_t));
    for (size_t cell = 0; cell < CELLS; cell++)
        CHECK(((uint32_t *)mine)[place(cell)] == *(uint32_t *)payload + cell);
    completions++;
}

void test_vis(void) {
    gex_AM_Index_t on_completed =
        add_handler((gex_AM_Fn_t)completed, GEX_FLAG_AM_MEDIUM | GEX_FLAG_AM_REPLY, 0);
    for (int round = 0; round < 9; round++) {
        uint32_t first = 100 * me + round;
        for (size_t cell = 0; cell < CELLS; cell++) matrix[cell] = first + cell;
        gex_VIS_SetPeerCompletionHandler(on_completed, &first, sizeof first, 0);
        transfer(round / 3, round % 3, 1);
        memset(matrix, 0, sizeof matrix);
        transfer(round / 3, round % 3, 0);
        for (size_t cell = 0; cell < CELLS; cell++) CHECK(matrix[cell] == first + cell);
        GASNET_BLOCKUNTIL(completions > round);
        barrier();
    }
    CHECK(!gex_VIS_StridedPutBlocking(world, next, NULL, NULL, NULL, NULL, 0, NULL, 3, 0));
    transfer(STRIDED, 0, 1);
    barrier();
    CHECK(completions == 9);
}

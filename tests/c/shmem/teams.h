/* Teams, and their contexts. */

static void reversed_team(void) {
    static int from, first;
    shmem_team_t team, back;
    shmem_team_config_t config = {3};
    shmem_ctx_t ctx;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, npes - 1, -1, npes, &config,
                                    SHMEM_TEAM_NUM_CONTEXTS, &team));
    CHECK(shmem_team_n_pes(team) == npes && shmem_team_my_pe(team) == npes - 1 - me);
    CHECK(shmem_team_translate_pe(team, 0, SHMEM_TEAM_WORLD) == npes - 1);
    CHECK(shmem_team_translate_pe(team, npes, SHMEM_TEAM_WORLD) == -1);
    config.num_contexts = 0;
    CHECK(!shmem_team_get_config(team, SHMEM_TEAM_NUM_CONTEXTS, &config));
    CHECK(config.num_contexts == 3);
    from = me;
    CHECK(!shmem_broadcast(team, &first, &from, 1, 0) && first == npes - 1);
    shmem_team_sync(team);

    CHECK(!shmem_team_create_ctx(team, 0, &ctx) && !shmem_ctx_get_team(ctx, &back) && back == team);
    shmem_ctx_session_config_t session = {1};
    shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, &session, SHMEM_CTX_SESSION_TOTAL_OPS);
    shmem_p(ctx, &from, me, me);
    shmem_ctx_session_stop(ctx);
    /* That destroys the context too, and so completes the put. */
    shmem_team_destroy(team);
    shmem_sync_all();
    CHECK(from == npes - 1 - me);
}

static void grid_and_subset(void) {
    static int one = 1, count;
    shmem_team_t row, column, last;
    CHECK(!shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, NULL, 0, &row, NULL, 0, &column));
    CHECK(shmem_team_my_pe(row) == me % 2 && shmem_team_my_pe(column) == me / 2);
    CHECK(!shmem_sum_reduce(column, &count, &one, 1) && count == (npes + 1 - me % 2) / 2);
    CHECK(!shmem_team_split_strided(column, count - 1, 0, 1, NULL, 0, &last));
    CHECK((last != SHMEM_TEAM_INVALID) == (me + 2 >= npes));
    shmem_team_destroy(last);
    shmem_team_destroy(row);
    shmem_team_destroy(column);
}

static void invalid_teams_and_contexts(void) {
    const int triplets[][3] = {{0, 1, npes + 1}, {-1, 1, 1}, {0, -1, 2}, {0, 1, 0}, {0, 1, -1}};
    shmem_team_t team, other;
    shmem_ctx_t ctx;
    for (int i = 0; i < 5; i++) {
        const int *t = triplets[i];
        team = SHMEM_TEAM_WORLD;
        CHECK(shmem_team_split_strided(team, t[0], t[1], t[2], NULL, 0, &team) != 0);
        CHECK(team == SHMEM_TEAM_INVALID);
    }
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 0, NULL, 0, &team, NULL, 0, &other) != 0);
    CHECK(shmem_team_split_strided(team, 0, 1, 1, NULL, 0, &other) && other == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_my_pe(team) == -1 && shmem_team_n_pes(team) == -1);
    CHECK(shmem_team_get_config(team, 0, NULL) != 0);
    CHECK(shmem_team_create_ctx(team, 0, &ctx) != 0 && ctx == SHMEM_CTX_INVALID);
    CHECK(shmem_ctx_get_team(ctx, &team) != 0 && team == SHMEM_TEAM_INVALID);
    shmem_ctx_quiet(ctx);
    shmem_ctx_fence(ctx);
    shmem_ctx_destroy(ctx);
}

static void test_teams(void) {
    reversed_team();
    grid_and_subset();
    invalid_teams_and_contexts();
}

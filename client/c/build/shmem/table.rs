//! Every OpenSHMEM routine: its signature, its types, and the function of `src/shmem` that runs it.
//!
//! That function takes the routine's parameters or the arguments that follow its name here, then the
//! context if the family has one, then the routine's name. A `void` routine drops its result. In a
//! signature `T` is the element type, and `*` in the name is where a size goes.

use super::routine::{Family, typed, untyped};
use super::types::*;

/// More than the specification lists for bitwise reductions: its two tables differ.
const INTEGERS: &[&str] = &[SMALL, AMO];
const RMA: &[&str] = &[SMALL, AMO, FLOATS, LONG_DOUBLE];
const STRIDED: &[&str] = &[SMALL, AMO, FLOATS, LONG_DOUBLE, SIZES];
const CONTIGUOUS: &[&str] = &[SMALL, AMO, FLOATS, LONG_DOUBLE, SIZES, MEM];
const EXCHANGED: &[&str] = &[SMALL, AMO, FLOATS, LONG_DOUBLE, MEM];
const WATCHED: &[&str] = &[AMO, "short ushort"];
const ARITHMETIC: &[&str] = &[SMALL, AMO, FLOATS, LONG_DOUBLE, COMPLEX];

/// The families of `<shmem.h>`.
pub fn standard() -> Vec<Family> {
    let waits = [waits(WATCHED), signal_waits()].concat();
    [setup(), teams(), transfers(), atomics(), waits, collectives(), deprecated()].concat()
}

/// The families of `<shmemx.h>`: what rocSHMEM has and OpenSHMEM lacks.
pub fn extensions() -> Vec<Family> {
    const UNWATCHED: &str = "char schar uchar float double";
    let mut families = waits(&[UNWATCHED]);
    families.push(typed(
        &format!("void broadcast*(T *dest, const T *source, size_t nelems, int PE_root, {SET})"),
        &[MEM],
        &format!("active_set::broadcast({ACTIVE_SET}, dest, source, nelems, PE_root)"),
    ));
    families.into_iter().map(|family| family.prefix("shmemx_").without_generic()).collect()
}

#[rustfmt::skip]
fn setup() -> Vec<Family> {
    vec![
        untyped("void init()", "setup::init"),
        untyped("int init_thread(int requested, int *provided)", "setup::init_thread"),
        untyped("void finalize()", "setup::finalize"),
        untyped("noreturn global_exit(int status)", "setup::global_exit"),
        untyped("void query_initialized(int *initialized)", "setup::query_initialized"),
        untyped("void query_thread(int *provided)", "setup::query_thread"),
        untyped("int my_pe()", "setup::my_pe"),
        untyped("int n_pes()", "setup::n_pes"),
        untyped("int pe_accessible(int pe)", "setup::pe_accessible"),
        untyped("void info_get_version(int *major, int *minor)", "setup::version"),
        untyped("void info_get_name(char *name)", "setup::name"),
        untyped("void pcontrol(int level, ...)", ""),

        untyped("void *malloc(size_t size)", "memory::malloc"),
        // All of the heap serves atomics and signals equally well.
        untyped("void *malloc_with_hints(size_t size, long hints)", "memory::malloc(size)"),
        untyped("void *calloc(size_t count, size_t size)", "memory::calloc"),
        untyped("void *align(size_t alignment, size_t size)", "memory::align"),
        untyped("void *realloc(void *ptr, size_t size)", "memory::realloc"),
        untyped("void free(void *ptr)", "memory::free"),
        untyped("int addr_accessible(const void *addr, int pe)", "memory::addr_accessible"),
        untyped("void *ptr(const void *dest, int pe)", "memory::ptr"),
        untyped("void *team_ptr(shmem_team_t team, const void *dest, int pe)", "memory::team_ptr"),

        untyped("void set_lock(long *lock)", "lock::set"),
        untyped("int test_lock(long *lock)", "lock::test"),
        untyped("void clear_lock(long *lock)", "lock::clear"),
    ]
}

#[rustfmt::skip]
fn teams() -> Vec<Family> {
    vec![
        untyped("int team_my_pe(shmem_team_t team)", "team::my_pe"),
        untyped("int team_n_pes(shmem_team_t team)", "team::n_pes"),
        untyped("int team_get_config(shmem_team_t team, long config_mask, \
                 shmem_team_config_t *config)", "team::get_config"),
        untyped("int team_translate_pe(shmem_team_t src_team, int src_pe, shmem_team_t dest_team)",
                "team::translate_pe"),
        untyped("int team_split_strided(shmem_team_t parent_team, int start, int stride, int size, \
                 const shmem_team_config_t *config, long config_mask, shmem_team_t *new_team)",
                "team::split_strided"),
        untyped("int team_split_2d(shmem_team_t parent_team, int xrange, \
                 const shmem_team_config_t *xaxis_config, long xaxis_mask, \
                 shmem_team_t *xaxis_team, const shmem_team_config_t *yaxis_config, \
                 long yaxis_mask, shmem_team_t *yaxis_team)", "team::split_2d"),
        untyped("void team_destroy(shmem_team_t team)", "team::destroy"),

        // The options are promises by the program, and no context here needs them.
        untyped("int ctx_create(long options, shmem_ctx_t *ctx)",
                "context::create(TeamHandle::WORLD, ctx)"),
        untyped("int team_create_ctx(shmem_team_t team, long options, shmem_ctx_t *ctx)",
                "context::create(team, ctx)"),
        untyped("void ctx_destroy(shmem_ctx_t ctx)", "context::destroy"),
        untyped("int ctx_get_team(shmem_ctx_t ctx, shmem_team_t *team)", "context::get_team"),
        untyped("void ctx_session_start(shmem_ctx_t ctx, long options, \
                 const shmem_ctx_session_config_t *config, long config_mask)",
                "context::session(ctx)"),
        untyped("void ctx_session_stop(shmem_ctx_t ctx)", "context::session"),
        untyped("void fence()", "context::fence").on_context(),
        untyped("void quiet()", "context::quiet").on_context(),
        untyped("void pe_quiet(const int *target_pes, size_t npes)", "context::pe_quiet")
            .on_context(),
    ]
}

fn transfers() -> Vec<Family> {
    const BUFFERS: &str = "T *dest, const T *source";
    const STRIDES: &str = "ptrdiff_t dst, ptrdiff_t sst";
    const SIGNAL: &str = "uint64_t *sig_addr, uint64_t signal";
    let mut families = vec![
        typed("void p(T *dest, T value, int pe)", RMA, "rma::p"),
        typed("T g(const T *source, int pe)", RMA, "rma::g"),
    ];
    let mut add = |name: String, counts: &str, types, runs: String| {
        families.push(typed(&format!("void {name}({BUFFERS}, {counts}, int pe)"), types, &runs));
    };
    for (verb, puts) in [("put", true), ("get", false)] {
        add(format!("{verb}*"), "size_t nelems", CONTIGUOUS, format!("rma::{verb}"));
        add(format!("{verb}*_nbi"), "size_t nelems", CONTIGUOUS, format!("rma::{verb}_nbi"));
        let runs = |it| format!("rma::strided::<_, {puts}>((dest, source), [dst, sst], {it}, pe)");
        add(format!("i{verb}*"), &format!("{STRIDES}, size_t nelems"), STRIDED, runs("1, nelems"));
        let counts = format!("{STRIDES}, size_t bsize, size_t nblocks");
        add(format!("ib{verb}*"), &counts, STRIDED, runs("bsize, nblocks"));
    }
    for (name, blocks) in [("put*_signal", true), ("put*_signal_nbi", false)] {
        let signature =
            format!("void {name}({BUFFERS}, size_t nelems, {SIGNAL}, int sig_op, int pe)");
        families.push(typed(&signature, CONTIGUOUS, &format!("rma::put_signal::<_, {blocks}>")));
    }
    for (name, runs) in [("signal_set", "atomic::set"), ("signal_add", "atomic::add")] {
        families.push(untyped(&format!("void {name}({SIGNAL}, int pe)"), runs).with_generic());
    }
    families.into_iter().map(Family::on_context).collect()
}

fn atomics() -> Vec<Family> {
    const UPDATE: &str = "T *dest, T value, int pe";
    let operations: [(&str, &str, &str, &[&str]); _] = [
        ("T", "fetch", "const T *source, int pe", &[AMO, FLOATS]),
        ("T", "swap", UPDATE, &[AMO, FLOATS]),
        ("T", "compare_swap", "T *dest, T cond, T value, int pe", &[AMO]),
        ("T", "fetch_inc", "T *dest, int pe", &[AMO]),
        ("T", "fetch_add", UPDATE, &[AMO]),
        ("T", "fetch_and", UPDATE, &[BITWISE_AMO]),
        ("T", "fetch_or", UPDATE, &[BITWISE_AMO]),
        ("T", "fetch_xor", UPDATE, &[BITWISE_AMO]),
        ("void", "set", UPDATE, &[AMO, FLOATS]),
        ("void", "inc", "T *dest, int pe", &[AMO]),
        ("void", "add", UPDATE, &[AMO]),
        ("void", "and", UPDATE, &[BITWISE_AMO]),
        ("void", "or", UPDATE, &[BITWISE_AMO]),
        ("void", "xor", UPDATE, &[BITWISE_AMO]),
    ];
    let mut families = Vec::new();
    for (returns, name, parameters, types) in operations {
        let mut add = |returns: &str, name: &str, parameters: &str| {
            let signature = format!("{returns} atomic_{name}({parameters})");
            families.push(typed(&signature, types, &format!("atomic::{name}")).on_context());
        };
        add(returns, name, parameters);
        if returns == "T" {
            add("void", &format!("{name}_nbi"), &format!("T *fetch, {parameters}"));
        }
    }
    families
}

fn signal_waits() -> Vec<Family> {
    vec![
        untyped("uint64_t signal_fetch(const uint64_t *sig_addr)", "wait::signal_fetch"),
        untyped(
            "uint64_t signal_wait_until(uint64_t *sig_addr, int cmp, uint64_t cmp_value)",
            "wait::wait_until",
        ),
    ]
}

fn waits(types: &[&'static str]) -> Vec<Family> {
    let mut families = vec![
        typed("void wait_until(T *ivar, int cmp, T cmp_value)", types, "wait::wait_until"),
        typed("int test(T *ivar, int cmp, T cmp_value)", types, "wait::test"),
    ];
    for (returns, name, indices) in [
        ("void", "wait_until_all", ""),
        ("size_t", "wait_until_any", ""),
        ("size_t", "wait_until_some", "size_t *indices, "),
        ("int", "test_all", ""),
        ("size_t", "test_any", ""),
        ("size_t", "test_some", "size_t *indices, "),
    ] {
        for (suffix, value) in [("", "T cmp_value"), ("_vector", "const T *cmp_values")] {
            let signature = format!(
                "{returns} {name}{suffix}(T *ivars, size_t nelems, {indices}const int *status, \
                 int cmp, {value})"
            );
            families.push(typed(&signature, types, &format!("wait::{name}")));
        }
    }
    families
}

/// The parameters that name an active set, and the argument that stands for them.
const SET: &str = "int PE_start, int logPE_stride, int PE_size, long *pSync";
const ACTIVE_SET: &str = "ActiveSet([PE_start, logPE_stride, PE_size])";

/// Each one's name, its parameters after the buffers, and their names.
const EXCHANGES: [(&str, &str, &str); 5] = [
    ("broadcast", "size_t nelems, int PE_root", "nelems, PE_root"),
    ("collect", "size_t nelems", "nelems"),
    ("fcollect", "size_t nelems", "nelems"),
    ("alltoall", "size_t nelems", "nelems"),
    ("alltoalls", "ptrdiff_t dst, ptrdiff_t sst, size_t nelems", "dst, sst, nelems"),
];

const REDUCTIONS: [(&str, &str, &[&str]); 7] = [
    ("and", "And", INTEGERS),
    ("or", "Or", INTEGERS),
    ("xor", "Xor", INTEGERS),
    ("max", "Max", RMA),
    ("min", "Min", RMA),
    ("sum", "Sum", ARITHMETIC),
    ("prod", "Product", ARITHMETIC),
];

fn collectives() -> Vec<Family> {
    let on_team = |name: &str, rest: &str, types: &[&'static str], runs: &str| {
        let signature = format!("int {name}(shmem_team_t team, T *dest, const T *source, {rest})");
        typed(&signature, types, &format!("collective::{runs}"))
    };
    let mut families = vec![
        untyped("void barrier_all()", "collective::barrier_all"),
        untyped("void sync_all()", "collective::sync_all"),
        untyped("int team_sync(shmem_team_t team)", "collective::sync"),
    ];
    for (name, rest, _) in EXCHANGES {
        families.push(on_team(&format!("{name}*"), rest, EXCHANGED, name));
    }
    for (name, op, types) in REDUCTIONS {
        let runs = format!("reduce(team, dest, source, nreduce, Op::{op})");
        families.push(on_team(&format!("{name}_reduce"), "size_t nreduce", types, &runs));
    }
    families.push(on_team("sum_inscan", "size_t nelems", ARITHMETIC, "sum_scan::<_, false>"));
    families.push(on_team("sum_exscan", "size_t nelems", ARITHMETIC, "sum_scan::<_, true>"));
    families
}

#[rustfmt::skip]
fn deprecated() -> Vec<Family> {
    const WAIT: &str = "wait::wait_until(ivar, wait::CMP_NE, cmp_value)";
    let mut families = vec![
        untyped("void start_pes(int npes)", "setup::start_pes").prefix(""),
        untyped("int _my_pe()", "setup::my_pe").prefix(""),
        untyped("int _num_pes()", "setup::n_pes").prefix(""),
        untyped("void *shmalloc(size_t size)", "memory::malloc").prefix(""),
        untyped("void *shmemalign(size_t alignment, size_t size)", "memory::align").prefix(""),
        untyped("void *shrealloc(void *ptr, size_t size)", "memory::realloc").prefix(""),
        untyped("void shfree(void *ptr)", "memory::free").prefix(""),

        untyped("void clear_cache_inv()", "memory::cache"),
        untyped("void set_cache_inv()", "memory::cache"),
        untyped("void udcflush()", "memory::cache"),
        untyped("void clear_cache_line_inv(void *dest)", "memory::cache()"),
        untyped("void set_cache_line_inv(void *dest)", "memory::cache()"),
        untyped("void udcflush_line(void *dest)", "memory::cache()"),

        untyped("void wait(long *ivar, long cmp_value)", WAIT),
        untyped("void wait_until(long *ivar, int cmp, long cmp_value)", "wait::wait_until"),
        typed("void wait(T *ivar, T cmp_value)", WATCHED, WAIT).without_generic(),
        untyped(&format!("void barrier({SET})"), &format!("active_set::barrier({ACTIVE_SET})")),
        untyped(&format!("void sync({SET})"), &format!("collective::sync({ACTIVE_SET})")),
    ];
    families.extend([
        typed("T fetch(const T *source, int pe)", &[AMO, FLOATS], "atomic::fetch"),
        typed("void set(T *dest, T value, int pe)", &[AMO, FLOATS], "atomic::set"),
        typed("T swap(T *dest, T value, int pe)", &[AMO, FLOATS], "atomic::swap"),
        untyped("long swap(long *dest, long value, int pe)", "atomic::swap"),
        typed("T cswap(T *dest, T cond, T value, int pe)", &[AMO], "atomic::compare_swap"),
        typed("T finc(T *dest, int pe)", &[AMO], "atomic::fetch_inc"),
        typed("void inc(T *dest, int pe)", &[AMO], "atomic::inc"),
        typed("T fadd(T *dest, T value, int pe)", &[AMO], "atomic::fetch_add"),
        typed("void add(T *dest, T value, int pe)", &[AMO], "atomic::add"),
    ].map(Family::on_default_context));
    for (name, rest, names) in EXCHANGES {
        let signature = format!("void {name}*(T *dest, const T *source, {rest}, {SET})");
        let module = if name == "broadcast" { "active_set" } else { "collective" };
        let runs = format!("{module}::{name}({ACTIVE_SET}, dest, source, {names})");
        families.push(typed(&signature, &["32 64"], &runs));
    }
    for (name, op, types) in REDUCTIONS {
        let set = SET.replace("long *pSync", "T *pWrk, long *pSync");
        let signature = format!("void {name}_to_all(T *dest, const T *source, int nreduce, {set})");
        let runs = format!("active_set::reduce({ACTIVE_SET}, dest, source, nreduce, Op::{op})");
        families.push(typed(&signature, types, &runs).without_generic());
    }
    families
}

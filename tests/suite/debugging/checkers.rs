//! AddressSanitizer, ThreadSanitizer and valgrind report a program's bugs, and nothing else.

use weft_tests::{Bed, Finished, Program, Result, Route, Suite};

use super::ROUTES;

const SOURCE: &str = "debugging/memory.c";
const MISTAKES: [&str; 7] = [
    "past_block",
    "after_free",
    "after_shrinking",
    "put_past_block",
    "past_array",
    "after_array",
    "past_buffer",
];

pub fn cases(suite: &mut Suite) {
    let [plain, address, thread] = [&[][..], &["-fsanitize=address"], &["-fsanitize=thread"]]
        .map(|flags| suite.c_program(SOURCE, &[&["-g"], flags].concat()));
    for mistake in MISTAKES {
        let case = suite.job(&format!("asan_sees_{mistake}"), &address).args(&[mistake]);
        case.routes(if mistake == "put_past_block" { &ROUTES[..2] } else { &[Route::Node] });
        case.fails_with("AddressSanitizer: use-after-poison").prints(&format!("in {mistake} "));
    }
    let linked_in = suite.c_program(SOURCE, &["-fsanitize=address", "-static-libasan"]);
    let case = suite.job("asan_is_found_in_the_program", &linked_in).args(&["past_block"]);
    case.routes(&[Route::Node]).fails_with("AddressSanitizer: use-after-poison");
    let case = suite.job("a_block_in_quarantine_is_not_freed_twice", &address);
    case.args(&["freed_twice"]).routes(&[Route::Node]).fails_with("is not an allocated block");
    suite.job("asan_passes_a_correct_program", &address).args(&["correct"]).routes(ROUTES);
    suite.job("tsan_passes_a_correct_program", &thread).args(&["correct"]).routes(ROUTES);
    let case = suite.job("tsan_sees_a_race", &thread).args(&["race"]).routes(&[Route::Node]);
    case.fails_with("ThreadSanitizer: data race").prints("in fill");

    let (second, third) = (plain.clone(), plain.clone());
    suite.test("valgrind_finds_no_leak_at_a_global_exit", move |bed| {
        under_valgrind(bed, &third, &["ends_early"])?.succeeded()?.lacks("==").map(drop)
    });
    suite.test("valgrind_sees_each_mistake", move |bed| {
        let job = under_valgrind(bed, &plain, &MISTAKES)?.exited(9)?;
        let job = job.has("0 bytes after a block of size 64 alloc'd")?.has("size 64 free'd")?;
        MISTAKES.iter().try_fold(job, |job, name| job.has(&format!(": {name} (memory.c"))).map(drop)
    });
    suite
        .test("valgrind_passes_a_correct_program", move |bed| {
            under_valgrind(bed, &second, &["correct"])?.succeeded()?.lacks("==").map(drop)
        })
        .routes(&[Route::Node, Route::TcpUring]);
}

/// Rank 1 runs without it, so the heaps have to stay symmetric between the two.
fn under_valgrind(bed: &Bed, program: &Program, modes: &[&str]) -> Result<Finished> {
    let mut job = bed.weft_run(1, 2);
    job.args(["valgrind", "-q", "--leak-check=full", "--error-exitcode=9"]);
    job.args(program.words()?).args(modes).args([":", "-n", "1"]);
    bed.run(job.args(program.words()?).args(modes))
}

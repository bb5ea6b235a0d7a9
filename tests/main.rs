//! Runs the cases of every area in `suite/`.

include!(concat!(env!("OUT_DIR"), "/areas.rs"));

fn main() -> std::process::ExitCode {
    weft_tests::main(AREAS)
}

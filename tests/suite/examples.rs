//! The example programs, each of which verifies its own result.

use weft_tests::Suite;

#[path = "../../client/examples/hash_table.rs"]
mod hash_table;

pub fn cases(suite: &mut Suite) {
    let routes = &[weft_tests::Route::Node, weft_tests::Route::TcpUring];
    let source = |name| format!("../../client/c/examples/{name}.c");
    for name in ["random_access", "stencil", "bucket_sort", "transpose"] {
        suite.c(name, &source(name)).ranks(3).routes(routes).prints("verified");
    }
    let histogram = suite.c("histogram", &source("histogram"));
    histogram.args(&["100000"]).ranks(3).routes(routes).prints("verified");
    let hash_table = suite.rust("hash_table", || Ok(hash_table::main()?));
    hash_table.ranks(3).routes(routes).prints("verified");
}

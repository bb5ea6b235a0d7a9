//! The daemon's control plane, driven over its sockets with no client library.

mod attach;
mod ending;
mod peers;
pub mod raw;

use weft_tests::Suite;

pub fn cases(suite: &mut Suite) {
    attach::cases(suite);
    ending::cases(suite);
    peers::cases(suite);
}

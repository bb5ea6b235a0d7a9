//! The daemon's control plane, driven over its sockets with no client library.

pub mod admin;
mod attach;
mod ending;
pub mod peers;
mod quotas;
pub mod raw;
mod service;

use weft_tests::Suite;

pub fn cases(suite: &mut Suite) {
    attach::cases(suite);
    ending::cases(suite);
    peers::cases(suite);
    quotas::cases(suite);
    service::cases(suite);
    admin::cases(suite);
}

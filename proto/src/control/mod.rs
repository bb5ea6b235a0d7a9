//! The messages outside the data path: to a daemon, between daemons, and from administrators.

#[cfg(feature = "admin")]
pub mod admin;
pub mod attach;
pub mod peer;
pub mod ticket;

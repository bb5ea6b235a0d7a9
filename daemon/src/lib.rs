//! The Weft daemon.
//!
//! Data flows one way: the [`server`] drives each job's [`lifecycle`]; an [`engine`]
//! thread gives each [`shard`] its turn; a [`fabric`] carries what the shard sends to other nodes.

mod admin;
pub mod doctor;
pub mod engine;
pub mod fabric;
pub mod lifecycle;
mod logger;
pub mod memory;
pub mod peer;
pub mod reactor;
pub mod server;
pub mod settings;
pub mod shard;
pub mod state;
pub mod text;

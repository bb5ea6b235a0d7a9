//! The Weft daemon.
//!
//! Data flows one way: the control thread attaches clients and keeps the registry; an [`engine`]
//! thread gives each [`shard`] its turn; a [`fabric`] carries what the shard sends to other nodes.

pub mod control;
pub mod doctor;
pub mod engine;
pub mod fabric;
pub mod logger;
pub mod memory;
pub mod peer;
pub mod reactor;
pub mod settings;
pub mod shard;
pub mod text;

//! The Weft daemon.
//!
//! Data flows one way: the control thread attaches clients and keeps the registry; an [`engine`]
//! thread gives each [`job`] its turn; a [`fabric`] carries what the job sends to other nodes.

pub mod control;
pub mod doctor;
pub mod engine;
pub mod fabric;
pub mod job;
pub mod logger;
pub mod memory;
pub mod settings;
pub mod text;

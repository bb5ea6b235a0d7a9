//! What travels in command queues and on links: records, teams and collectives.

pub mod collective;
pub mod flow;
pub mod record;
pub mod team;

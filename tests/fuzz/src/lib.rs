//! The fuzz targets. Each takes any bytes, and panics if they do harm. The suite runs them too.

mod decoders;
mod jobs;

pub use decoders::{messages, stream, ticket};
pub use jobs::{commands, engine, frames, state};

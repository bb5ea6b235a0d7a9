//! Talking to another daemon over TCP: framed messages, and the proof of the cluster key.

mod handshake;
mod stream;

pub use handshake::Handshake;
pub(crate) use stream::MessageStream;

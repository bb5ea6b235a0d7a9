//! Frames on a non-blocking connection to another daemon.
//!
//! Nothing is read beyond the current frame, so the socket can be handed to a fabric after any.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::net::TcpStream;
use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use prost::Message;
use serde::{Deserialize, Serialize};
use weft_proto::control::peer::{Envelope, PeerMessage};

const PREFIX: usize = size_of::<u32>();

#[derive(Serialize, Deserialize)]
pub struct MessageStream {
    #[serde(with = "crate::state::fd")]
    pub socket: TcpStream,
    input: Vec<u8>,
    output: VecDeque<u8>,
    /// A failed write, which is reported only after all that the peer said has been read.
    #[serde(skip)]
    broken: Option<io::Error>,
}

impl MessageStream {
    /// The connection fails once the peer's machine has been silent for `patience`.
    pub fn new(socket: TcpStream, patience: Duration) -> io::Result<Self> {
        let probe_seconds = (patience.as_secs() / 6).clamp(1, 60) as u32;
        socket.set_nodelay(true)?;
        setsockopt(&socket, sockopt::KeepAlive, &true)?;
        setsockopt(&socket, sockopt::TcpKeepIdle, &probe_seconds)?;
        setsockopt(&socket, sockopt::TcpKeepInterval, &probe_seconds)?;
        let millis = patience.as_millis().min(i32::MAX as u128) as u32;
        setsockopt(&socket, sockopt::TcpUserTimeout, &millis)?;
        Ok(Self { socket, input: Vec::new(), output: VecDeque::new(), broken: None })
    }

    pub fn send(&mut self, message: PeerMessage) {
        let frame = Envelope { message: Some(message) }.encode_to_vec();
        self.output.extend((frame.len() as u32).to_le_bytes());
        self.output.extend(frame);
        self.flush();
    }

    /// Writes what the socket takes, and returns whether that was all.
    pub fn flush(&mut self) -> bool {
        while !self.output.is_empty() && self.broken.is_none() {
            match self.socket.write(self.output.as_slices().0) {
                Ok(written) => drop(self.output.drain(..written)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => self.broken = Some(error),
            }
        }
        if self.output.is_empty() {
            self.output.shrink_to_fit();
        }
        self.output.is_empty()
    }

    /// Whether data or a keepalive probe has gone unacknowledged, and been sent again.
    pub fn is_stalled(&self) -> bool {
        // The start of `tcp_info`: two states, and the counts of retransmissions and of probes.
        let (mut info, mut len) = ([0u8; 4], 4);
        let (socket, into) = (self.socket.as_raw_fd(), info.as_mut_ptr().cast());
        // SAFETY: the kernel writes at most `len` bytes, which is the length of `info`.
        unsafe { libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, into, &mut len) };
        info[2] > 1 || info[3] > 1
    }

    /// The bytes that the socket has not taken yet.
    pub fn unsent(&self) -> usize {
        self.output.len()
    }

    /// The next frame of at most `limit` bytes, or [`io::ErrorKind::WouldBlock`].
    pub fn receive(&mut self, limit: usize) -> io::Result<Envelope> {
        self.fill(PREFIX)?;
        let len = bytemuck::pod_read_unaligned::<u32>(&self.input[..PREFIX]) as usize;
        if len > limit {
            return Err(io::Error::other(format!("it sent a frame of {len} bytes, over {limit}")));
        }
        self.fill(PREFIX + len)?;
        Ok(Envelope::decode(&std::mem::take(&mut self.input)[PREFIX..])?)
    }

    fn fill(&mut self, len: usize) -> io::Result<()> {
        let missing = len.saturating_sub(self.input.len());
        let failure = match (&self.socket).take(missing as u64).read_to_end(&mut self.input) {
            Ok(read) if read == missing => return Ok(()),
            Ok(_) => io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection"),
            Err(error) => error,
        };
        Err(self.broken.take().unwrap_or(failure))
    }
}

//! PMI-1's socket and its lines. A request and its answer are each a line of `name=value` words.

use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::str::FromStr;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc::{O_CLOEXEC, dup3};
use nix::sys::socket::{SockaddrStorage, getpeername};

use crate::{Error, Result};

/// Above any answer to our requests.
const MAX_LINE: usize = 4096;

/// The connected socket that `PMI_FD` names. It belongs to the process, and we never close it.
pub struct Inherited(RawFd);

impl Inherited {
    pub fn find(number: RawFd) -> nix::Result<Self> {
        getpeername::<SockaddrStorage>(number).map(|_| Self(number))
    }

    /// If not, the program has opened it, and its number is `PMI_FD` by chance.
    pub fn survives_exec(&self) -> bool {
        fcntl(self, FcntlArg::F_GETFD) == Ok(0)
    }

    pub fn close_on_exec(&self) {
        // It fails only for a closed descriptor.
        let _ = fcntl(self, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC));
    }

    /// Makes its number stand for `other`.
    pub fn replace(&self, other: &UnixStream) -> io::Result<()> {
        // SAFETY: the number stays open throughout, and no Rust object owns it.
        Ok(Errno::result(unsafe { dup3(other.as_raw_fd(), self.0, O_CLOEXEC) }).map(drop)?)
    }
}

impl AsFd for Inherited {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: `find` saw it open. Only MPI_Finalize closes it, and we use it before MPI starts.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

/// A connection to the launcher, on a descriptor of our own.
pub struct Wire {
    /// The variable that led to it, for messages.
    origin: &'static str,
    /// Any kind of stream socket. Writing to this type raises no SIGPIPE.
    pub socket: UnixStream,
}

impl Wire {
    pub fn new(origin: &'static str, socket: BorrowedFd) -> Result<Self> {
        // The copy never takes the number of a closed standard stream.
        let copy = socket.try_clone_to_owned().map_err(Error::system("copy the PMI socket"))?;
        Ok(Self { origin, socket: copy.into() })
    }

    pub fn ask(&self, request: &str) -> Result<String> {
        self.send(request)?;
        self.receive()
    }

    pub fn send(&self, request: &str) -> Result<()> {
        let line = format!("{request}\n");
        (&self.socket).write_all(line.as_bytes()).map_err(|cause| self.failure(cause))
    }

    /// The next line, unless it reports a failure.
    pub fn receive(&self) -> Result<String> {
        let line = read_line(&self.socket).map_err(|cause| match cause.kind() {
            ErrorKind::UnexpectedEof => self.failure("the launcher has closed the connection"),
            _ => self.failure(cause),
        })?;
        match field(&line, "rc") {
            None | Some("0") => Ok(line),
            Some(_) => Err(self.failure(format!("the launcher answered {line:?}"))),
        }
    }

    pub fn field<T: FromStr>(&self, line: &str, name: &str) -> Result<T> {
        let value = field(line, name).and_then(|value| value.parse().ok());
        value.ok_or_else(|| self.failure(format!("no {name} in {line:?}")))
    }

    fn failure(&self, cause: impl Display) -> Error {
        Error::Launch(format!("{}: {cause}", self.origin))
    }
}

/// Reads byte by byte, since what follows the line may be for MPI.
pub fn read_line(mut from: impl Read) -> io::Result<String> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while line.len() < MAX_LINE {
        from.read_exact(&mut byte)?;
        match byte {
            [b'\n'] => return Ok(String::from_utf8_lossy(&line).into()),
            [other] => line.push(other),
        }
    }
    Err(io::Error::other(format!("a line is longer than {MAX_LINE} bytes")))
}

pub fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_line_takes_its_own_bytes_and_no_more(
            noise in prop::collection::vec(11..=255u8, 0..2 * MAX_LINE),
            rest: Vec<u8>,
        ) {
            let bytes = [b"rank=7 ", &noise[..], b"\n", &rest].concat();
            let mut unread = &bytes[..];
            match read_line(&mut unread) {
                Ok(line) => prop_assert_eq!((field(&line, "rank"), unread), (Some("7"), &rest[..])),
                Err(_) => prop_assert!(noise.len() + 7 >= MAX_LINE),
            }
        }
    }
}

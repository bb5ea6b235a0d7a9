//! Forwards the ranks' output in whole lines.
//!
//! It has a thread of its own, so that a reader who stops holds up the ranks and never the
//! supervisor. One thread serves both streams, since they often lead to the same file.

use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Stdio;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{OutputFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::{self, pipe2};

/// A longer line is passed on in pieces.
const MAX_LINE: usize = 1 << 20;
/// After this many quiet milliseconds, a terminal is shown an unfinished line, such as a prompt.
const PROMPT_DELAY: u8 = 100;

/// One stream of one rank.
struct Stream {
    from: OwnedFd,
    to: OwnedFd,
    terminal: bool,
    unfinished: Vec<u8>,
    /// What starts each line.
    tag: String,
    /// Whether a part of the current line has been passed on.
    is_in_line: bool,
}

#[derive(Default)]
pub struct Output {
    streams: Vec<Stream>,
}

impl Output {
    /// Makes a stream for a rank, whose lines go `to` one of ours, each after `tag`.
    pub fn open(&mut self, to: BorrowedFd, tag: String) -> io::Result<Stdio> {
        let terminal = to.is_terminal();
        let (from, input) = if terminal { pseudoterminal()? } else { pipe2(OFlag::O_CLOEXEC)? };
        let to = to.try_clone_to_owned()?;
        self.streams.push(Stream {
            from,
            to,
            terminal,
            unfinished: Vec::new(),
            tag,
            is_in_line: false,
        });
        Ok(input.into())
    }

    /// Forwards until every stream has ended. A stream that cannot be passed on is closed, so that
    /// its rank meets a broken pipe.
    pub fn forward(mut self) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        let mut result = Ok(());
        while !self.streams.is_empty() {
            let ready = self.wait()?;
            let quiet = !ready.contains(&true);
            let mut ready = ready.into_iter();
            self.streams.retain_mut(|stream| {
                let open = match ready.next() {
                    Some(true) => stream.pump(&mut buffer),
                    _ if quiet && stream.terminal => stream.flush().map(|()| true),
                    _ => Ok(true),
                };
                open.unwrap_or_else(|error| {
                    if error.kind() != ErrorKind::BrokenPipe {
                        result = Err(error);
                    }
                    false
                })
            });
        }
        result
    }

    fn wait(&self) -> io::Result<Vec<bool>> {
        let streams = self.streams.iter();
        let prompt = streams.clone().any(|stream| stream.terminal && !stream.unfinished.is_empty());
        let mut fds: Vec<_> =
            streams.map(|stream| PollFd::new(stream.from.as_fd(), PollFlags::POLLIN)).collect();
        poll(&mut fds, prompt.then_some(PROMPT_DELAY))?;
        Ok(fds.iter().map(|fd| fd.any() != Some(false)).collect())
    }
}

impl Stream {
    /// Reads once, and returns whether the stream is still open.
    fn pump(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        let fresh = match unistd::read(&self.from, buffer) {
            // A pseudoterminal ends with EIO.
            Ok(0) | Err(Errno::EIO) => return self.finish().map(|()| false),
            read => &buffer[..read?],
        };
        let lines = fresh.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        self.unfinished.extend(&fresh[..lines]);
        if lines > 0 || self.unfinished.len() >= MAX_LINE {
            self.flush()?;
        }
        self.unfinished.extend(&fresh[lines..]);
        Ok(true)
    }

    /// Ends a tagged stream's last line, so that the next tag starts one.
    fn finish(&mut self) -> io::Result<()> {
        if !self.tag.is_empty() && (self.is_in_line || !self.unfinished.is_empty()) {
            self.unfinished.push(b'\n');
        }
        self.flush()
    }

    fn add_tags(&mut self) {
        for line in std::mem::take(&mut self.unfinished).split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::replace(&mut self.is_in_line, !line.ends_with(b"\n")) {
                self.unfinished.extend(self.tag.as_bytes());
            }
            self.unfinished.extend(line);
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.tag.is_empty() {
            self.add_tags();
        }
        let mut rest = &self.unfinished[..];
        while !rest.is_empty() {
            match unistd::write(&self.to, rest) {
                // Whoever shares our output may have made it non-blocking.
                Err(Errno::EAGAIN) => {
                    poll(
                        &mut [PollFd::new(self.to.as_fd(), PollFlags::POLLOUT)],
                        PollTimeout::NONE,
                    )?;
                }
                written => rest = &rest[written?..],
            }
        }
        self.unfinished.clear();
        Ok(())
    }
}

/// On a pipe, a rank's C library would hold its lines back until a block is full.
fn pseudoterminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let ends = nix::pty::openpty(None, None)?;
    for end in [&ends.master, &ends.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    let mut modes = tcgetattr(&ends.slave)?;
    modes.output_flags.remove(OutputFlags::OPOST);
    tcsetattr(&ends.slave, SetArg::TCSANOW, &modes)?;
    Ok((ends.master, ends.slave))
}

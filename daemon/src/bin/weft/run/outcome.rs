//! What became of a job: its exit status, and the one failure that explains it.

use derive_more::Display;
use nix::sys::signal::Signal;
use weft_proto::control::attach::Abort;

/// How a process ended.
#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub enum Exit {
    #[display("exited with status {_0}")]
    Status(u8),
    #[display("was killed by {}", signal_name(*_0))]
    Signal(i32),
}

impl Exit {
    pub const SUCCESS: Self = Self::Status(0);

    /// As a shell reports it.
    pub fn status(self) -> u8 {
        match self {
            Self::Status(status) => status,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }
}

fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string())
}

/// The evidence, in the order in which the supervisor saw it.
#[derive(Default)]
pub struct Outcome {
    /// The ranks that have ended.
    pub exits: Vec<(u32, Exit)>,
    /// Why the job ended, unless the supervisor ended it. The daemon knows which rank failed
    /// first, while the exits of those that it told may be seen earlier.
    pub verdict: Option<Abort>,
    /// A rank that exited successfully before the job had started. That is no failure unless
    /// another rank waits for it.
    pub absent: Option<u32>,
}

impl Outcome {
    /// The job's exit status, and what to tell the user, if anything.
    pub fn judge(&self) -> (u8, String) {
        let blame = |rank, exit: Exit| (exit.status(), format!("rank {rank} {exit}"));
        if let Some(verdict) = &self.verdict {
            let lost = self.exits.iter().find(|(rank, _)| Some(*rank) == verdict.lost_rank);
            return match lost {
                Some(&(rank, Exit::SUCCESS)) => {
                    (1, format!("rank {rank} exited without finalizing"))
                }
                Some(&(rank, exit)) => blame(rank, exit),
                None => (verdict.status as u8, verdict.reason.clone()),
            };
        }
        let Some(&(rank, exit)) = self.exits.iter().find(|(_, exit)| *exit != Exit::SUCCESS) else {
            return (0, String::new());
        };
        let (status, mut message) = blame(rank, exit);
        if let Some(absent) = self.absent {
            message += &format!(", after rank {absent} had exited without attaching");
        }
        (status, message)
    }
}

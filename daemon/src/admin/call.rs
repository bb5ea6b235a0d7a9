//! What the admin thread asks of the control thread.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{broadcast, mpsc, oneshot};
use weft_proto::control::admin::{
    Amounts, Event, Job, JobDetail, KillJobRequest, ListQuotasResponse, Node, Sample,
};
use weft_proto::control::peer::StatusReport;

use crate::doctor::Doctor;

/// Who makes a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    User(u32),
    /// With the user's id, unless the call came over TCP.
    Administrator(Option<u32>),
}

impl Caller {
    pub fn sees(self, owner: u32) -> bool {
        matches!(self, Self::Administrator(_)) || self == Self::User(owner)
    }
}

pub type Reply<T> = oneshot::Sender<T>;
pub type Reports = mpsc::UnboundedSender<StatusReport>;

/// A request, with the way back for its answer. A job is named by its id or tag, and there is no
/// answer about one that the caller may not see.
pub enum Call {
    Node(Reply<Node>),
    Sample(Caller, Reply<Sample>),
    /// Answered with what is known at once, and the number of nodes that will send a report.
    Job(Caller, String, Reports, Reply<Option<(JobDetail, u32)>>),
    Kill(Caller, KillJobRequest, Reply<Option<Job>>),
    Drain(Option<Duration>, Reply<Node>),
    Resume(Reply<Node>),
    /// Answered once the new file has accepted the state, or with the reason why it has not.
    Reload(Reply<Result<(), String>>),
    Quotas(Caller, Reply<ListQuotasResponse>),
    /// For one user or for all. The limits have been checked.
    SetQuota(Option<u32>, Amounts, Reply<ListQuotasResponse>),
    Subscribe(Reply<broadcast::Receiver<Event>>),
    Doctor(Reply<Arc<Doctor>>),
}

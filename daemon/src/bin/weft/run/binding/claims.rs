//! Which cores other jobs have bound ranks to.
//!
//! A claim is an abstract socket with the CPU's number in its name. So it is seen by every user,
//! needs no file, and ends with its process. Nothing is ever sent to one.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// The CPUs that this job has claimed.
#[derive(Default)]
pub struct Claims(BTreeMap<usize, UnixDatagram>);

impl Claims {
    /// Whether another job has claimed `cpu`.
    pub fn is_taken(&self, cpu: usize) -> bool {
        let probe = || UnixDatagram::unbound()?.connect_addr(&address(cpu)?);
        !self.0.contains_key(&cpu) && probe().is_ok()
    }

    /// Claims `cpu`, and returns false if another job has.
    pub fn claim(&mut self, cpu: usize) -> bool {
        if self.0.contains_key(&cpu) {
            return true;
        }
        match address(cpu).and_then(|address| UnixDatagram::bind_addr(&address)) {
            Ok(socket) => {
                // It then refuses whatever is sent. A failure leaves that to the socket's limit.
                let _ = socket.shutdown(std::net::Shutdown::Read);
                self.0.insert(cpu, socket);
                true
            }
            Err(error) => error.kind() != ErrorKind::AddrInUse,
        }
    }

    /// Gives up the claims on all but the `wanted` CPUs.
    pub fn keep(&mut self, wanted: impl Fn(usize) -> bool) {
        self.0.retain(|&cpu, _| wanted(cpu));
    }
}

fn address(cpu: usize) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("weft/cpu/{cpu}"))
}

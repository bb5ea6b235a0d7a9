//! Mapping a job's segments and registering them with its rails. That is slow, so workers do it.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use weft_proto::shm::mapping::sealed_len;

use crate::fabric::Domain;
use crate::lifecycle::Memfd;
use crate::memory::{Memory, Origin};

#[derive(Clone, Default)]
pub struct Registrar {
    /// None if the job has one node.
    pub domain: Option<Arc<dyn Domain>>,
    /// The bytes that have been registered, and the time that it took.
    spent: Arc<Mutex<(u64, Duration)>>,
}

impl Registrar {
    pub fn new(domain: Option<Arc<dyn Domain>>) -> Self {
        Self { domain, spent: Arc::default() }
    }

    /// Maps a memfd that a rank has just passed, and makes it reachable for the job's links.
    pub fn register(&self, memfd: &Memfd) -> io::Result<Arc<Memory>> {
        if sealed_len(&*memfd.fd)? != memfd.len {
            return Err(io::Error::other("its memfd grew meanwhile"));
        }
        self.map(self.origin(memfd))
    }

    pub fn origin(&self, memfd: &Memfd) -> Origin {
        Origin { memfd: memfd.fd.clone(), len: memfd.len, is_registered: self.domain.is_some() }
    }

    pub fn map(&self, origin: Origin) -> io::Result<Arc<Memory>> {
        Memory::map(origin, |mapping| {
            let Some(domain) = &self.domain else { return Ok(Memory::unregistered(mapping)) };
            let (start, bytes) = (Instant::now(), mapping.bytes().len() as u64);
            let memory = domain.register(mapping)?;
            let mut spent = self.spent.lock().unwrap_or_else(PoisonError::into_inner);
            *spent = (spent.0 + bytes, spent.1 + start.elapsed());
            Ok(memory)
        })
    }

    /// How long registering `bytes` would take, at the rate so far.
    pub fn time_for(&self, bytes: u64) -> Duration {
        let (registered, time) = *self.spent.lock().unwrap_or_else(PoisonError::into_inner);
        time.mul_f64(bytes as f64 / registered.max(1) as f64)
    }
}

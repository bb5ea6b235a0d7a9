//! The administration interface, generated from `weft/admin/v1/admin.proto`.

#![allow(missing_docs)]

use std::path::{Path, PathBuf};
use std::time::SystemTime;

include!(concat!(env!("OUT_DIR"), "/weft.admin.v1.rs"));

/// The interface as an encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/admin.descriptors"));

/// The admin socket of the daemon to which clients attach at `socket`.
pub fn socket_beside(socket: &Path) -> PathBuf {
    let mut name = socket.file_stem().unwrap_or_default().to_owned();
    name.push("-admin.sock");
    socket.with_file_name(name)
}

/// A time as the interface gives it.
pub fn unix_millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

/// The name of an enumeration's value in tables and JSON, such as `running`.
pub fn name<E: TryFrom<i32> + std::fmt::Debug>(number: i32) -> String {
    E::try_from(number).map_or(number.to_string(), |value| format!("{value:?}").to_lowercase())
}

fn by_name<E: TryFrom<i32> + std::fmt::Debug, S: serde::Serializer>(
    number: &i32,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&name::<E>(*number))
}

impl std::iter::Sum for Counters {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            operations: sum.operations.wrapping_add(part.operations),
            frames_sent: sum.frames_sent.wrapping_add(part.frames_sent),
            bytes_sent: sum.bytes_sent.wrapping_add(part.bytes_sent),
            bytes_received: sum.bytes_received.wrapping_add(part.bytes_received),
        })
    }
}

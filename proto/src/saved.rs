//! How this crate's types appear in the state that a daemon hands to its successor.
//!
//! Records keep their bytes and messages their protobuf encoding, since both are fixed for good.

use prost::Message;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use crate::control::attach::Abort;
use crate::control::peer::{Envelope, Hello, JobName, PeerMessage, Resume};
use crate::wire::collective::{Caller, Mode, Place, Text};
use crate::wire::flow::AskCredit;
use crate::wire::record::{BulkTarget, Extent, Header, Location, Order, ReplyTo};
use crate::wire::team::{Run, TeamId, TeamMap};
use crate::{Address, Node, Rank, Roster, SegmentId, ShardId};

/// Saves each of the types as a `$form`, from which `$restore` may fail to make it again.
macro_rules! saved_as {
    ($form:ty, $save:expr, $restore:expr; $($type:ty),*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let save: fn(&Self) -> $form = $save;
                save(self).serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let restore: fn($form) -> Option<Self> = $restore;
                restore(<$form>::deserialize(deserializer)?)
                    .ok_or_else(|| D::Error::custom(concat!("a malformed ", stringify!($type))))
            }
        }
    )*};
}

saved_as!(u32, |it| it.0, |it| Some(Self(it)); Rank, Node, ShardId, SegmentId);
saved_as!(u64, |it| it.0, |it| Some(Self(it)); TeamId);
saved_as!(u64, |&it| it as u64, Self::from_code; Mode);
saved_as!(
    u32, |&it| it as u32, |it| Some(BulkTarget::new(Location::at(SegmentId::QUEUE, 0), it).order());
    Order
);
saved_as!(
    ByteBuf, |it| bytemuck::bytes_of(it).to_vec().into(), |it| bytemuck::try_pod_read_unaligned(&it).ok();
    Address, AskCredit, Caller, Extent, Header, Location, Place, ReplyTo, Run, Text<40>
);
saved_as!(
    ByteBuf, |it| it.encode_to_vec().into(), |it| Self::decode(&it[..]).ok();
    Abort, Hello, JobName, Resume
);
saved_as!(
    ByteBuf,
    |it| Envelope { message: Some(it.clone()) }.encode_to_vec().into(),
    |it| Envelope::decode(&it[..]).ok()?.message;
    PeerMessage
);
saved_as!(Vec<Node>, |it| it.iter().collect(), |it| Self::new(it).ok(); Roster);
saved_as!(
    Vec<Run>,
    |it| it.runs().to_vec(),
    |runs| {
        let mut map = Self::default();
        runs.into_iter().all(|run| map.push_checked(run, Roster::MAX_RANKS)).then_some(map)
    };
    TeamMap
);

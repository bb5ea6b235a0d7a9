//! The verbs fabric under real engines. These tests need the Soft-RoCE guest, one at a time.

mod costs;
mod failures;
mod rig;
mod transfers;

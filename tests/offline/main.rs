//! The tests that need no root and no GlusterFS.

mod captures;
mod changes;
mod cli;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod compatibility;
#[path = "../conformance.rs"]
mod conformance;
mod disaster;
mod dispatch;
mod embedding;
mod fold;
mod hangs;
mod history;
mod inputs;
mod manual;
#[cfg(feature = "metrics")]
mod metrics;
mod mirroring;
mod model;
#[cfg(feature = "nats")]
mod nats;
mod parser;
mod questions;
mod remote;
mod resuming;
#[cfg(feature = "s3")]
mod s3;
mod slow_outlet;
mod support;
mod tail;
mod undo;
mod upkeep;
mod volume;

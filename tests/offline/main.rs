//! The tests that need no root and no GlusterFS.

mod captures;
mod cli;
#[path = "../conformance.rs"]
mod conformance;
mod dispatch;
mod fold;
mod history;
mod model;
mod parser;
mod remote;
mod simulation;
mod support;
mod tail;

//! The tests that need no root and no GlusterFS.

mod captures;
mod cli;
mod dispatch;
mod fold;
mod history;
mod model;
mod parser;
mod simulation;
mod support;
mod tail;

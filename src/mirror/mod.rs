//! Making a [`Destination`] equal to a [`Source`], where the log says that it may differ.
//!
//! The changelog says what was touched, and the volume says what is true now. No record is carried
//! out as a command, so doing the work twice, late or in another order gives the same result.
//! [`worker`](crate::worker) drives this; the traits here are what a new back end implements.

mod brake;
mod context;
mod counters;
pub(crate) mod custody;
mod destination;
pub(crate) mod due;
mod ends;
mod exclude;
pub(crate) mod hash;
mod long_copies;
mod long_move;
mod metadata;
mod model;
mod original;
mod partial;
pub(crate) mod pending;
pub(crate) mod recovery;
pub(crate) mod round;
mod rules;
pub(crate) mod runtime;
mod safeguards;
mod scan;
mod scope;
mod source;
pub(crate) mod store;
mod subtree;
mod survey;
mod takeover;
mod transfer;
pub(crate) mod undo;
mod verify;
mod walk;
mod warnings;
pub(crate) mod xattr;

pub use brake::MaxDelete;
pub(crate) use context::Mirror;
pub(crate) use counters::Counters;
pub use destination::{Destination, NewInode, Owner, Properties, Tenancy};
pub(crate) use destination::{OWN_FOLDER, OWNER_FILE};
pub(crate) use ends::{Ends, Halt};
pub(crate) use exclude::Excludes;
#[cfg(feature = "cli")]
pub(crate) use metadata::SETUID_AND_SETGID;
pub use model::{
    Area, Attributes, Body, Content, Dirent, Held, Inode, Kind, Node, Part, Route, Stamp, raced,
};
pub(crate) use model::{Empty, derived_id, is_raced, same_error};
pub(crate) use rules::Rules;
pub use rules::Tuning;
pub(crate) use scan::Scanner;
pub use scope::Abilities;
pub(crate) use scope::Scope;
pub(crate) use source::local_tail;
pub use source::{
    Answer, Changes, Condition, Hints, LogSettings, Opener, Opening, ReplicaSet, Source,
};
pub(crate) use subtree::Subtree;
pub(crate) use takeover::Takeover;
pub(crate) use transfer::fresh_holding_name;
pub(crate) use verify::{Depth, Verifier};
pub use verify::{Difference, Mismatch};
pub(crate) use walk::Walker;
pub(crate) use warnings::Warnings;

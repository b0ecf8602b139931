//! Making a [`Destination`] equal to a [`Source`], where the log says that it may differ.
//!
//! The changelog says what was touched, and the volume says what is true now. No record is carried
//! out as a command, so doing the work twice, late or in another order gives the same result.
//! [`worker`](crate::worker) drives this; the traits here are what a new back end implements.

mod counters;
mod destination;
mod exclude;
mod keeper;
mod long_copies;
mod model;
mod recovery;
mod retry;
mod round;
mod rules;
mod scope;
mod source;
mod spread;
pub(crate) mod state;
mod survey;
mod transfer;
mod verify;
mod walk;
mod warm;
mod warnings;
pub(crate) mod xattr;

pub(crate) use counters::Counters;
pub use destination::{Destination, NewInode, Owner, Properties, Tenancy};
pub(crate) use destination::{OWN_FOLDER, OWNER_FILE};
pub(crate) use exclude::Excludes;
pub(crate) use keeper::{Ends, Halt, Mirror};
pub(crate) use model::is_raced;
pub use model::{
    Area, Attributes, Body, Content, Dirent, Held, Inode, Kind, Node, Part, Route, Stamp, raced,
};
pub(crate) use retry::Tally;
pub(crate) use round::Work;
pub(crate) use rules::Rules;
pub use rules::Tuning;
pub use scope::Abilities;
pub(crate) use scope::Scope;
pub(crate) use source::local_tail;
pub use source::{Answer, Condition, Hints, LogSettings, ReplicaSet, Source};
pub(crate) use transfer::fresh_holding_name;
pub(crate) use verify::Comparison;
pub use verify::{Difference, Mismatch};
pub(crate) use warnings::Warnings;

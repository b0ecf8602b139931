//! Bytes to records and back. Nothing here does I/O.
//!
//! ```
//! use bricklog::format::{Change, Records};
//!
//! let file = b"GlusterFS Changelog | version: v1.2 | encoding : 2\n\
//!              D7da3cd42-72a4-46a8-ad87-604a2b9f76a0\0";
//! let record = Records::new(file).next().unwrap()?;
//! assert_eq!((record.offset, record.change), (51, Change::Data));
//! # Ok::<(), bricklog::format::ParseError>(())
//! ```

pub(crate) mod brick;
mod encode;
mod error;
mod fields;
mod fop;
pub(crate) mod gfid;
mod glob;
// Public only for the project's own fuzz targets.
#[doc(hidden)]
pub mod gsyncd_log;
mod header;
pub mod htime;
mod name;
mod owned;
pub(crate) mod pasted;
mod raw;
mod record;
mod records;
#[cfg(feature = "serde")]
pub(crate) mod serde_name;
mod text;

pub use encode::{EncodeError, Encoder};
pub use error::{Damage, Expected, ParseError};
pub use fop::Fop;
pub use gfid::ROOT_GFID;
pub use glob::{GlobError, NameGlob};
pub use header::{Encoding, Format, Version};
pub use name::{Escaped, Name};
pub(crate) use name::{hex_unless_text, percent_decoded, push_percent_encoded};
pub use owned::{OwnedChange, OwnedName, OwnedPlace, OwnedRecord};
pub use pasted::{Stime, parse_gfid};
pub use record::{Change, CrawledStat, Entry, Meta, Mode, Ownership, Place, Record, RecordKind};
pub use records::Records;

/// The length of a brick's header line, and so of an empty changelog.
pub(crate) const HEADER_BYTES: u64 = 51;

/// The longest name that a record may hold. Linux file systems stop at 255 bytes.
pub const MAX_NAME_BYTES: usize = 1024;
/// The longest deleted path that a record may hold.
pub const MAX_PATH_BYTES: usize = 64 << 10;
/// The longest line of a text log: room for the longest record with every byte escaped.
pub const MAX_LINE_BYTES: usize = 256 << 10;

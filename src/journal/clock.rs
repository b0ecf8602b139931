//! Times, in seconds since 1970.

use std::fmt;

pub(crate) fn now() -> u64 {
    jiff::Timestamp::now().as_second().unsigned_abs()
}

/// Shows seconds since 1970 as RFC 3339, in UTC.
#[derive(Clone, Copy, Debug)]
pub struct Utc(pub u64);

impl fmt::Display for Utc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match i64::try_from(self.0).ok().and_then(|epoch| jiff::Timestamp::from_second(epoch).ok())
        {
            Some(time) => write!(f, "{time}"),
            None => write!(f, "{}", self.0),
        }
    }
}

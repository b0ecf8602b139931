//! How far a first sync, a comparison, a takeover or a `verify` has got, and how long it will take.

mod gauge;
mod ticker;

use std::fmt;

use crate::backends::gluster::census::Census;
use crate::mirror::undo::Period;

pub(super) use gauge::Gauge;
pub(super) use ticker::Ticker;

/// A name takes about as long as this much content.
const BYTES_PER_NAME: f64 = 65_536.0;

/// A long piece of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Job {
    /// Filling a mirror.
    FirstSync,
    /// Closing a gap in the logs.
    Comparison,
    /// Looking at copies that another worker has made.
    Takeover,
    /// [`verify`](crate::worker::verify), or a dry run.
    Verify,
}

/// How far a [`Job`] has got since this process began or resumed it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Headway {
    /// What is being done.
    pub job: Job,
    /// Names and inodes looked at.
    pub names: u64,
    /// Bytes of content read.
    pub bytes: u64,
    /// The time that this has taken.
    pub seconds: f64,
    /// An estimate of the time left, if one can be made.
    pub seconds_left: Option<u64>,
}

impl Job {
    /// The words for it in `bricklog status`.
    pub fn name(self) -> &'static str {
        match self {
            Job::FirstSync => "first sync",
            Job::Comparison => "comparison",
            Job::Takeover => "takeover",
            Job::Verify => "verify",
        }
    }
}

impl Headway {
    /// The average so far.
    pub fn names_per_second(&self) -> u64 {
        (self.names as f64 / self.seconds.max(0.001)) as u64
    }

    /// The average so far.
    pub fn bytes_per_second(&self) -> u64 {
        (self.bytes as f64 / self.seconds.max(0.001)) as u64
    }

    /// The share that is done, from 0 to 1.
    pub fn share(&self) -> Option<f64> {
        self.seconds_left.map(|left| self.seconds / (self.seconds + left as f64).max(0.001))
    }

    /// With the time left to get through `rest`, at the pace so far.
    fn towards(self, rest: Option<Census>) -> Self {
        let cost = |names: u64, bytes: u64| names as f64 * BYTES_PER_NAME + bytes as f64;
        let done = cost(self.names, self.bytes);
        let left = rest.map(|it| cost(it.inodes, it.bytes) / done * self.seconds);
        Headway {
            seconds_left: left.filter(|it| it.is_finite()).map(|it| it.ceil() as u64),
            ..self
        }
    }
}

impl fmt::Display for Headway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        write!(f, "{}: {} names and {:.1} MiB done", self.job.name(), self.names, mib(self.bytes))?;
        let (names, bytes) = (self.names_per_second(), mib(self.bytes_per_second()));
        write!(f, " at {names} names/s and {bytes:.1} MiB/s")?;
        match self.seconds_left {
            Some(left @ ..120) => write!(f, ", about {} left", Period(left.max(1))),
            Some(left) => write!(f, ", about {} left", Period(left / 60 * 60)),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_weighs_names_and_content() {
        let (job, seconds_left) = (Job::FirstSync, None);
        let so_far = Headway { job, names: 1600, bytes: 100 << 20, seconds: 20.0, seconds_left };
        let left = |inodes, bytes| so_far.towards(Some(Census { inodes, bytes }));
        assert_eq!(left(1600, 0).seconds_left, Some(10));
        assert_eq!(left(4800, 300 << 20).share(), Some(0.25));
        assert_eq!(
            left(0, 100 << 30).to_string(),
            "first sync: 1600 names and 100.0 MiB done at 80 names/s and 5.0 MiB/s, about 2h 50m left"
        );
        let idle = Headway { names: 0, bytes: 0, ..so_far };
        assert_eq!(idle.towards(Some(Census { inodes: 1, bytes: 1 })).seconds_left, None);
    }
}

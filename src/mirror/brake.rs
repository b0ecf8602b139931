//! The limit on how many names may leave the mirror within an hour. No I/O.

use std::collections::VecDeque;
use std::{fmt, io};

const WINDOW_MINUTES: u64 = 60;

/// How many names may be removed within an hour, before further removals wait.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum MaxDelete {
    /// This many.
    Names(u64),
    /// This share of the mirror's names, those that have gone in that hour included.
    Percent(f64),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Brake {
    /// How many names have gone in each minute since 1970, oldest first.
    pub recent: VecDeque<(u64, u64)>,
    /// Why removals wait. They do so until an operator allows them.
    pub engaged: Option<String>,
}

/// The error of a removal that waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Braked {
    #[error("the removal waits for `bricklog allow`")]
    Engaged,
    /// A share cannot be judged before the first sync has seen all of the names.
    #[error("the removal waits until the mirror's size is known")]
    Undecided,
}

impl Braked {
    pub fn of(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

impl fmt::Display for MaxDelete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            MaxDelete::Names(names) => write!(f, "{names}"),
            MaxDelete::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl Brake {
    /// How many names have gone in the hour up to `now`. A clock that is set back forgets none.
    pub fn gone(&mut self, now: u64) -> u64 {
        self.recent.iter_mut().for_each(|(minute, _)| *minute = (now / 60).min(*minute));
        self.recent.retain(|(minute, _)| minute + WINDOW_MINUTES >= now / 60);
        self.recent.iter().map(|(_, names)| names).sum()
    }

    /// Whether `more` names may go, from a mirror that has `present`.
    pub fn admits(&mut self, limit: MaxDelete, more: u64, present: u64, now: u64) -> bool {
        let gone = self.gone(now);
        match limit {
            MaxDelete::Names(names) => gone + more <= names,
            MaxDelete::Percent(percent) => {
                (gone + more) as f64 * 100.0 <= (gone + present) as f64 * percent
            }
        }
    }

    pub fn count(&mut self, names: u64, now: u64) {
        match self.recent.back_mut() {
            Some((minute, count)) if *minute == now / 60 => *count += names,
            _ => self.recent.push_back((now / 60, names)),
        }
    }

    /// Takes back removals that have just been counted, and have failed.
    pub fn refund(&mut self, names: u64) {
        self.recent
            .back_mut()
            .into_iter()
            .for_each(|(_, count)| *count = count.saturating_sub(names));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_hour_counts_and_a_clock_that_goes_back_forgets_nothing() {
        let (mut brake, start) = (Brake::default(), 1_000_020);
        brake.count(6, start);
        brake.count(3, start + 1800);
        assert!(brake.admits(MaxDelete::Names(10), 1, 0, start + 3599));
        assert!(!brake.admits(MaxDelete::Names(10), 2, 0, start + 3599));
        assert!(brake.admits(MaxDelete::Percent(10.0), 1, 91, start + 3599));
        assert!(!brake.admits(MaxDelete::Percent(10.0), 1, 90, start + 3599));
        assert_eq!(brake.gone(start + 3700), 3);
        assert_eq!([brake.gone(5000), brake.gone(5000 + 3700)], [3, 0]);
    }
}

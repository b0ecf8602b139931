//! The notation of the case tables: `|` parts the sets, and `,` the bricks of one.
//!
//! A brick's cell is `eio` if its disk fails, `late` if it has not replied, `none` if it lacks the
//! inode, and otherwise words that describe its reply. One such as `5ms` puts the brick on another
//! host. Bricks are numbered from 0 within their set.

use std::sync::Arc;

use rustix::io::Errno;

use super::super::set::{Member, Replies, Set};
use crate::backends::gluster::brick::CopyMetadata;
use crate::backends::remote::FakeBrick;

pub(super) struct Table(Vec<(Set, Vec<&'static str>)>);

impl Table {
    pub fn of(volume: &'static str) -> Self {
        let member = |(at, cell): (usize, &&str)| {
            let words = cell.split(' ');
            let round_trip_ms = words.filter_map(|it| it.strip_suffix("ms")?.parse().ok()).next();
            let brick = Arc::new(FakeBrick { round_trip_ms });
            Member::new("/brick".into(), at.to_string(), cell.contains("arbiter"), Ok(brick))
        };
        let set = |text: &'static str| {
            let cells: Vec<_> = text.split(',').map(str::trim).collect();
            let members = cells.iter().enumerate().map(member).collect();
            (Set::new(members, cells.len().min(2), false), cells)
        };
        Table(volume.split('|').map(set).collect())
    }

    pub fn replies<T>(&self, parse: impl Fn(&str) -> T) -> Vec<Replies<'_, T>> {
        let replies = self.0.iter().map(|(set, cells)| {
            let mut cells = cells.iter();
            set.gather(|_| match *cells.next().unwrap() {
                "late" => None,
                "eio" => Some(Err(Errno::IO.into())),
                "none" => Some(Ok(None)),
                cell => Some(Ok(Some(parse(cell)))),
            })
        });
        replies.map(Result::unwrap).collect()
    }
}

/// A copy from words such as `1644 empty linkto`.
pub(super) fn facts(cell: &str) -> CopyMetadata {
    let mut facts = CopyMetadata { size: 10, ..CopyMetadata::default() };
    for word in cell.split_whitespace() {
        match word.split_once('=').unwrap_or((word, "")) {
            ("arbiter", _) => {}
            (word, _) if word.ends_with("ms") => {}
            ("empty", _) => facts.size = 0,
            ("linkto", _) => facts.has_linkto = true,
            ("bad", _) => facts.is_bad = true,
            ("dirty", _) => facts.is_dirty = true,
            ("authority", _) => facts.is_authority = true,
            ("blames", id) => facts.blames.push(id.into()),
            ("mtime", seconds) => facts.attributes.mtime.0 = seconds.parse().unwrap(),
            ("nanos", nanoseconds) => facts.attributes.mtime.1 = nanoseconds.parse().unwrap(),
            (mode, _) => facts.attributes.mode = u32::from_str_radix(mode, 8).unwrap(),
        }
    }
    facts
}

//! Events that have been written out, and are not yet acknowledged.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;

use hashbrown::HashSet;
use uuid::Uuid;

use super::paths::PathFinder;
use super::{Event, Outlet, Receipt};
use crate::atlas::Paths;
use crate::engine::{Operation, Ordered, View};
use crate::format::{Change, Record, brick};
use crate::journal::Gap;
use crate::mirror::store::Store;
use crate::mirror::{Halt, Source};
use crate::sinks::{LineFormat, push_json_bytes};

const ID_KEY: &[u8] = b",\"id\":\"";
const ID_END: &[u8] = b"\"}";

#[derive(Debug)]
pub(crate) struct Outbox {
    /// Each ID is this and a number.
    pub(super) series: Uuid,
    pub(super) next_number: u64,
    /// The outlet's name, and how far it had got.
    pub(super) to: OsString,
    pub(super) receipt: Receipt,
    pub(super) lines: Vec<u8>,
}

fn is_internal(path: &[u8]) -> bool {
    path.starts_with(b"/.") && path.split(|&it| it == b'/').nth(1).is_some_and(brick::is_internal)
}

impl Outbox {
    /// That of a new stream.
    pub fn new() -> Self {
        let (to, receipt, lines) = Default::default();
        Outbox { series: Uuid::new_v4(), next_number: 1, to, receipt, lines }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Returns whether the outlet has lost events. With `adopts`, one that does not fit the receipt
    /// is taken as it stands.
    pub fn resume(&mut self, outlet: &dyn Outlet, to: OsString, adopts: bool) -> io::Result<bool> {
        // Any file fits the receipt of an empty one.
        let proves_nothing = adopts && self.receipt.position == 0 && self.is_empty();
        let last = (self.to == to && !proves_nothing).then_some(self.receipt);
        let resumed = match outlet.resume(last) {
            Err(error) if adopts && error.kind() != io::ErrorKind::NotConnected => {
                outlet.resume(None)
            }
            resumed => resumed,
        }?;
        (self.to, self.receipt) = (to, resumed.receipt);
        Ok(resumed.has_lost)
    }

    /// Ends the object that is being written.
    fn push_id(&mut self) {
        self.lines.extend(ID_KEY);
        self.lines.extend(self.series.simple().encode_lower(&mut [0; 32]).as_bytes());
        self.lines.push(b'-');
        self.lines.extend(itoa::Buffer::new().format(self.next_number).as_bytes());
        self.lines.extend(ID_END);
        self.lines.push(b'\n');
        self.next_number += 1;
    }

    /// `gap` is `None` where it is no brick's.
    pub fn add_gap(&mut self, gap: Option<&Gap>, reason: &str) {
        self.lines.extend(b"{\"type\":\"gap\"");
        push_json_bytes(&mut self.lines, "reason", reason.as_bytes());
        if let Some(gap) = gap {
            push_json_bytes(&mut self.lines, "brick", gap.brick.as_os_str().as_bytes());
            for (key, time) in [("from", gap.from), ("to", gap.to)] {
                time.iter()
                    .for_each(|time| self.lines.extend(format!(",\"{key}\":{time}").bytes()));
            }
        }
        self.push_id();
    }

    /// What happens to a shard is a DATA of its file. GlusterFS's other doings are left out.
    pub fn add_changes(
        &mut self,
        changes: &Ordered,
        store: &mut Store,
        source: &dyn Source,
    ) -> Result<(), Halt> {
        let (mut path_finder, mut writer) =
            (PathFinder::new(changes, store, source), LineFormat::Jsonl.writer());
        let mut write = |Operation { record, origin, .. }: &Operation<'_>, paths: &Paths| {
            writer.write_with_paths(&mut self.lines, origin, record, Some(paths));
            self.lines.truncate(self.lines.len() - "}\n".len());
            self.push_id();
        };
        let (mut written, mut sharded) = (HashSet::new(), Vec::new());
        for operation in changes.iter() {
            let (record, paths) = (operation.record, path_finder.paths(&operation.record)?);
            if !paths.new_path.iter().chain([&paths.path]).all(|path| is_internal(path)) {
                written.extend(matches!(record.change, Change::Data).then_some(record.gfid));
                write(&operation, &paths);
            } else if let Some(name) = paths.path.strip_prefix(b"/.shard/") {
                let whole = |gfid| Record { gfid, change: Change::Data, ..record };
                let whole = brick::sharded_file(name).map(whole);
                sharded.extend(whole.map(|record| Operation { record, ..operation }));
            }
        }
        for whole in sharded.into_iter().filter(|it| written.insert(it.record.gfid)) {
            let paths = path_finder.paths(&whole.record)?;
            // Otherwise the shard went with its file.
            if paths.path.starts_with(b"/") || !matches!(source.claims(whole.record.gfid), Ok(None))
            {
                write(&whole, &paths);
            }
        }
        Ok(())
    }

    /// Returns how many events and bytes have been acknowledged. The rest stay for the next call.
    pub fn publish(&mut self, outlet: &dyn Outlet) -> io::Result<(u64, u64)> {
        let (mut events, mut start) = (Vec::new(), 0);
        let finder = memchr::memmem::FinderRev::new(ID_KEY);
        for end in memchr::memchr_iter(b'\n', &self.lines) {
            let json = &self.lines[std::mem::replace(&mut start, end + 1)..end];
            let id =
                finder.rfind(json).and_then(|at| json[at + ID_KEY.len()..].strip_suffix(ID_END));
            let id = id.and_then(|id| str::from_utf8(id).ok()).ok_or(io::ErrorKind::InvalidData)?;
            events.push(Event { id, json });
        }
        let (count, receipt) = outlet.publish_some(&events)?;
        let published = events.get(..count).filter(|it| !it.is_empty()).ok_or_else(|| {
            io::Error::other(format!(
                "the outlet says that it took {count} of {} events",
                events.len()
            ))
        })?;
        let bytes: usize = published.iter().map(|event| event.json.len() + "\n".len()).sum();
        self.lines.drain(..bytes);
        self.receipt = receipt;
        Ok((count as u64, bytes as u64))
    }
}

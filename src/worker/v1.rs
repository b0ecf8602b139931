//! Version 1 of the worker's notes and files. These layouts never change: new data gets a note or a
//! file of its own, and its absence must mean what it did before.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{coverage, identity, progress, redo, removals, request, revision, snapshot};
use crate::mirror::pending;
use crate::mirror::store::Note;
use crate::mirror::store::v1::{Items, Needs};
use crate::schema::{Layout, layouts};
use crate::{backends, engine, journal, mirror};

/// Ties a database to its identity file.
pub(super) const STATE_ID: Note<Uuid> = Note::named("state");
pub(super) const PROGRESS: Note<Vec<Progress>> = Note::named("progress");
pub(super) const REVISION: Note<Option<Revision>> = Note::named("revision");
pub(super) const OPEN_PREFIXES: Note<Vec<(OsString, OpenPrefix)>> = Note::named("open changelogs");
/// When a stream began, if it left out the history.
pub(super) const STREAM_BEGAN_AT: Note<u64> = Note::named("began at");
/// The excludes, whether deletes are ignored, and the destination's layout.
pub(super) const RULES: Note<(Vec<String>, (bool, u128))> = Note::named("rules");
/// The scope within which the mirror is complete, or is being made so.
pub(super) const MIRRORED_SCOPE: Note<Scope> = Note::named("scope");
pub(super) const OUTLOOK: Note<u64> = Note::named("outlook");
pub(super) const REDO: Note<Option<Redo>> = Note::named("redo");
/// The tasks of the older and the newer point of [`REDO`].
pub(super) const REDO_TASKS: Note<(Items, Items)> = Note::named("redo tasks");
/// The time up to which copies may have been made that the index lacks.
pub(super) const UNINDEXED_UNTIL: Note<Option<u64>> = Note::named("strays until");
/// Each brick's [`Condition::mount`](mirror::Condition::mount), as it was last seen.
pub(super) const MOUNTS: Note<Vec<(OsString, u128)>> = Note::named("mounts");
/// A gap that began up to this time is not closed by the bricks' ctimes.
pub(super) const CTIMES_DOUBTED_UNTIL: Note<u64> = Note::named("ctimes doubted until");

layouts! {
    struct Position for journal::Position {
        index: Option<u64>,
        index_offset: u64,
        index_epoch: Option<u64>,
        epoch: Option<u64>,
        last_file: Option<u64>,
        newest_file: Option<u64>,
        unlisted_seen: Vec<u64>,
    }
    struct Marks for pending::Marks { passed: Option<u64>, complete: Option<u64> }
    struct Hole for coverage::Hole { from: u64, to: u64, is_open: bool }
    struct Revision for revision::Revision { number: u64, bricks: usize }
    struct OpenPrefix for engine::OpenPrefix { after: Option<u64>, offset: u64, hash: u64 }
    struct Taken for engine::Taken { file: u64, bytes: u64 }
    struct Redo for redo::Redo { older: Point, newer: Point }
    struct Scope for mirror::Scope {
        owners: bool,
        user_xattrs: bool,
        acls: bool,
        capabilities: bool,
        labels: bool,
        security_xattrs: bool,
    }
    struct Identity for identity::Identity {
        state: Uuid,
        volume: Uuid,
        is_established: bool,
        name: Option<String>,
        bricks: Vec<OsString>,
        to: OsString,
        takes_events: bool,
        has_own_ends: bool,
        ssh: Ssh,
        exclude: Vec<String>,
        ignore_deletes: bool,
    }
    struct Ssh for backends::Ssh {
        program: PathBuf,
        options: Vec<String>,
        remote_command: String,
        bytes_per_second: Option<NonZeroU64>,
    }
    enum Request for request::Request { Retry, Repair(tasks: Items), Allow }
    enum MaxDelete for mirror::MaxDelete { Names(names: u64), Percent(percent: f64) }
    enum Job for super::Job { FirstSync, Comparison, Takeover, Verify }
    struct Headway for super::Headway {
        job: Job,
        names: u64,
        bytes: u64,
        seconds: f64,
        seconds_left: Option<u64>,
    }
    struct Removals for removals::Removals {
        total: u64,
        unaccounted: u64,
        unaccounted_at: Option<u64>,
        brake: Option<String>,
        keep_seconds: Option<u64>,
        kept_files: u64,
        kept_bytes: u64,
    }
    struct Snapshot for snapshot::Snapshot {
        paused: Option<String>,
        walk: Option<Walk>,
        rollover_seconds: Option<u64>,
        pending: u64,
        parked: u64,
        oldest_parked: Option<Failure>,
        totals: Totals,
        sets: Vec<(usize, Vec<BrickSnapshot>)>,
    }
    struct BrickSnapshot for snapshot::BrickSnapshot {
        progress: Progress,
        rereads_from: Option<u64>,
        outage: Option<String>,
        clock_lead: i64,
        backlog: Option<Backlog>,
        open_bytes: u64,
        records_per_second: f64,
        bytes_per_second: f64,
        parked: u64,
    }
    struct Backlog for journal::Backlog {
        files: u64,
        bytes: u64,
        last_rollover: Option<u64>,
        open_bytes: Option<u64>,
    }
    struct Walk for snapshot::Walk { is_first: bool, is_sweep: bool, items: u64 }
    struct Totals for snapshot::Totals {
        records: u64,
        operations: u64,
        bytes: u64,
        retries: u64,
        gaps: u64,
    }
    struct Failure for snapshot::Failure {
        path: Vec<u8>,
        gfid: Option<Uuid>,
        errno: Option<i32>,
        message: String,
        brick: Option<OsString>,
        changelog: Option<OsString>,
        since: u64,
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Progress {
    brick: OsString,
    is_started: bool,
    position: Position,
    marks: Marks,
    holes: Vec<Hole>,
    last_inodes: Vec<(Uuid, Needs)>,
    intervals: VecDeque<u64>,
    taken: Taken,
}

impl Layout for Progress {
    type Value = progress::Progress;

    fn pack(progress: &progress::Progress) -> Self {
        let progress::Progress { brick, is_started, cursor, marks, holes } = progress;
        let engine::LogCursor { position, taken, last_inodes, intervals } = cursor;
        let needs = |is_data| if is_data { Needs::Content } else { Needs::Metadata };
        Progress {
            brick: brick.clone(),
            is_started: *is_started,
            position: Layout::pack(position),
            marks: Layout::pack(marks),
            holes: Layout::pack(&holes.0),
            last_inodes: last_inodes
                .iter()
                .map(|&(gfid, is_data)| (gfid, needs(is_data)))
                .collect(),
            intervals: intervals.clone(),
            taken: Layout::pack(taken),
        }
    }

    fn unpack(self) -> progress::Progress {
        let Progress { brick, is_started, position, marks, holes, last_inodes, intervals, taken } =
            self;
        let inode = |(gfid, needs)| (gfid, !matches!(needs, Needs::Metadata));
        let (position, last_inodes) =
            (position.unpack(), last_inodes.into_iter().map(inode).collect());
        let cursor = engine::LogCursor { position, taken: taken.unpack(), last_inodes, intervals };
        let (marks, holes) = (marks.unpack(), coverage::Holes(holes.unpack()));
        progress::Progress { brick, is_started, cursor, marks, holes }
    }
}

/// Its tasks are in [`REDO_TASKS`].
#[derive(Debug, Serialize, Deserialize)]
struct Point {
    taken_at: u64,
    progress: Vec<Progress>,
    needs_comparison: bool,
}

impl Layout for Point {
    type Value = redo::Point;

    fn pack(
        &redo::Point { taken_at, ref progress, needs_comparison, tasks: _ }: &redo::Point,
    ) -> Self {
        Point { taken_at, progress: Layout::pack(progress), needs_comparison }
    }

    fn unpack(self) -> redo::Point {
        let Point { taken_at, progress, needs_comparison } = self;
        redo::Point { taken_at, progress: progress.unpack(), needs_comparison, tasks: Vec::new() }
    }
}

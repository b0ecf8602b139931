//! A brick of the model volume behind the `Brick` seam.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::{LazyLock, MutexGuard};
use std::time::Duration;

use crate::backends::gluster::brick::{
    Awaited, Batch, Brick, Copy, CopyMetadata, DirectoryQuery, DirectoryReply, Entry, HandleInfo,
    Places, ProbeReply, Reply, Sharding, Spares,
};
use crate::journal::{Live, Position};
use crate::mirror::{Content, Dirent, Kind, Node, raced};
use rustix::io::Errno;
use uuid::Uuid;

use super::bricks;
use super::copies::{Role, Snapshot, View};
use super::tree::{File, Name, TOP};
use super::volume::is_sharded;
use super::world::{Sabotage, State, World};

/// What is read from a copy that is damaged, or that a migration has emptied or not yet filled.
const GARBAGE: u8 = 0xBD;

#[derive(Clone)]
pub struct ModelDisk {
    pub world: World,
    pub serial: usize,
}

fn dirent((parent, name): Name) -> Dirent {
    Dirent::new(Uuid::from_u128(parent), name)
}

/// Whether a brick finds a directory. One with no handle is found only if it is in `places`, and so
/// is all below it. `lost` gets those that were not found.
fn finds(view: &View<'_>, id: u128, places: &Places, lost: &mut Vec<Uuid>) -> bool {
    let gfid = Uuid::from_u128(id);
    let is_placed = |name: Name| {
        (!view.lost_handles.contains(&id) || places.contains(&(gfid, dirent(name.clone()))))
            && finds(view, name.0, places, lost)
    };
    let is_found = id == TOP
        || (view.kind(id) == Some(Kind::Directory)
            && (view.lost_handles.is_empty() || view.names_of(id).next().is_some_and(is_placed)));
    lost.extend((!is_found).then_some(gfid));
    is_found
}

/// Of a sharded file, a brick has only the first shard under the file's own GFID.
fn has_shards(file: &File) -> bool {
    file.kind == Kind::File && file.gfid >> 64 == 0 && is_sharded(file.gfid)
}

fn stored_bytes(file: File) -> Vec<u8> {
    let length = if has_shards(&file) { 1 } else { usize::MAX };
    file.data.into_iter().take(length).collect()
}

impl State {
    fn is_in_down_set(&self, brick: &bricks::Brick) -> bool {
        self.down_set == Some(brick.set)
    }
}

impl ModelDisk {
    fn brick<'a>(&self, state: &'a State) -> &'a bricks::Brick {
        state.volume.all_bricks().find(|it| it.serial == self.serial).unwrap()
    }

    /// As with a broken link to a host, the error has no errno.
    fn require_link(&self, state: &State) -> io::Result<()> {
        let brick = self.brick(state);
        let is_down =
            state.is_in_down_set(brick) && state.sabotage != Some(Sabotage::AbsenceWithoutProof);
        if is_down || brick.is_cut_off { Err(io::Error::other("out of reach")) } else { Ok(()) }
    }

    /// Begins a call. Chance would seldom move the very file that is asked about, which `subject`
    /// names, so that has odds of its own.
    fn enter(
        &self,
        subject: impl FnOnce(View<'_>) -> Option<u128>,
    ) -> io::Result<MutexGuard<'_, State>> {
        let mut guard = self.world.enter_below_source()?;
        let state = &mut *guard;
        if state.volume.rebalances
            && state.rng.u32(..2000) < state.odds.operation
            && let Some(id) = subject(state.volume.view(0))
        {
            state.volume.migrate(id, &mut state.rng);
        }
        self.require_link(state).map(|()| guard)
    }

    fn view<'a>(&self, state: &'a State) -> View<'a> {
        static EMPTY: LazyLock<Snapshot> = LazyLock::new(Snapshot::empty);
        let brick = self.brick(state);
        // Only a sabotage lets a call get this far in a set that is down.
        let snapshot = state.is_in_down_set(brick).then(|| &*EMPTY).or(brick.stale.as_ref());
        snapshot.map_or_else(|| state.volume.view(brick.set), |it| it.view(brick.set))
    }

    /// The replicas that this one knows to have missed a change to the inode.
    fn blames(&self, state: &State, id: u128) -> Vec<String> {
        let (set, view) = (self.brick(state).set, self.view(state));
        let others = state.volume.bricks.iter().filter(|it| it.set == set);
        let has_missed = |old: &Snapshot| view.differs(&old.view(set), id);
        others.filter(|it| it.stale.as_ref().is_some_and(has_missed)).map(|it| it.id()).collect()
    }

    fn facts(&self, state: &State, file: &File, role: Role) -> CopyMetadata {
        let (id, volume) = (file.gfid, &state.volume);
        let (ctime, is_file) = (self.view(state).ctime(id), file.kind == Kind::File);
        let is_replicated_file = volume.replicas > 1 && is_file;
        let is_first_replica =
            volume.bricks.iter().step_by(volume.replicas).any(|it| it.serial == self.serial);
        let mut attributes = file.attributes.clone();
        attributes.mode = match role {
            Role::Data => attributes.mode,
            Role::Leaving => attributes.mode | 0o3000,
            Role::Filling | Role::Link => 0o1000,
        };
        let size = file.data.len() as u64;
        CopyMetadata {
            attributes,
            size: if role == Role::Link { 0 } else { stored_bytes(file.clone()).len() as u64 },
            target: if file.kind == Kind::Symlink { file.data.clone() } else { Vec::new() },
            device: if file.kind == Kind::Special { file.data[0].into() } else { 0 },
            // Each brick has its own inode numbers.
            version: ctime.map(|ctime| (self.serial as u128) << 64 | ctime),
            has_linkto: role != Role::Data,
            is_dirty: is_replicated_file && id.is_multiple_of(2) && ctime == Some(volume.ticks),
            is_bad: is_replicated_file && id.is_multiple_of(7) && is_first_replica,
            blames: self.blames(state, id),
            shards: (has_shards(file) && role != Role::Link)
                .then_some(Sharding { shard_bytes: 1, size }),
            ..CopyMetadata::default()
        }
    }
}

/// A batch that is answered when it has been waited for often enough.
struct SentBatch {
    disk: ModelDisk,
    batch: Batch,
    polls_left: u32,
}

impl Awaited for SentBatch {
    fn wait(&mut self, _: Duration) -> Option<io::Result<Vec<io::Result<Reply>>>> {
        if self.polls_left > 0 {
            self.polls_left -= 1;
            return None;
        }
        let replies = self.disk.answer(&self.batch);
        Some(self.disk.require_link(&self.disk.world.state()).map(|()| replies))
    }
}

impl Brick for ModelDisk {
    /// One brick in four is on this host.
    fn round_trip(&self) -> Option<Duration> {
        (self.serial % 4 != 2).then_some(Duration::from_millis(1))
    }

    fn mount(&self) -> Option<u128> {
        let state = self.world.state();
        state.volume.tells_mounts.then(|| self.brick(&state).remounts)
    }

    fn send(&self, batch: &Batch, _: bool) -> Option<Box<dyn Awaited>> {
        self.round_trip()?;
        let state = &mut *self.world.state();
        let is_late = self.brick(state).is_slow || state.rng.u32(..1000) < state.odds.lateness;
        // The volume gives up after about 100.
        let polls_left = if is_late { 110 } else { 0 };
        Some(Box::new(SentBatch { disk: self.clone(), batch: batch.clone(), polls_left }))
    }

    fn probe(&self) -> io::Result<ProbeReply> {
        let state = &mut *self.world.state();
        self.require_link(state)?;
        let seconds = state.volume.clock + self.brick(state).clock_lead_seconds;
        state.volume.clock += self.brick(state).probe_delay_seconds;
        Ok(ProbeReply { now_ms: seconds as i64 * 1000, ..ProbeReply::default() })
    }

    fn look_in(
        &self,
        directory: Uuid,
        places: &Places,
        want: &DirectoryQuery,
    ) -> io::Result<DirectoryReply> {
        let id = directory.as_u128();
        let name =
            if let DirectoryQuery::Entry(name) = want { Some((id, name.clone())) } else { None };
        let state = self.enter(|view| view.named(name.as_ref()?))?;
        let (view, mut lost) = (self.view(&state), Vec::new());
        let is_scan = matches!(want, DirectoryQuery::ChangedSince(_));
        if (name.is_some() && state.unanswered == name) || (is_scan && state.unlistable == Some(id))
        {
            return Err(Errno::IO.into());
        } else if !finds(&view, id, places, &mut lost) {
            return Ok(DirectoryReply::Lost(lost));
        }
        let entry = |id| {
            let role = view.role(id).filter(|role| matches!(role, Role::Data | Role::Leaving))?;
            let (gfid, has_migration_mode) = (Some(Uuid::from_u128(id)), role == Role::Leaving);
            Some(Entry { gfid, kind: view.kind(id)?, has_migration_mode })
        };
        Ok(match want {
            DirectoryQuery::Entry(_) => match name.and_then(|it| view.named(&it)) {
                Some(id) if view.role(id) == Some(Role::Link) => DirectoryReply::LinkFile,
                id => DirectoryReply::Entry(id.and_then(entry)),
            },
            DirectoryQuery::ChangedSince(since) => {
                let is_changed = |id| view.touched_at.get(&id).is_some_and(|at| at >= since);
                let names = view.children(id).into_iter().filter(|it| is_changed(it.1));
                DirectoryReply::Changed(is_changed(id), names.map(|it| it.0).collect())
            }
            DirectoryQuery::Names => {
                DirectoryReply::Names(view.children(id).into_iter().map(|it| it.0).collect())
            }
            DirectoryQuery::CopyMetadata => DirectoryReply::CopyMetadata(
                self.facts(&state, &view.file(id).unwrap(), Role::Data).into(),
            ),
        })
    }

    fn trace(&self, gfid: Uuid) -> io::Result<Option<HandleInfo>> {
        let id = gfid.as_u128();
        let state = self.enter(|_| Some(id))?;
        let view = self.view(&state);
        Ok(view.role(id).filter(|_| !view.lost_handles.contains(&id)).map(|role| {
            let knows_names = state.volume.has_claims || view.kind(id) == Some(Kind::Directory);
            let own = view.names_of(id).take_while(|_| knows_names);
            let stale = view.stale_claims.iter().filter(|it| it.0 == id).map(|it| it.1.clone());
            let names = own.chain(stale).map(dirent).collect();
            HandleInfo { names, is_alive: matches!(role, Role::Data | Role::Leaving) }
        }))
    }

    fn open(&self, node: Node) -> io::Result<Option<Copy>> {
        let id = node.gfid.as_u128();
        let state = self.enter(|_| Some(id))?;
        let view = self.view(&state);
        Ok(view.file(id).zip(view.role(id)).map(|(file, role)| {
            let facts = self.facts(&state, &file, role);
            let content = (file.kind == Kind::File || role == Role::Link).then(|| {
                let (disk, is_bad, bytes) = (self.clone(), facts.is_bad, stored_bytes(file));
                Box::new(OpenFile { disk, id, bytes, is_bad, is_emptied: false.into() }) as _
            });
            Copy { facts, content }
        }))
    }

    fn may_blame(&self, gfid: Uuid) -> io::Result<bool> {
        Ok(!self.blames(&*self.enter(|_| None)?, gfid.as_u128()).is_empty())
    }

    fn log(&self, position: Option<Position>, _: Spares) -> io::Result<Box<dyn Live>> {
        Ok(self.brick(&self.world.state()).tail(position))
    }

    fn georep_mark(&self, _: Uuid) -> io::Result<Option<u64>> {
        Ok(None)
    }

    fn set_georep_mark(&self, _: Uuid, _: u64) -> io::Result<()> {
        Err(Errno::OPNOTSUPP.into())
    }
}

/// Like a descriptor: it sees later writes, and outlives the file's names.
struct OpenFile {
    disk: ModelDisk,
    id: u128,
    /// As they were when it was opened.
    bytes: Vec<u8>,
    is_bad: bool,
    /// It stays so even if the file moves back, since that makes a new inode on the brick.
    is_emptied: Cell<bool>,
}

impl OpenFile {
    /// The bytes as they are now, and whether the file has a migration's mode.
    fn look(&self) -> io::Result<(Vec<u8>, bool)> {
        let state = self.disk.enter(|_| Some(self.id))?;
        let view = self.disk.view(&state);
        let (file, role) = (view.file(self.id), view.role(self.id));
        if file.is_some() && !matches!(role, Some(Role::Data | Role::Leaving)) {
            self.is_emptied.set(true);
        }
        let mut bytes = file.map_or_else(|| self.bytes.clone(), stored_bytes);
        if self.is_bad || self.is_emptied.get() {
            bytes.fill(GARBAGE);
        }
        Ok((bytes, self.is_emptied.get() || role == Some(Role::Leaving)))
    }
}

impl Content for OpenFile {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        Ok(Some(from..u64::MAX))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.look()?.0.get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn confirm(&self) -> io::Result<()> {
        if self.look()?.1 { Err(raced("it is moving to another brick")) } else { Ok(()) }
    }
}

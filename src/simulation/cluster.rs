//! The model volume's mount, glusterd and clock.

use std::io;
use std::ops::Range;
use std::time::Duration;

use crate::backends::gluster::glusterd::{Description, ListedBrick, Shape};
use crate::backends::sources::volume::{Client, Clock, Glusterd};
use crate::mirror::{Body, Content, Dirent, Inode, Kind, LogSettings, Node};
use rustix::io::Errno;
use uuid::Uuid;

use super::bricks::Brick;
use super::tree::File;
use super::world::{State, World};

impl World {
    /// A call through the mount. Like the real client, it turns ESTALE into "not found", so it
    /// sometimes denies what is there.
    fn ask_mount<T>(&self, ask: impl FnOnce(&State) -> Option<T>) -> io::Result<Option<T>> {
        match self.enter_below_source() {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::STALE) => Ok(None),
            state => Ok(ask(&*state?)),
        }
    }

    fn mounted_inode(&self, file: File, version: Option<u128>) -> Inode {
        let File { kind, attributes, data, .. } = file;
        let body = match kind {
            Kind::Directory => Body::Directory,
            Kind::Symlink => Body::Symlink(data),
            Kind::Special => Body::Special(data[0].into()),
            Kind::File => {
                let size = data.len() as u64;
                let content = Box::new(MountedFile { data });
                Body::File { size, version, content }
            }
        };
        Inode::new(attributes, body)
    }
}

impl State {
    /// The mount does not find a file whose set is down, nor a directory that has lost its handle.
    fn mounted_file(&self, id: u128) -> Option<File> {
        let is_down = self.down_set.is_some_and(|set| self.volume.homes.get(&id) == Some(&set));
        self.volume.view(0).file(id).filter(|_| !is_down && !self.volume.lost_handles.contains(&id))
    }

    fn mounted_name(&self, dirent: &Dirent) -> Option<File> {
        let name = (dirent.parent.as_u128(), dirent.name.clone());
        let id = self.volume.view(0).named(&name).filter(|_| self.unanswered != Some(name.clone()));
        self.mounted_file(name.0).and(self.mounted_file(id?))
    }
}

impl Client for World {
    fn lookup(&self, dirent: &Dirent) -> io::Result<Option<Node>> {
        let file = self.ask_mount(|state| state.mounted_name(dirent))?;
        Ok(file.map(|file| Node { gfid: Uuid::from_u128(file.gfid), kind: file.kind }))
    }

    fn open(&self, node: Node, version: Option<u128>) -> io::Result<Option<Inode>> {
        let file = self.ask_mount(|state| state.mounted_file(node.gfid.as_u128()))?;
        Ok(file.map(|file| self.mounted_inode(file, version)))
    }

    fn open_named(
        &self,
        dirent: &Dirent,
        node: Node,
        version: Option<u128>,
    ) -> io::Result<Option<Inode>> {
        let file = self.ask_mount(|state| state.mounted_name(dirent))?;
        let file = file.filter(|file| file.gfid == node.gfid.as_u128());
        Ok(file.map(|file| self.mounted_inode(file, version)))
    }

    fn brick_ids(&self) -> io::Result<Vec<String>> {
        Ok(self.state().volume.bricks.iter().map(Brick::id).collect())
    }

    fn reaches(&self, brick_id: &str) -> io::Result<Option<bool>> {
        let state = self.state();
        let brick = state.volume.bricks.iter().find(|it| it.id() == brick_id);
        Ok(brick.map(|it| !it.is_down && state.down_set != Some(it.set)))
    }

    /// Only a dispersed volume asks, and saying yes costs it no more than a look at the bricks.
    fn take_failure(&self) -> bool {
        true
    }
}

struct MountedFile {
    data: Vec<u8>,
}

impl Content for MountedFile {
    fn next_data(&self, from: u64) -> io::Result<Option<Range<u64>>> {
        Ok(Some(from..u64::MAX))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.data.get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn confirm(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Glusterd for World {
    fn describe(&mut self) -> io::Result<Description> {
        let volume = &self.state().volume;
        let listed = |it: &Brick| ListedBrick {
            host: it.id(),
            path: "/".into(),
            id: it.id(),
            is_here: false,
        };
        Ok(Description {
            shape: Shape {
                id: Uuid::max(),
                bricks: volume.bricks.iter().map(listed).collect(),
                set_size: volume.replicas,
                has_arbiter: false,
                is_dispersed: false,
                write_quorum: volume.replicas.div_ceil(2),
            },
            revision: volume.revision,
            // The clock ticks at every brick's rollover, so that one brick's are far apart.
            log: LogSettings::rolling_every(1000),
            is_sharded: true,
            has_client_times: true,
            has_bitrot: true,
            obstacle: None,
        })
    }
}

impl Clock for World {
    fn now_ms(&self) -> i64 {
        self.state().volume.clock as i64 * 1000
    }

    /// There is nothing to wait for: the model changes a directory on all sets at once.
    fn sleep(&self, _: Duration) {}
}

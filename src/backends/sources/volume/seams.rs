//! What a volume needs besides its bricks: a mount, glusterd and a clock. The simulation fakes each.

use std::io;
use std::time::Duration;

use uuid::Uuid;

use crate::backends::gluster::glusterd::Description;
use crate::mirror::{Attributes, Dirent, Inode, Kind, Node};

/// The volume as a GlusterFS client sees it. `None` never proves that something is gone: a client
/// says the same of whatever lies on a brick that is down.
pub(crate) trait Client: Send + Sync {
    /// Fails if the mount has just hung, so that the worker pauses and does not blame an item.
    fn probe(&self) -> io::Result<()> {
        Ok(())
    }

    fn lookup(&self, dirent: &Dirent) -> io::Result<Option<Node>>;

    /// Opens an inode by its GFID. A client cannot tell a file's `version`, so it is given one.
    fn open(&self, node: Node, version: Option<u128>) -> io::Result<Option<Inode>>;

    /// Like `open`, by way of a name. `None` also if that is another inode's.
    fn open_named(
        &self,
        dirent: &Dirent,
        node: Node,
        version: Option<u128>,
    ) -> io::Result<Option<Inode>>;

    /// The IDs of the bricks that it knows of.
    fn brick_ids(&self) -> io::Result<Vec<String>>;

    /// Whether it is connected to the brick with this ID, if it knows of one.
    fn reaches(&self, brick_id: &str) -> io::Result<Option<bool>>;

    /// Whether a lookup or an open has failed since this was last called.
    fn take_failure(&self) -> bool;

    fn directory_attributes(&self, gfid: Uuid) -> io::Result<Option<Attributes>> {
        let inode = self.open(Node { gfid, kind: Kind::Directory }, None)?;
        Ok(inode.map(|inode| inode.attributes))
    }
}

pub(crate) trait Glusterd: Send {
    /// The volume's bricks and options as they are now.
    fn describe(&mut self) -> io::Result<Description>;
}

/// This host's clock.
pub(crate) trait Clock: Send + Sync {
    /// Milliseconds since 1970.
    fn now_ms(&self) -> i64;

    fn sleep(&self, duration: Duration);
}

pub(super) struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> i64 {
        jiff::Timestamp::now().as_millisecond()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}

//! A GlusterFS mount that nobody else sees, and that ends with this process however that ends.
//!
//! The client runs in a mount namespace of its own, and is reached through `/proc`.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use rustix::fs::{AtFlags, OFlags, StatxFlags, statx};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use rustix::thread::UnshareFlags;
use uuid::Uuid;

use super::dead_man::DeadMan;
use super::mount_process::{CALL, MountProcess, PING};
use crate::calls::TICK;
use crate::disk::{Handle, if_there};

/// It stays empty outside the client's namespace.
const MOUNT_POINT: &str = "/run/bricklog";

const START_TIMEOUT: Duration = Duration::from_secs(30);
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// How long a hang is reported before the mount may be replaced. Every probe must see it meanwhile.
const HANG_REPORTED_FOR: Duration = Duration::from_secs(5);

/// These switch every cache off. With any of them left out, a reply could be older than the last
/// change by another client.
const READER_OPTIONS: [&str; 14] = [
    "--attribute-timeout=0",
    "--entry-timeout=0",
    "--negative-timeout=0",
    "--fopen-keep-cache=off",
    "--direct-io-mode=enable",
    "--use-readdirp=no",
    "--xlator-option=*-md-cache.md-cache-timeout=0",
    "--xlator-option=*-md-cache.pass-through=on",
    "--xlator-option=*-quick-read.max-file-size=0",
    "--xlator-option=*-open-behind.pass-through=on",
    "--xlator-option=*-io-cache.pass-through=on",
    "--xlator-option=*-read-ahead.pass-through=on",
    "--xlator-option=*-readdir-ahead.pass-through=on",
    "--xlator-option=*-nl-cache.pass-through=on",
];

/// A negative PID marks a client as one of GlusterFS's own, which `features.read-only` lets write.
/// A brick also makes no deletion wait for such a client's lock. It would never resume that deletion
/// if the client died. -4 in particular is exempt from `server.root-squash`, and does not get the
/// lowest priority. With gsyncd's -1, files would not be sharded.
const INTERNAL_CLIENT_PID: &str = "--client-pid=-4";

/// Nobody else writes to a secondary, so names and metadata may be cached for a second. Content may
/// not: a comparison must see what the bricks hold.
const WRITER_OPTIONS: [&str; 6] = [
    "--xlator-option=*-md-cache.md-cache-timeout=1",
    "--fopen-keep-cache=off",
    "--use-readdirp=no",
    "--xlator-option=*-quick-read.max-file-size=0",
    "--xlator-option=*-io-cache.pass-through=on",
    "--xlator-option=*-nl-cache.pass-through=on",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::backends) enum Access {
    Read,
    Write,
}

#[derive(Debug)]
pub(in crate::backends) struct Mount {
    volume: String,
    top: OnceLock<Handle>,
    process: Arc<MountProcess>,
    /// Dropping this ends the mount's threads. One of them has started the client, and the kernel
    /// kills the client when that thread ends.
    _alive: Sender<()>,
    dropped: Receiver<()>,
}

pub(in crate::backends) fn gfid_of(handle: &Handle) -> io::Result<Uuid> {
    let gfid = handle.xattr(b"glusterfs.gfid")?.and_then(|bytes| Uuid::from_slice(&bytes).ok());
    gfid.ok_or_else(|| io::Error::other("the mount does not tell its GFID"))
}

fn log_file(volume: &str) -> String {
    format!("/var/log/glusterfs/bricklog-{volume}.log")
}

/// Gives the client a mount namespace of its own, and has the kernel kill it when its parent ends.
#[allow(unsafe_code)]
fn isolate(command: &mut Command) {
    let parent = getpid();
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(parent) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        // SAFETY: only sharing the descriptor table could be unsound, and that is not asked for.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        Ok(mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
    };
    // SAFETY: between fork and exec, `prepare` only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}

fn repeat(interval: Duration, dropped: &Receiver<()>, mut action: impl FnMut()) {
    while dropped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
        action();
    }
}

/// GlusterFS 11.0 and 11.1 take what follows the last colon for a port, even in an IPv6 address.
/// Earlier ones know no port here.
fn server_option(server: &str) -> String {
    let needs_port = server.contains(':')
        && Command::new("glusterfs").arg("--version").output().is_ok_and(|it| {
            it.stdout.starts_with(b"glusterfs 11.0\n") || it.stdout.starts_with(b"glusterfs 11.1\n")
        });
    format!("--volfile-server={server}{}", if needs_port { ":24007" } else { "" })
}

fn has_only_ipv6(host: &str) -> bool {
    let addresses = std::net::ToSocketAddrs::to_socket_addrs(&(host, 0));
    addresses.is_ok_and(|mut all| all.all(|it| it.is_ipv6()))
}

impl Mount {
    /// Starts the client, and does not wait for it. It asks `servers` in turn for the volume.
    pub fn start(servers: &[String], volume: &str, access: Access) -> io::Result<Self> {
        let mut command = Command::new("glusterfs");
        command.args([
            "--no-daemon",
            "--acl",
            "--aux-gfid-mount",
            "--log-level=WARNING",
            INTERNAL_CLIENT_PID,
        ]);
        // Without `--capability` and `--selinux`, the mount hides and refuses those xattrs. With them,
        // md-cache would remember that no file has a label, unless the option before them forbids it.
        command.args(["--xlator-option=*-md-cache.cache-selinux=off", "--capability", "--selinux"]);
        // After a remove-brick, a name can lie on a brick that it does not hash to, with no link to it.
        // A lookup must then ask every brick, or it would miss the name.
        command.arg("--xlator-option=*-dht.lookup-optimize=off");
        command.arg("--xlator-option=*-dht.lookup-unhashed=on");
        command.args(servers.iter().map(|server| server_option(server)));
        // GlusterFS 11 looks only for an IPv4 address, unless it is told otherwise.
        if servers.iter().all(|server| has_only_ipv6(server)) {
            command.arg("--xlator-option=transport.address-family=inet6");
        }
        command
            .args([format!("--volfile-id={volume}"), format!("--log-file={}", log_file(volume))]);
        match access {
            Access::Read => command.arg("--read-only").args(READER_OPTIONS),
            Access::Write => command.args(WRITER_OPTIONS),
        };
        // Ctrl-C goes to the whole process group, and would end the mount before the last commit.
        command.arg(MOUNT_POINT).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        isolate(&mut command);
        let ((started, process), (alive, dropped)) = (bounded(1), bounded(0));
        let (name, until_dropped) = (volume.to_owned(), dropped.clone());
        std::thread::Builder::new().spawn(move || {
            let child = std::fs::create_dir_all(MOUNT_POINT).and_then(|()| command.spawn());
            let process = child.map(|child| Arc::new(MountProcess::new(&name, child)));
            let watched = process.as_ref().ok().cloned();
            started.send(process).ok();
            if let Some(process) = watched {
                let start = || DeadMan::start(process.child().id()).ok();
                let mut dead_man = (access == Access::Write).then(start).flatten();
                repeat(TICK, &until_dropped, || {
                    process.kill_if_hung();
                    // The ID of a process that has ended may come to be another's.
                    dead_man.take_if(|_| !matches!(process.child().try_wait(), Ok(None)));
                    dead_man.iter().for_each(DeadMan::reassure);
                });
            }
        })?;
        let process = process.recv().map_err(io::Error::other)?.map_err(|error| {
            io::Error::other(format!("{volume} cannot be mounted: running `glusterfs`: {error}"))
        })?;
        Ok(Mount { volume: volume.into(), top: OnceLock::new(), process, _alive: alive, dropped })
    }

    /// Runs `call`, which uses the mount. If it hangs, the client is killed so that it fails.
    pub fn call<T>(&self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.process.within(&CALL, call)
    }

    /// Fails, with the cause, if the client has just been killed because it hung.
    pub fn require_no_recent_hang(&self) -> io::Result<()> {
        let recent = self.process.hang().filter(|(at, _)| at.elapsed() < HANG_REPORTED_FOR);
        recent.map_or(Ok(()), |(_, hang)| Err(hang))
    }

    /// Keeps asking about `.meta`, which the client makes up itself. So a client that is frozen or
    /// deadlocked is noticed long before a call that may only be waiting for a slow brick.
    fn start_pinging(&self, top: &Handle) -> io::Result<()> {
        let Ok(meta) = self.call(|| Ok(Handle::open(top, b".meta", OFlags::PATH)?)) else {
            // The deadline of each call still holds.
            return Ok(());
        };
        let (process, dropped) = (self.process.clone(), self.dropped.clone());
        let uncached = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
        let ping = move || {
            // An error is a reply too.
            let ask = || match statx(&meta, c"", uncached, StatxFlags::MTIME) {
                // An old kernel asks only when its cache has run out, which takes a second.
                Err(rustix::io::Errno::NOSYS) => meta.stat().map(drop),
                reply => Ok(reply.map(drop)?),
            };
            process.within(&PING, ask).ok();
        };
        std::thread::Builder::new().spawn(move || repeat(PING_INTERVAL, &dropped, ping)).map(drop)
    }

    pub fn is_running(&self) -> bool {
        matches!(self.process.child().try_wait(), Ok(None))
    }

    /// The volume's top, once the client has connected.
    pub fn top(&self) -> io::Result<&Handle> {
        let began = Instant::now();
        loop {
            if let Some(top) = self.top.get() {
                return Ok(top);
            }
            let path = format!("/proc/{}/root{MOUNT_POINT}", self.process.child().id());
            let top =
                self.call(|| Ok(Some(Handle::top(path.as_ref())?).filter(Handle::is_on_fuse)));
            if let Ok(Some(top)) = top {
                if let (Ok(()), Some(top)) = (self.top.set(top), self.top.get()) {
                    self.start_pinging(top)?;
                }
                continue;
            }
            self.require_no_recent_hang()?;
            if !self.is_running() || began.elapsed() > START_TIMEOUT {
                self.process.child().kill().ok();
                return Err(io::Error::other(format!(
                    "{} cannot be mounted: is it started, and is glusterd running? See {}",
                    self.volume,
                    log_file(&self.volume)
                )));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// A file under `.meta/graphs/active`, where the client describes its translators.
    pub fn graph_file(&self, name: &str) -> io::Result<Option<String>> {
        let path = format!(".meta/graphs/active/{name}");
        self.call(|| {
            let file = if_there(Handle::open(self.top()?, path.as_bytes(), OFlags::RDONLY))?;
            let (Some(file), mut text) = (file, Vec::new()) else { return Ok(None) };
            std::fs::File::from(file.fd).read_to_end(&mut text)?;
            Ok(Some(String::from_utf8_lossy(&text).into_owned()))
        })
    }

    /// The IDs of the bricks that the client knows of.
    pub fn brick_ids(&self) -> io::Result<Vec<String>> {
        let list = || Handle::open(self.top()?, b".meta/graphs/active/.", OFlags::PATH)?.names();
        let names = self.call(list)?;
        let prefix = format!("{}-client-", self.volume);
        let names = names.into_iter().filter_map(|name| String::from_utf8(name).ok());
        Ok(names.filter(|name| name.starts_with(&prefix)).collect())
    }

    /// Whether the client is connected to the brick with this ID, if it knows of one.
    pub fn reaches(&self, brick: &str) -> io::Result<Option<bool>> {
        let text = self.graph_file(&format!("{brick}/private"))?;
        Ok(text.map(|text| text.lines().any(|line| line == "connected = 1")))
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let mut child = self.process.child();
        child.kill().and_then(|()| child.wait()).ok();
    }
}

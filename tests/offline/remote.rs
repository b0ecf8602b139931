//! Destinations, here and through the real `bricklog serve`. A script stands in for ssh.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use bricklog::backends::{Allowed, Directory, RemoteDestination, Ssh, Target, serve};
use bricklog::mirror::{Body, Destination, Inode, NewInode, Owner};
use tempfile::TempDir;
use uuid::Uuid;

use crate::conformance::{self, Sparse, at, attributes, make};
use crate::support::{command, for_seeds};

const OWNER: Owner = Owner { volume: Uuid::max(), state: Uuid::max() };
const GREETING: &[u8] = b"bricklog protocol 1\n";

/// A host whose key has the forced command `serve --root`, and that keeps what it was sent.
struct Far(TempDir);

impl Far {
    fn new() -> Self {
        let far = Far(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir(far.path("root")).unwrap();
        let (folder, bricklog) = (far.0.path().display(), env!("CARGO_BIN_EXE_bricklog"));
        let script = format!(
            "#!/bin/bash\ncd '{folder}'; printf '%s\\n' \"$@\" >arguments; echo Welcome\n\
             exec '{bricklog}' serve --root root < <(exec tee sent 2>&-)\n"
        );
        // Written by another process, lest a test that forks meanwhile keep it busy.
        let mut write = std::process::Command::new("sh");
        write
            .args(["-c", "printf %s \"$0\" >\"$1\"", &script])
            .arg(far.path("ssh"))
            .status()
            .unwrap();
        fs::set_permissions(far.path("ssh"), fs::Permissions::from_mode(0o755)).unwrap();
        far
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn open(&self, name: &str) -> io::Result<RemoteDestination> {
        let mut ssh = Ssh::default();
        (ssh.program, ssh.remote_command) = (self.path("ssh"), "/opt/it's/brick log".into());
        ssh.options = vec!["Compression=no".into(), "-i my key".into()];
        RemoteDestination::directory(&ssh, &"me@[::1]:2222".parse().unwrap(), &self.path(name))
    }

    fn sent_bytes(&self) -> u64 {
        self.path("sent").metadata().unwrap().len()
    }
}

#[test]
fn a_directory_conforms() {
    let far = Far::new();
    conformance::check(|| Box::new(Directory::new(far.path("root/new"))));
}

#[test]
fn a_served_directory_conforms_and_no_shell_sees_its_path() {
    let far = Far::new();
    conformance::check(|| Box::new(far.open("root/secret/$(name)").unwrap()));
    assert_eq!(
        fs::read_to_string(far.path("arguments")).unwrap().replace('\n', "|"),
        "-p|2222|-l|me|-o|Compression=no|-i|my key|-T|-o|BatchMode=yes|-o|ConnectTimeout=10|--|::1|\
         '/opt/it'\\''s/brick log' serve|"
    );
}

#[test]
fn a_root_cannot_be_left() {
    let far = Far::new();
    fs::create_dir(far.path("rootless")).unwrap();
    symlink(far.path("rootless"), far.path("root/link")).unwrap();
    for path in ["rootless", "root/../rootless", "root/link", "root/link/below"] {
        assert!(far.open(path).and_then(|to| to.claim(OWNER)).is_err(), "{path}");
    }
    assert_eq!(fs::read_dir(far.path("rootless")).unwrap().count(), 0);
}

#[test]
fn a_small_change_to_a_large_file_sends_little_more_than_its_block() {
    let (far, size) = (Far::new(), 8_000_000);
    let (to, mut content) =
        (far.open("root").unwrap(), Sparse::random(size, &[(0, size as usize)]));
    to.claim(OWNER).unwrap();
    let old = (at(b"old"), make(&to, b"old", 0o100644, &content.body()).unwrap());
    let before = far.sent_bytes();
    content.extents[0].1[5_000_000] ^= 1;
    let from = Inode::new(attributes(0o100644), content.body());
    let mut new = NewInode::bare(Uuid::nil(), 0, &from.body);
    new.basis = Some(&old);
    to.make(&at(b"new"), new).unwrap();
    to.rewrite(&old.0, old.1, &from, std::slice::from_ref(&(0..size))).unwrap();
    assert!(far.sent_bytes() - before < 150_000);
    for name in ["root/old", "root/new"] {
        assert!(fs::read(far.path(name)).unwrap() == content.extents[0].1);
    }
}

fn serve_frames(root: &Path, frames: &[u8]) -> io::Result<()> {
    let mut input = zstd::Encoder::new(GREETING.to_vec(), 1)?;
    input.write_all(frames)?;
    serve(&input.finish()?[..], io::sink(), &Allowed::Directory(root.into()))
}

#[test]
fn a_damaged_conversation_harms_nothing_outside_the_root() {
    let far = Far::new();
    let to = far.open("root").unwrap();
    to.claim(OWNER).unwrap();
    make(&to, b"up", 0o120777, &Body::Symlink(b"..".into())).unwrap();
    make(&to, b"uq", 0o40755, &Body::Directory).unwrap();
    make(&to, b"uq/file", 0o100644, &Sparse::random(70_000, &[(69_000, 9)]).body()).unwrap();
    to.rename(&at(b"uq/file"), &at(b"uq/sent")).unwrap();
    drop(to);
    let sent = fs::read(far.path("sent")).unwrap();
    let mut frames = Vec::new();
    // The recording may lack the stream's last bytes.
    zstd::stream::copy_decode(&sent[GREETING.len()..], &mut frames).ok();
    assert!(frames.windows(7).any(|bytes| bytes == b"uq/sent"));
    let outside = || fs::read_dir(far.0.path()).unwrap().count();
    let before = outside();
    for_seeds(300, |rng| {
        let mut frames = frames.clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..frames.len());
            frames[at] ^= 1 << rng.u8(..8);
        }
        serve_frames(&far.path("root"), &frames).ok();
        assert_eq!((outside(), far.sent_bytes()), (before, sent.len() as u64));
    });
    let error = serve_frames(&far.path("root"), &(2u32 << 20).to_le_bytes()).unwrap_err();
    assert!(error.to_string().contains("too long"));
}

#[test]
fn destinations_are_read_as_they_are_written() {
    for text in [
        "/a/b://c",
        "gluster://host/volume",
        "gluster://[::1]/volume",
        "ssh://me@host:22/a b/%20?#",
        "gluster+ssh://[fe80::1]:2/volume",
    ] {
        assert_eq!(Target::parse(text.as_ref()).unwrap().to_os_string(), text);
    }
    for (text, why) in [
        ("ssh://-oProxyCommand=x/a", "name of a host"),
        ("ssh://$(x)@host/a", "name of a user"),
        ("ssh://me:secret@host/a", "cannot hold a password"),
        ("ssh://host:99999/a", "no port"),
        ("ssh://host", "expected ssh://"),
        ("gluster://host/a/b", "name of a volume"),
        ("gluster:///volume", "name of a host"),
        ("rsync://host/a", "expected a directory"),
    ] {
        let error = Target::parse(text.as_ref()).unwrap_err().to_string();
        assert!(error.contains(why) && !error.contains("secret"), "{text}: {error}");
    }
}

#[test]
fn another_tools_address_becomes_no_local_folder() {
    let far = Far::new();
    fs::create_dir(far.path("old::mirror")).unwrap();
    for (to, advice) in [
        ("backup::copy", Some("gluster+ssh://backup/copy")),
        ("geo@[fd00::1]::copy", Some("gluster+ssh://geo@[fd00::1]/copy")),
        ("root@backup:/srv/data", Some("ssh://root@backup/srv/data")),
        ("backup:data", Some("ssh://backup/PATH")),
        ("10.0.0.11:22/srv", Some("ssh://10.0.0.11/PATH")),
        ("s3:bucket/data", Some("s3://bucket/data")),
        ("ssh:/backup/data", Some("ssh://backup/data")),
        ("./backup::copy", None),
        ("mirrors/a:b", None),
        ("2026-12-25T10:30", None),
        ("old::mirror", None),
    ] {
        fs::write(far.path("sync.toml"), format!("to = '{to}'")).unwrap();
        let config = far.path("sync.toml");
        for given in [["--to", to], ["--config", config.to_str().unwrap()]] {
            let mut sync = command(&["sync", "--brick", "no-brick", "--state", "state"]);
            let output = sync.args(given).current_dir(far.0.path()).output().unwrap();
            let said = String::from_utf8(output.stderr).unwrap();
            // A local folder gets as far as the brick.
            assert!(said.contains(advice.unwrap_or("no-brick: No such")), "{to}: {said}");
            assert_eq!(output.status.code(), Some(2));
        }
    }
}

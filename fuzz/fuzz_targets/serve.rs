//! Any conversation with `serve --root`: it ends, and nothing beside the root is touched.
#![no_main]

use std::fs;
use std::io::{Write, sink};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};

use bricklog::backends::{Allowed, serve};
use bricklog_fuzz as _;

const GREETING: &[u8] = b"bricklog protocol 1\n";

fn frame(stream: &mut impl Write, parts: &[&[u8]]) {
    let message = parts.concat();
    stream.write_all(&(message.len() as u32).to_le_bytes()).unwrap();
    stream.write_all(&message).unwrap();
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let (root, beside) = (folder.path().join("root"), folder.path().join("a"));
    fs::create_dir(&root).unwrap();
    fs::write(&beside, "precious").unwrap();
    symlink("..", root.join("u")).unwrap();
    symlink("../a", root.join("a")).unwrap();
    let changed_at = || {
        [folder.path(), &beside]
            .map(|it| it.metadata().map(|it| (it.ctime(), it.ctime_nsec())).ok())
    };
    let (before, allowed) = (changed_at(), Allowed::Directory(root.clone()));
    serve(&[GREETING, data].concat()[..], sink(), &allowed).ok();

    // Framed and compressed for it, after the calls that open and claim the root, the input
    // reaches the calls themselves. The first byte of each is its length.
    let mut stream = zstd::Encoder::new(GREETING.to_vec(), 1).unwrap();
    let path = root.as_os_str().as_bytes();
    frame(&mut stream, &[&[0, 0, 0, path.len() as u8], path]);
    frame(&mut stream, &[&[1, 3, 1], &[16; 17], &[16; 17]]);
    let mut rest = data;
    while let Some((&length, after)) = rest.split_first() {
        let message;
        (message, rest) = after.split_at(after.len().min(length.into()));
        frame(&mut stream, &[message]);
    }
    serve(&stream.finish().unwrap()[..], sink(), &allowed).ok();
    assert!(root.join(".bricklog").exists() || !data.is_empty(), "the root was not claimed");
    assert_eq!(changed_at(), before);
});

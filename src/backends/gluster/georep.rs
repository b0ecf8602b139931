//! What stock geo-replication leaves on a volume's hosts: its marks, and its processes.

use std::{fs, io};

use rustix::fs::XattrFlags;
use uuid::Uuid;

use crate::disk::Handle;

/// gsyncd syncs a changelog's names before its content, and records its progress with each.
const MARKS: [&str; 2] = ["entry_stime", "stime"];

fn xattr_name(primary: Uuid, secondary: Uuid, mark: &str) -> String {
    format!("trusted.glusterfs.{primary}.{secondary}.{mark}")
}

/// gsyncd has synced what the brick at `top` logged up to this time.
pub(in crate::backends) fn mark(
    top: &Handle,
    primary: Uuid,
    secondary: Uuid,
) -> io::Result<Option<u64>> {
    let value = top.xattr(xattr_name(primary, secondary, "stime").as_bytes())?;
    let seconds = value.and_then(|bytes| bytes.first_chunk().copied()).map(u32::from_be_bytes);
    Ok(seconds.filter(|&seconds| seconds > 0).map(u64::from))
}

pub(in crate::backends) fn set_mark(
    top: &Handle,
    primary: Uuid,
    secondary: Uuid,
    time: u64,
) -> io::Result<()> {
    let seconds = u32::try_from(time).map_err(io::Error::other)?;
    let value = [seconds.to_be_bytes(), [0; 4]].concat();
    for mark in MARKS {
        rustix::fs::fsetxattr(
            top,
            xattr_name(primary, secondary, mark),
            &value,
            XattrFlags::empty(),
        )?;
    }
    Ok(())
}

/// Whether this host runs a gsyncd monitor or worker for these two volumes, paused or not. An
/// empty `secondary` stands for any.
pub(in crate::backends) fn gsyncd_runs_here(primary: &str, secondary: &str) -> io::Result<bool> {
    let target = format!("::{secondary}");
    let is_gsyncd = |line: Vec<u8>| {
        let arguments: Vec<&[u8]> = line.split(|&byte| byte == 0).collect();
        arguments.iter().any(|it| it.ends_with(b"gsyncd.py"))
            && arguments.iter().any(|it| matches!(*it, b"monitor" | b"--monitor" | b"worker"))
            && arguments.iter().any(|it| it.strip_prefix(b":").unwrap_or(it) == primary.as_bytes())
            && (secondary.is_empty() || arguments.iter().any(|it| it.ends_with(target.as_bytes())))
    };
    let processes = fs::read_dir("/proc")?.flatten();
    Ok(processes.filter_map(|it| fs::read(it.path().join("cmdline")).ok()).any(is_gsyncd))
}

//! What the log of a geo-replication worker says has failed.

use memchr::memmem;
use uuid::Uuid;

use super::gfid::{TEXT_BYTES, decode};

/// What a line complains of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// An inode.
    Inode(Uuid),
    /// A name in a directory. A traceback gives no more than that.
    Name(Uuid, Vec<u8>),
}

/// Reads a log line by line.
#[derive(Debug, Default)]
pub struct Complaints {
    /// Whether the last message was less than a warning. A line with no level, as in a traceback,
    /// belongs to the message before it.
    is_routine: bool,
}

impl Complaints {
    /// What this line names, if it belongs to a warning or an error.
    pub fn subjects(&mut self, line: &[u8]) -> Vec<Subject> {
        if let Some(level) = level(line) {
            self.is_routine = !b"WEC".contains(&level);
        }
        if self.is_routine {
            return Vec::new();
        }
        let (mut inodes, mut names) = (Vec::new(), Vec::new());
        for at in memmem::find_iter(line, b"gfid") {
            let (before, after) = (&line[..at], &line[at + "gfid".len()..]);
            // Keys such as `pgfid` and `secondary_gfid` name other inodes than the one that failed.
            if before.last().is_some_and(|&it| it.is_ascii_alphanumeric() || it == b'_') {
                continue;
            }
            let separator = after.iter().take(5).take_while(|it| b"/=:'\" ".contains(it)).count();
            let Some((text, rest)) = after[separator..].split_first_chunk::<TEXT_BYTES>() else {
                continue;
            };
            match (decode(text), rest.strip_prefix(b"/").map(name)) {
                (Some(parent), Some(name)) if !name.is_empty() => {
                    names.push(Subject::Name(parent, name));
                }
                (gfid, _) => inodes.extend(gfid.map(Subject::Inode)),
            }
        }
        // A failed entry gives both its inode and its name, and the inode says it all.
        let mut subjects = if inodes.is_empty() { names } else { inodes };
        subjects.dedup();
        subjects
    }
}

/// The letter after the time: `[2026-12-25 08:06:58.123456] E [primary(worker …`.
fn level(line: &[u8]) -> Option<u8> {
    match line[memchr::memchr(b']', line)?..] {
        [_, b' ', level, b' ', b'[', ..] => Some(level),
        _ => None,
    }
}

/// A name ends with the quotes or the log field that it stands in.
fn name(text: &[u8]) -> Vec<u8> {
    text.trim_ascii_end().iter().copied().take_while(|byte| !b"'\"}".contains(byte)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_has_failed_is_picked_out() {
        let [a, b, c] = [0xa, 0xb, 0xc].map(Uuid::from_u128);
        let at = "[2026-12-25 08:06:58.123456]";
        let mut complaints = Complaints::default();
        for (line, subjects) in [
            (format!("  File \"x.py\": '.gfid/{a}'"), vec![Subject::Inode(a)]),
            (format!("{at} I [primary:1] done [{{gfid={a}}}]"), vec![]),
            (format!("more of it: .gfid/{a}"), vec![]),
            (format!("{at} E [util:1] Popen: gsyncd --local-node-id {a}"), vec![]),
            (format!("{at} W [x:1] [{{gfid={a}}}, {{pgfid={b}}}]"), vec![Subject::Inode(a)]),
            (
                format!(
                    "{at} E [x:1] {{'gfid': '{a}', 'entry': '.gfid/{b}/n', 'disk_gfid': '{c}'}}"
                ),
                vec![Subject::Inode(a)],
            ),
            (format!("OSError: '.gfid/{b}/a b'\r\n"), vec![Subject::Name(b, b"a b".into())]),
            (format!("{at} E [x:1] rsync: \"/tmp/m/.gfid/{c}\" failed"), vec![Subject::Inode(c)]),
        ] {
            assert_eq!(complaints.subjects(line.as_bytes()), subjects, "{line}");
        }
    }
}

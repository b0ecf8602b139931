//! Who may write to a mirror, and how fresh it is. The destination itself holds both.
//!
//! | file in `.bricklog` | what it says |
//! | --- | --- |
//! | `owner` | the volume, the state that may write, the epoch, and whether the mirror is promoted |
//! | `recovery` | the recovery point, and who has last recorded one |
//! | `promoted` | the time of a promotion once more, where no worker writes; `no` after a demotion |
//!
//! The calls cross the wire as they are, so add variants only at the end. They are `pub` because
//! [`Destination`](super::Destination) mentions them, but no other crate can name them.

use std::io;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::hash::Hash;
use super::{Answer, Body, Dirent, OWN_FOLDER, OWNER_FILE, Owner, Route, Source, Stamp};
use crate::format::{Escaped, ROOT_GFID};

pub(crate) const RECOVERY_FILE: &str = "recovery";
pub(crate) const PROMOTED_FILE: &str = "promoted";
/// None of the files is longer.
pub(crate) const MAX_FILE_BYTES: u64 = 4096;
const HEADING: &str = "bricklog mirror 1";
/// The first release takes this for a later format, and refuses the mirror.
const PROMOTED_HEADING: &str = "bricklog mirror 2";

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Changes nothing, and needs no claim.
    Look,
    /// For the worker that has claimed it. `advanced_at` and `seen_at` are set at the destination.
    Record(Recovery),
    /// Returns once no worker can write any more.
    Promote,
    Demote,
    ChangedAt(Route),
    Hash(Route, Stamp, Hash),
    /// Changes nothing, and needs no claim.
    Appraise,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Standing(Box<Standing>),
    /// A file's ctime, and whether every write would have moved that.
    ChangedAt(u64, bool),
    Hash([u8; 32]),
    Appraisal(Appraisal),
}

/// What a destination's file system can hold. `None` where it would take a change to find out.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Appraisal {
    pub free_bytes: u64,
    pub folds_case: bool,
    pub user_xattrs: Option<bool>,
    pub acls: Option<bool>,
    pub owners: Option<bool>,
}

/// What the file `owner` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Title {
    pub volume: Uuid,
    /// Nil after a demotion, when any worker of the volume may take over.
    pub state: Uuid,
    /// Rises with each change of this file.
    pub epoch: u64,
    pub promoted_at: Option<u64>,
}

/// What the file `recovery` says. Times are in seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// Every change from before this time is durable in the mirror.
    pub point: Option<u64>,
    /// When that last moved, and when the file was last written, by the destination's clock.
    pub advanced_at: u64,
    pub seen_at: u64,
    /// The volume's name, and the worker's host, for people.
    pub source: String,
    pub worker: String,
    /// Whether that worker had yet to stop in good order.
    pub is_running: bool,
    /// Whether clients may have written to the mirror since the point.
    pub is_disturbed: bool,
    /// Whether a worker has seen the volume's `features.read-only` on.
    pub is_guarded: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// `None` if it is no mirror.
    pub title: Option<Title>,
    pub recovery: Recovery,
    pub is_held: bool,
    /// For a volume: the hosts of its bricks, and its `features.read-only` where that is known.
    pub hosts: Vec<String>,
    pub is_read_only: Option<bool>,
}

fn field<T: FromStr>(text: &str, key: &str) -> Option<T> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

impl Title {
    pub(crate) fn parse(text: &str) -> io::Result<Option<Self>> {
        let promoted_at = field(text, "promoted");
        match (text.lines().next(), promoted_at) {
            (Some(HEADING), None) | (Some(PROMOTED_HEADING), Some(_)) => {
                let epoch = field(text, "epoch").unwrap_or(0);
                let title = |(volume, state)| Title { volume, state, epoch, promoted_at };
                Ok(field(text, "volume").zip(field(text, "state")).map(title))
            }
            (Some(other), _) if other.starts_with("bricklog mirror ") => {
                Err(io::Error::other("it was written by a later version of bricklog"))
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn text(self) -> String {
        let Title { volume, state, epoch, promoted_at } = self;
        let rest = format!("volume {volume}\nstate {state}\nepoch {epoch}\n");
        match promoted_at {
            Some(time) => format!("{PROMOTED_HEADING}\n{rest}promoted {time}\n"),
            None => format!("{HEADING}\n{rest}"),
        }
    }

    pub(crate) fn owner(self) -> Owner {
        Owner { volume: self.volume, state: self.state }
    }

    /// Fails if no worker may write.
    pub(crate) fn require_unpromoted(self) -> io::Result<()> {
        self.promoted_at.map_or(Ok(()), |time| {
            Err(io::Error::other(format!(
                "it was promoted at {}, and clients may be writing to it; no worker does until \
                 `bricklog demote`",
                crate::journal::Utc(time)
            )))
        })
    }
}

impl Recovery {
    /// What is damaged counts as unknown.
    pub(crate) fn parse(text: &str) -> Self {
        let text = if text.ends_with("\nend\n") { text } else { "" };
        Recovery {
            point: field(text, "point"),
            advanced_at: field(text, "advanced").unwrap_or(0),
            seen_at: field(text, "seen").unwrap_or(0),
            source: field(text, "source").unwrap_or_default(),
            worker: field(text, "worker").unwrap_or_default(),
            is_running: field(text, "running").unwrap_or(false),
            is_disturbed: field(text, "disturbed").unwrap_or(false),
            is_guarded: field(text, "guarded").unwrap_or(false),
        }
    }

    pub(crate) fn text(&self) -> String {
        let Recovery { advanced_at, seen_at, is_running, is_disturbed, is_guarded, .. } = self;
        let point = self.point.map_or("none".into(), |time| time.to_string());
        let line =
            |text: &String| String::from_iter(text.chars().filter(|it| !it.is_control()).take(256));
        format!(
            "point {point}\nadvanced {advanced_at}\nseen {seen_at}\nsource {}\nworker {}\n\
             running {is_running}\ndisturbed {is_disturbed}\nguarded {is_guarded}\nend\n",
            line(&self.source),
            line(&self.worker)
        )
    }

    /// What the file says once a worker has told `new`. A point that is not in the future stays true.
    pub(crate) fn followed_by(&self, new: Recovery, now: u64) -> Self {
        let has_advanced =
            new.point > self.point || (new.point.is_some() && self.point > Some(now + 60));
        Recovery {
            point: if has_advanced { new.point } else { self.point },
            advanced_at: if has_advanced { now } else { self.advanced_at },
            seen_at: now,
            is_disturbed: new.is_disturbed || (self.is_disturbed && !has_advanced),
            is_guarded: new.is_guarded || self.is_guarded,
            ..new
        }
    }
}

impl Standing {
    /// `read` gives the text of a file in `.bricklog`, which is empty if that is not there.
    pub(crate) fn read(read: impl Fn(&str) -> io::Result<String>) -> io::Result<Self> {
        let Some(title) = Title::parse(&read(OWNER_FILE)?)? else { return Ok(Standing::default()) };
        let recovery = Recovery::parse(&read(RECOVERY_FILE)?);
        Ok(Standing { title: Some(title), recovery, ..Standing::default() })
    }

    /// That of a volume which may itself have been a mirror.
    pub(crate) fn of_source(source: &dyn Source) -> io::Result<Self> {
        let top = Dirent::new(ROOT_GFID, OWN_FOLDER);
        let Answer::Present(folder) = source.lookup(&top, &|_| None)? else {
            return Ok(Standing::default());
        };
        let hints = |gfid| (gfid == folder.gfid).then(|| top.clone());
        Standing::read(|name| {
            let mut bytes = Vec::new();
            if folder.kind == super::Kind::Directory
                && let Answer::Present(node) =
                    source.lookup(&Dirent::new(folder.gfid, name), &hints)?
                && let Some(Body::File { size, content, .. }) =
                    source.open(node, &hints)?.map(|it| it.body)
            {
                bytes.resize(size.min(MAX_FILE_BYTES) as usize, 0);
                super::hash::read_fully(&*content, &mut bytes, 0)
                    .and_then(|_| content.confirm())?;
            }
            Ok(String::from_utf8_lossy(&bytes).into())
        })
    }

    pub(crate) fn promoted_at(&self) -> Option<u64> {
        self.title?.promoted_at
    }

    /// The last worker's host, for a message.
    pub(crate) fn worker(&self) -> Escaped<'_> {
        let host = &self.recovery.worker;
        Escaped(if host.is_empty() { b"an unknown host" } else { host.as_bytes() })
    }
}

impl Reply {
    pub(crate) fn standing(self) -> io::Result<Standing> {
        match self {
            Reply::Standing(standing) => Ok(*standing),
            _ => Err(io::Error::other("the destination's reply does not fit the call")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_stay_as_they_were_written() {
        let (volume, state) = (Uuid::max(), Uuid::nil());
        let title = Title { volume, state, epoch: 3, promoted_at: Some(9) };
        let text =
            format!("bricklog mirror 2\nvolume {volume}\nstate {state}\nepoch 3\npromoted 9\n");
        assert_eq!((title.text(), Title::parse(&text).unwrap()), (text.clone(), Some(title)));
        assert!(Title::parse(&text.replace("promoted", "other")).is_err());

        let text = "point 7\nadvanced 8\nseen 9\nsource data\nworker a\nrunning true\n\
                    disturbed true\nguarded true\nend\n";
        assert_eq!(Recovery::parse(text).text(), text);
        assert_eq!(Recovery::parse(&text[..6 + 1]), Recovery::default());
    }

    #[test]
    fn a_new_worker_leaves_the_point_and_the_doubt_until_it_has_a_later_one() {
        let old = Recovery {
            point: Some(100),
            advanced_at: 101,
            is_disturbed: true,
            ..Recovery::default()
        };
        let after = |point, now| {
            let it = old.followed_by(Recovery { point, ..Recovery::default() }, now);
            (it.point, it.advanced_at, it.is_disturbed)
        };
        assert_eq!([after(None, 200), after(Some(90), 200)], [(Some(100), 101, true); 2]);
        assert_eq!(after(Some(190), 200), (Some(190), 200, false));
        assert_eq!(after(Some(5), 10), (Some(5), 10, false));
    }
}

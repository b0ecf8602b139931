//! What a replay reads, and from where.

use std::path::PathBuf;
use std::time::Instant;

use super::batcher::{Draft, LINGER, drafts};
use super::cursor::BrickCursor;
use super::feed::{Feed, Mode};
use super::{Cursor, ReplayError, Stop};
use crate::atlas::{Narrator, Subtree, Window};
use crate::journal::{Event, Journal, JournalError, Live, Position, Tail, TimeRange};

/// A journal, and how [`Replay::play`](super::Replay::play) is to read it.
///
/// ```
/// use bricklog::engine::{Cursor, Playback, Replay, sink_fn};
/// use bricklog::format::Escaped;
/// use bricklog::journal::{Journal, TimeRange};
///
/// let journal = Journal::open(&["testdata/save/brick-1"], TimeRange::default())?;
/// let playback = Playback::of(journal).after(Cursor::default()).under("/docs").with_paths();
/// let print = sink_fn(|operation| {
///     println!("{}", Escaped(&operation.paths.unwrap().path));
///     Ok(())
/// });
/// assert_eq!(Replay::default().play(playback, &print)?.items, 4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Playback {
    journal: Journal,
    cursor: Option<Cursor>,
    follows: bool,
    is_closed_only: bool,
    shows_paths: bool,
    subtree: Option<Subtree>,
}

/// A batch that is yet to be parsed and, where there is a cursor, the one that stands after it.
pub(super) type Drafted = Result<(Draft, Option<Cursor>), JournalError>;

/// A playback that is ready to be read.
pub(super) struct Opened {
    pub drafts: Box<dyn Iterator<Item = Drafted> + Send>,
    pub cursor: Option<Cursor>,
    pub narrator: Option<Narrator>,
    pub shows_paths: bool,
}

impl Playback {
    /// Reads `journal` once, from the start of its range to the end of its open changelogs.
    pub fn of(journal: Journal) -> Self {
        let (follows, is_closed_only, shows_paths) = Default::default();
        Playback { journal, cursor: None, follows, is_closed_only, shows_paths, subtree: None }
    }

    /// Starts where `cursor` stands, and gives the sink a new one with each
    /// [commit](super::Sink::commit_at). Begin with `Cursor::default()`. The start of the
    /// journal's range counts only for that.
    pub fn after(self, cursor: Cursor) -> Self {
        Playback { cursor: Some(cursor), ..self }
    }

    /// Goes on with the live logs, through rollovers and restarts, until a stop is requested or
    /// the journal's range ends.
    pub fn following(self) -> Self {
        Playback { follows: true, ..self }
    }

    /// Leaves each changelog until its brick has closed it. A sink that reads the files needs this:
    /// a brick logs only an inode's first write, and first change of metadata, in each changelog.
    pub fn closed_only(self) -> Self {
        Playback { is_closed_only: true, ..self }
    }

    /// Gives each item its paths. The whole history is read once beforehand for that, and names
    /// that are older are looked up on the bricks, where those are at hand.
    pub fn with_paths(self) -> Self {
        Playback { shows_paths: true, ..self }
    }

    /// Leaves out what is not at or below `path`, which starts at the volume's top. A rename is
    /// kept if either of its paths is in that subtree or above it.
    pub fn under(self, path: impl AsRef<[u8]>) -> Self {
        Playback { subtree: Some(Subtree::new(path.as_ref())), ..self }
    }

    pub(super) fn open(self, batch_bytes: usize, stop: Stop) -> Result<Opened, ReplayError> {
        let Playback { mut journal, follows, is_closed_only, shows_paths, .. } = self;
        let needs_paths = shows_paths || self.subtree.is_some();
        let whole = needs_paths.then(|| journal.whole()).transpose()?;
        let start = self.cursor.clone().or_else(|| is_closed_only.then(Cursor::default));
        let bricks = start.iter().map(|start| start.of_histories(journal.histories())).next();
        let bricks = bricks.transpose()?.unwrap_or_default();
        let positions: Vec<Position> = bricks.iter().map(|it| it.1.at.position.clone()).collect();
        if let Some(start) = &start {
            let since = journal.range().since.filter(|_| start.is_at_start());
            journal = journal.resumed(TimeRange { since, ..journal.range() }, &positions)?;
        }
        let narrator = whole.map(|whole| {
            let mut window = Window::new(&journal, &whole);
            window.bytes_before = bricks.iter().map(|(_, brick)| brick.at.bytes).collect();
            Narrator::of_window(whole, window, |events| events)
        });
        let narrator = narrator.transpose()?.map(|it| it.for_net_change().under(self.subtree));
        let drafts: Box<dyn Iterator<Item = Drafted> + Send> = match start {
            Some(_) => {
                let mode = if is_closed_only { Mode::OnceClosed } else { Mode::OnceEarly };
                let feed = resume(journal, &bricks, &positions, mode, follows)?;
                let keys = bricks.into_iter().map(|(key, _)| key).collect();
                Box::new(FeedDrafts {
                    feed,
                    keys,
                    batch_bytes,
                    stop,
                    failure: None,
                    has_ended: false,
                })
            }
            None if follows => Box::new(without_cursor(journal.follow()?, batch_bytes, stop)),
            None => Box::new(without_cursor(journal.events(), batch_bytes, stop)),
        };
        Ok(Opened { drafts, cursor: self.cursor, narrator, shows_paths })
    }
}

pub(super) fn without_cursor(
    events: impl Iterator<Item = Result<Event, JournalError>> + Send,
    batch_bytes: usize,
    stop: Stop,
) -> impl Iterator<Item = Drafted> + Send {
    let events = events.take_while(move |_| !stop.is_requested());
    drafts(events, batch_bytes).map(|draft| Ok((draft?, None)))
}

fn resume(
    journal: Journal,
    bricks: &[(PathBuf, BrickCursor)],
    positions: &[Position],
    mode: Mode,
    follows: bool,
) -> Result<Feed, JournalError> {
    let names: Vec<PathBuf> = journal.histories().iter().map(|it| it.brick().into()).collect();
    let findings = journal.findings_without_brick().to_vec();
    let live = |tail: Tail| -> Box<dyn Live> {
        Box::new(if mode == Mode::OnceClosed { tail.reread_after_rollover() } else { tail })
    };
    let logs = match follows {
        true => journal.tails(positions)?.into_iter().map(live).collect(),
        false => journal.recorded_logs(positions),
    };
    let cursors = names.into_iter().zip(bricks).map(|(name, (_, cursor))| (name, cursor.clone()));
    Ok(Feed::resuming(mode, cursors.zip(logs), findings))
}

/// The batches of a feed. An idle one yields empty drafts, and what was read before an error comes
/// before it.
struct FeedDrafts {
    feed: Feed,
    /// What the cursor calls each of the feed's bricks.
    keys: Vec<PathBuf>,
    batch_bytes: usize,
    stop: Stop,
    failure: Option<JournalError>,
    has_ended: bool,
}

impl Iterator for FeedDrafts {
    type Item = Drafted;

    fn next(&mut self) -> Option<Drafted> {
        if self.has_ended || self.stop.is_requested() {
            return self.failure.take().map(Err);
        }
        let (mut draft, started) = (Draft::default(), Instant::now());
        loop {
            let is_repeating = self.feed.is_repeating();
            match self.feed.fill(&mut draft, self.batch_bytes) {
                Ok(true) if is_repeating => {}
                Ok(true) if self.feed.is_finished() => self.has_ended = true,
                Ok(true) if started.elapsed() < LINGER => {
                    self.feed.wait();
                    continue;
                }
                Ok(_) => {}
                Err(error) => (self.failure, self.has_ended) = (Some(error), true),
            }
            break;
        }
        let points =
            self.feed.end_batch().into_iter().map(|at| BrickCursor { at, batch_end: None });
        let bricks = self.keys.iter().cloned().zip(points).collect();
        Some(Ok((draft, Some(Cursor { bricks }))))
    }
}

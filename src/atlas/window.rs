//! The part of a history that a command reports on.

use std::path::PathBuf;

use hashbrown::HashMap;

use crate::journal::{Event, Finding, Gap, GapCause, History, Journal, JournalError, Origin};

/// Whether a changelog comes before, within or after a [`Window`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WindowScope {
    Before,
    Within,
    After,
}

/// The changelogs to report on. Those before and after them are read too, but only to resolve
/// paths.
#[derive(Debug)]
pub struct Window {
    pub(crate) scopes: HashMap<PathBuf, WindowScope>,
    /// The findings that are known before any changelog is read. `None` turns all reporting off.
    pub(crate) findings: Option<Vec<Finding>>,
    /// By brick number, how many bytes of the first changelog's records come before the window.
    pub(crate) bytes_before: Vec<u64>,
}

impl Window {
    /// The changelogs of `part` among those of `whole`; see [`Journal::open_with_whole`].
    pub fn new(part: &Journal, whole: &Journal) -> Self {
        let outside = |origin: &Origin| {
            let is_later = part.range().is_over_at(origin.opened_at);
            (origin.file.clone(), if is_later { WindowScope::After } else { WindowScope::Before })
        };
        let mut scopes: HashMap<_, _> =
            whole.histories().iter().flat_map(History::files).map(outside).collect();
        let within = part.histories().iter().flat_map(History::files);
        scopes.extend(within.map(|origin| (origin.file.clone(), WindowScope::Within)));
        Window {
            scopes,
            findings: Some(part.findings().cloned().collect()),
            bytes_before: Vec::new(),
        }
    }

    /// Just these files of `whole`, with nothing to report.
    #[cfg(feature = "cli")]
    pub(crate) fn of_files(whole: &Journal, files: &hashbrown::HashSet<&std::path::Path>) -> Self {
        let scope = |origin: &Origin| match files.contains(&*origin.file) {
            true => (origin.file.clone(), WindowScope::Within),
            false => (origin.file.clone(), WindowScope::Before),
        };
        let scopes = whole.histories().iter().flat_map(History::files).map(scope).collect();
        Window { scopes, findings: None, bytes_before: Vec::new() }
    }

    /// Pairs each event with its scope. A piece in which the window begins is cut in two.
    pub(super) fn scoped(
        &self,
        events: impl Iterator<Item = Result<Event, JournalError>> + Send,
    ) -> impl Iterator<Item = (Result<Event, JournalError>, WindowScope)> + Send {
        let mut bytes_before = self.bytes_before.clone();
        let divide = move |event| {
            let Ok(Event::Piece(mut piece)) = event else {
                return [Some((event, WindowScope::Within)), None];
            };
            let Origin { file, brick_number, .. } = &**piece.origin();
            let (mut scope, mut rest) =
                (self.scopes.get(file).copied().unwrap_or(WindowScope::Within), None);
            if let Some(left) = bytes_before.get_mut(*brick_number)
                && *left > 0
                && scope == WindowScope::Within
            {
                (scope, rest) = (WindowScope::Before, piece.split_off(*left));
                *left = left.saturating_sub(piece.body().len() as u64);
            }
            let rest = rest.map(|rest| (Ok(Event::Piece(rest)), WindowScope::Within));
            [Some((Ok(Event::Piece(piece)), scope)), rest]
        };
        events.flat_map(divide).flatten()
    }

    /// Whether a finding from reading is about a changelog of the window, and has not been reported
    /// already.
    pub(super) fn should_report(&self, finding: &Finding) -> bool {
        let file = match finding {
            Finding::Note(note) => &note.file,
            Finding::Gap(Gap {
                cause: GapCause::Damaged { file, .. } | GapCause::Unreadable { file, .. },
                ..
            }) => file,
            Finding::Gap(_) => return false,
        };
        self.scopes.get(file) == Some(&WindowScope::Within)
            && self.findings.as_ref().is_some_and(|known| !known.contains(finding))
    }
}

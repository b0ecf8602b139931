//! The part of a history that a command reports on.

use std::path::PathBuf;

use hashbrown::HashMap;

use crate::journal::{Finding, Gap, GapCause, History, Journal, Origin};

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
        Window { scopes, findings: Some(part.findings().cloned().collect()) }
    }

    /// The same window, with nothing to report.
    #[cfg(feature = "cli")]
    pub(crate) fn silent(self) -> Self {
        Window { findings: None, ..self }
    }

    pub(crate) fn scope(&self, origin: &Origin) -> WindowScope {
        self.scopes.get(&origin.file).copied().unwrap_or(WindowScope::Within)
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

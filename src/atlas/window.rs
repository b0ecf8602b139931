//! Which part of a history a question is about.

use std::path::PathBuf;

use hashbrown::HashMap;

use crate::journal::{Finding, Gap, GapCause, History, Journal, Origin};

/// Where a changelog lies, seen from a [`Window`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Before,
    Within,
    After,
}

/// The changelogs that a question is about. The others are read too, but only for their names.
#[derive(Debug)]
pub struct Window {
    pub(crate) scopes: HashMap<PathBuf, Scope>,
    /// What is known to be missing from it before any changelog is read.
    pub(crate) findings: Option<Vec<Finding>>,
}

impl Window {
    /// The changelogs of `part` among those of `whole`; see [`Journal::open_with_whole`].
    pub fn new(part: &Journal, whole: &Journal) -> Self {
        let outside = |origin: &Origin| {
            let is_later = part.range().is_over_at(origin.opened_at);
            (origin.file.clone(), if is_later { Scope::After } else { Scope::Before })
        };
        let mut scopes: HashMap<_, _> =
            whole.histories().iter().flat_map(History::files).map(outside).collect();
        let within = part.histories().iter().flat_map(History::files);
        scopes.extend(within.map(|origin| (origin.file.clone(), Scope::Within)));
        Window { scopes, findings: Some(part.findings().cloned().collect()) }
    }

    /// The same window, with nothing to report.
    pub(crate) fn silent(self) -> Self {
        Window { findings: None, ..self }
    }

    pub(crate) fn scope(&self, origin: &Origin) -> Scope {
        self.scopes.get(&origin.file).copied().unwrap_or(Scope::Within)
    }

    /// Whether something that came to light while reading is about one of its changelogs.
    pub(super) fn is_news(&self, finding: &Finding) -> bool {
        let file = match finding {
            Finding::Note(note) => &note.file,
            Finding::Gap(Gap {
                cause: GapCause::Damaged { file, .. } | GapCause::Unreadable { file, .. },
                ..
            }) => file,
            Finding::Gap(_) => return false,
        };
        self.scopes.get(file) == Some(&Scope::Within)
            && self.findings.as_ref().is_some_and(|known| !known.contains(finding))
    }
}

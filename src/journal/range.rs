//! Choosing changelogs by time.

/// A span of time, in seconds since 1970.
///
/// Records carry no time, so whole files are chosen: every file whose interval overlaps the range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeRange {
    /// Leave out the files that were closed before this.
    pub since: Option<u64>,
    /// Leave out the files that were opened at or after this.
    pub until: Option<u64>,
}

impl TimeRange {
    /// An end that is not known overlaps everything on its side.
    pub(crate) fn overlaps(&self, opened: Option<u64>, closed: Option<u64>) -> bool {
        let too_early = closed.zip(self.since).is_some_and(|(closed, since)| closed < since);
        // A file can open and close within the second that `until` names.
        let closed_in_time = closed.zip(self.until).is_some_and(|(closed, until)| closed <= until);
        !too_early && (closed_in_time || !self.is_over_at(opened))
    }

    pub(crate) fn is_over_at(&self, epoch: Option<u64>) -> bool {
        epoch.zip(self.until).is_some_and(|(epoch, until)| epoch >= until)
    }
}

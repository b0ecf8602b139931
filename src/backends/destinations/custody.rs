//! Claiming, promoting and fencing a mirror, for any destination that can keep a few small files.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::journal::now;
use crate::mirror::custody::{PROMOTED_FILE, RECOVERY_FILE, Recovery, Standing, Title};
use crate::mirror::{OWNER_FILE, Owner};

/// Beyond a lease: for a cache of a second, and for the writes that were under way.
const GRACE: Duration = Duration::from_secs(3);

/// The files in a destination's `.bricklog`.
pub(crate) trait OwnFiles {
    /// For how long a writer goes by its last look at `owner`.
    const LEASE: Duration;

    /// Empty if it is not there.
    fn read_own(&self, name: &str) -> io::Result<String>;

    /// Replaces it in one step, durably.
    fn write_own(&self, name: &str, text: &str) -> io::Result<()>;

    /// Whether a worker holds the mirror. `None` if there is no lock to tell by.
    fn is_locked(&self) -> io::Result<Option<bool>>;

    fn title(&self) -> io::Result<Option<Title>> {
        Title::parse(&self.read_own(OWNER_FILE)?)
    }

    fn standing(&self) -> io::Result<Standing> {
        /// Where there is no lock, a worker writes `recovery` every minute.
        const SILENCE_SECONDS: u64 = 180;
        let standing = Standing::read(|name| self.read_own(name))?;
        let Recovery { is_running, seen_at, .. } = standing.recovery;
        let was_seen =
            is_running && seen_at + SILENCE_SECONDS > now() && standing.promoted_at().is_none();
        let is_held = standing.title.is_some() && self.is_locked()?.unwrap_or(was_seen);
        Ok(Standing { is_held, ..standing })
    }

    /// Makes it the mirror of `owner`. It writes nothing if it is that already, as a full disk needs.
    fn entitle(&self, Owner { volume, state }: Owner) -> io::Result<()> {
        let old = self.title()?;
        old.map_or(Ok(()), Title::require_unpromoted)?;
        if old.is_none_or(|it| it.volume != volume) && !self.read_own(RECOVERY_FILE)?.is_empty() {
            self.write_own(RECOVERY_FILE, &Recovery::default().text())?;
        }
        let epoch = old.map_or(0, |it| it.epoch).saturating_add(1);
        let title = Title { volume, state, epoch, promoted_at: None };
        if old.map(Title::owner) != Some(title.owner()) {
            self.write_own(OWNER_FILE, &title.text())?;
        }
        // A write that was held up may have replaced the title of a promotion.
        let Ok(at) = self.read_own(PROMOTED_FILE)?.trim().parse() else { return Ok(()) };
        let promoted = Title { promoted_at: Some(at), ..title };
        self.write_own(OWNER_FILE, &promoted.text())?;
        promoted.require_unpromoted()
    }

    fn record(&self, new: Recovery) -> io::Result<()> {
        let old = Recovery::parse(&self.read_own(RECOVERY_FILE)?);
        self.write_own(RECOVERY_FILE, &old.followed_by(new, now()).text())
    }

    fn promote(&self) -> io::Result<()> {
        // A worker that was just taking over may have written its own title over the new one.
        loop {
            let title = self.title()?.ok_or_else(|| io::Error::other("it is no mirror"))?;
            if title.promoted_at.is_none() {
                let (epoch, at) = (title.epoch.saturating_add(1), now());
                self.write_own(PROMOTED_FILE, &format!("{at}\n"))?;
                self.write_own(
                    OWNER_FILE,
                    &Title { epoch, promoted_at: Some(at), ..title }.text(),
                )?;
            }
            let began = Instant::now();
            while began.elapsed() < Self::LEASE + GRACE && self.is_locked()? != Some(false) {
                std::thread::sleep(Duration::from_millis(100));
            }
            if self.title()?.is_some_and(|it| it.promoted_at.is_some()) {
                return Ok(());
            }
        }
    }

    /// No state describes it any more, since clients may have changed anything.
    fn demote(&self) -> io::Result<()> {
        let Standing { title, recovery, .. } = Standing::read(|name| self.read_own(name))?;
        let Some(title) = title.filter(|it| it.promoted_at.is_some()) else { return Ok(()) };
        let recovery =
            Recovery { is_disturbed: true, is_guarded: false, is_running: false, ..recovery };
        self.write_own(RECOVERY_FILE, &recovery.text())?;
        self.write_own(PROMOTED_FILE, "no\n")?;
        let (state, epoch) = (Uuid::nil(), title.epoch.saturating_add(1));
        self.write_own(OWNER_FILE, &Title { state, epoch, promoted_at: None, ..title }.text())
    }
}

/// Every write passes this. A writer that was frozen or cut off finds its lease run out, and looks again.
#[derive(Debug, Default)]
pub(crate) struct Fence(Mutex<Option<(Owner, Instant)>>);

impl Fence {
    /// Takes the title, and lets its owner pass from now on.
    pub fn open(&self, files: &impl OwnFiles, owner: Owner) -> io::Result<()> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
        let began = Instant::now();
        files.entitle(owner)?;
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((owner, began));
        Ok(())
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_some()
    }

    /// Does nothing before a claim. With `is_urgent` it looks whatever is left of the lease.
    pub fn pass<F: OwnFiles>(&self, files: &F, is_urgent: bool) -> io::Result<()> {
        let mut lease = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((owner, looked_at)) = &mut *lease else { return Ok(()) };
        if is_urgent || looked_at.elapsed() >= F::LEASE {
            let (began, title) = (Instant::now(), files.title()?);
            title.map_or(Ok(()), Title::require_unpromoted)?;
            if title.map(Title::owner) != Some(*owner) {
                return Err(io::Error::other("it has been emptied, or taken by another worker"));
            }
            *looked_at = began;
        }
        Ok(())
    }
}

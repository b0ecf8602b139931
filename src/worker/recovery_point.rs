//! Telling the destination how fresh it is, so that it can say so when the primary has gone.

use std::io;

use super::settings::Settings;
use crate::format::Escaped;
use crate::mirror::Mirror;
use crate::mirror::custody::{Call, Recovery};

/// How often a destination that has no lock hears that its worker is alive.
const HEARTBEAT_MS: u64 = 60_000;

pub(super) struct RecoveryPoint {
    /// What is to be told.
    recovery: Recovery,
    /// What last was, and when.
    told: Option<(Recovery, u64)>,
    is_supported: bool,
}

impl RecoveryPoint {
    pub fn new(settings: &Settings, mirror: &Mirror) -> Self {
        let subdir = settings.subdir.as_ref().map(|path| format!("/{}", Escaped::path(path)));
        let recovery = Recovery {
            source: mirror.ends.source.name().unwrap_or_default() + &subdir.unwrap_or_default(),
            worker: rustix::system::uname().nodename().to_string_lossy().into(),
            ..Recovery::default()
        };
        RecoveryPoint { recovery, told: None, is_supported: true }
    }

    /// Notes that every change from before `time` will be durable after the next commit.
    pub fn reach(&mut self, time: Option<u64>) {
        self.recovery.point = self.recovery.point.max(time.filter(|&time| time > 0));
    }

    /// Follows a commit. If it fails, the destination only seems less fresh than it is.
    pub fn tell(&mut self, mirror: &Mirror, is_last: bool) {
        let (now_ms, has_no_lock) =
            (mirror.rules.runtime.now_ms(), mirror.rules.destination.copies_links);
        // After a clock has been set back.
        self.recovery.point.take_if(|point| *point > mirror.ends.source.now() + 60);
        self.recovery.is_disturbed = mirror.is_disturbed();
        self.recovery.is_running = !(is_last && has_no_lock);
        let is_told = self.told.as_ref().is_some_and(|(told, at_ms)| {
            *told == self.recovery && !(has_no_lock && now_ms - at_ms >= HEARTBEAT_MS)
        });
        if is_told || !self.is_supported {
            return;
        }
        match mirror.ends.destination.custody(Call::Record(self.recovery.clone())) {
            Ok(_) => self.told = Some((self.recovery.clone(), now_ms)),
            Err(error) if error.kind() == io::ErrorKind::Unsupported => self.is_supported = false,
            Err(error) => tracing::debug!(%error, "the recovery point cannot be recorded"),
        }
    }
}

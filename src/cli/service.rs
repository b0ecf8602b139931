//! What goes on beside a running worker: SIGHUP, systemd's watchdog, and the bar at a terminal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use sd_notify::NotifyState;

use super::meter::Meter;
use super::options::SyncArgs;
use crate::worker::{Controls, Settings, StateFolder};

const PING_INTERVAL: Duration = Duration::from_secs(1);

pub struct Service {
    arguments: SyncArgs,
    /// What [`fixed_part`] gave at the start.
    fixed: String,
    controls: Controls,
    has_hung_up: Arc<AtomicBool>,
    /// When systemd was last told that the worker is alive, and its pulse then.
    pinged: (Instant, u64),
    folder: StateFolder,
    meter: Meter,
}

/// The settings that a running worker cannot change.
fn fixed_part(it: &Settings) -> String {
    let places = (&it.primary, &it.to, &it.state, &it.subdir, &it.exclude);
    let flags = [it.ignore_deletes, it.no_xattrs, it.no_acls, it.no_owner, it.resume_georep];
    let roles = (it.standby, it.failback, it.keep);
    format!("{:?}", (places, flags, roles, &it.ssh.options, &it.ssh.remote_command))
}

/// Does nothing unless systemd has started this process.
fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::debug!(%error, "systemd cannot be told");
    }
}

pub fn tell_ready() {
    notify(NotifyState::Ready);
}

impl Service {
    pub fn new(arguments: SyncArgs, settings: &Settings) -> std::io::Result<Self> {
        let has_hung_up = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(signal_hook::consts::SIGHUP, has_hung_up.clone())?;
        Ok(Service {
            arguments,
            fixed: fixed_part(settings),
            controls: settings.controls(),
            has_hung_up,
            pinged: (Instant::now(), 0),
            folder: StateFolder::new(&settings.state),
            meter: Meter::new(),
        })
    }

    /// To be called several times a second.
    pub fn tick(&mut self) {
        if self.has_hung_up.swap(false, Ordering::SeqCst) {
            self.reload();
        }
        let pulse = self.controls.pulse();
        if pulse != self.pinged.1 && self.pinged.0.elapsed() >= PING_INTERVAL {
            self.pinged = (Instant::now(), pulse);
            notify(NotifyState::Watchdog);
        }
        if self.meter.is_at_terminal {
            match self.folder.headway() {
                Some(headway) => self.meter.show(|| headway, headway.share()),
                None => self.meter.clear(),
            }
        }
    }

    fn reload(&mut self) {
        if self.arguments.config.is_none() {
            return tracing::info!("SIGHUP: there is no --config file to read again");
        }
        let new = match self.arguments.merged().and_then(|options| options.settings()) {
            Ok(new) => new,
            Err(error) => return tracing::warn!("the settings stay as they were: {error:#}"),
        };
        self.controls.adjust(&new);
        let rate = new.ssh.bytes_per_second.map(|it| indicatif::HumanBytes(it.get()));
        tracing::info!(
            "the config has been read again: jobs {}, bwlimit {}",
            new.jobs,
            rate.map_or("off".into(), |rate| format!("{rate}/s"))
        );
        if fixed_part(&new) != self.fixed {
            tracing::warn!(
                "only jobs, bwlimit, max-delete and rescan have changed; the rest needs a restart"
            );
        }
    }
}

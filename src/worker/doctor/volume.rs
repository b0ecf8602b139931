//! The doctor's look at the volume: its options, hosts, bricks and changelogs.

use super::{Report, Verdict, quoted};
use crate::backends::sources::volume::examine::{Examined, HostFacts, examine};
use crate::backends::{GlusterSource, Target, VolumeName};
use crate::format::Escaped;
use crate::journal::{Position, Tail};
use crate::mirror::{LogSettings, Source};
use crate::worker::SyncError;

const MAX_CLOCK_SKEW_MS: i64 = 2000;
const MAX_ROLLOVER_SECONDS: u64 = 300;
/// About a week of a busy brick's changelogs.
const PILE: (u64, u64) = (40_000, 1 << 30);

impl Report<'_> {
    /// Unless the volume `can_be_opened`, what is out of reach keeps a worker from starting.
    pub(super) fn check_volume(&mut self, name: &VolumeName, can_be_opened: bool) {
        let secondary = match &self.settings.to {
            Target::Volume(it) | Target::RemoteVolume(_, it) => it.volume(),
            _ => "",
        };
        let volume = quoted(name.volume());
        let Examined { description, hosts, bricks, runs_gsyncd } =
            match examine(name, &self.settings.ssh, secondary) {
                Ok(examined) => examined,
                Err(error) => return self.refuse("volume", error, "gluster volume list".into()),
            };
        match description.obstacle {
            Some(why) => drop(self.require::<()>("volume", Err(SyncError::Refused(why)))),
            None => self
                .well("volume", format!("{volume} has {} bricks", description.shape.bricks.len())),
        }
        self.check_log_settings(&volume, description.log);
        let lost = if can_be_opened { Verdict::Warning } else { Verdict::Problem };
        for (host, facts) in hosts {
            match facts {
                Ok(facts) => self.check_host(&host, &facts),
                Err(why) => {
                    self.add(lost, "ssh", format!("{host}: {why}"), Some(self.ssh_fix(&host, &why)))
                }
            }
        }
        for (brick, is_full) in bricks {
            let (brick, fix) =
                (Escaped::path(&brick), format!("gluster volume status {volume} detail"));
            match is_full {
                Ok(false) => {}
                Ok(true) => {
                    self.warn("brick", format!("{brick} is full, so its log may have holes"), fix)
                }
                Err(why) => self.add(lost, "brick", format!("{brick}: {why}"), Some(fix)),
            }
        }
        if runs_gsyncd && !self.settings.resume_georep {
            let pair =
                format!("HOST::{}", if secondary.is_empty() { "SECONDARY" } else { secondary });
            let why = match secondary {
                "" => "gsyncd is running for this volume, into another destination",
                _ => "gsyncd is writing to this destination; stop it, and give --resume-georep",
            };
            self.warn(
                "gsyncd",
                why,
                format!("gluster volume geo-replication {volume} {pair} stop"),
            );
        }
    }

    fn check_log_settings(&mut self, volume: &str, log: LogSettings) {
        let (seconds, set) = (log.rollover_seconds, format!("gluster volume set {volume}"));
        match log.is_on {
            true => self.well("changelog", format!("it is on, and rolls over every {seconds} s")),
            false => self.refuse(
                "changelog",
                "the changelog is off",
                format!("{set} changelog.changelog on"),
            ),
        }
        let why = match seconds {
            1 => "with a rollover every second, GlusterFS overwrites changelogs".into(),
            ..=MAX_ROLLOVER_SECONDS => return,
            _ => format!("each checkpoint waits for a rollover, which takes up to {seconds} s"),
        };
        self.warn("changelog", why, format!("{set} changelog.rollover-time 15"));
    }

    pub(super) fn ssh_fix(&self, host: &str, why: &str) -> String {
        let (host, command) = (quoted(host), quoted(&self.settings.ssh.remote_command));
        if why.contains("Permission denied") || why.contains("Host key") {
            format!("ssh-copy-id {host}")
        } else if why.contains("not found") || why.contains("No such file") {
            format!(
                "ssh {host} {command} --version    # install it there, or give --remote-command"
            )
        } else {
            format!("ssh -v {host} {command} --version")
        }
    }

    fn check_host(&mut self, host: &str, facts: &HostFacts) {
        let at = quoted(host);
        match facts.is_outdated {
            false => {
                self.well("ssh", format!("{host} answers, and its bricklog speaks this protocol"))
            }
            true => self.warn(
                "version",
                format!("{host} has an earlier bricklog, which is slower and tells of less"),
                format!(
                    "ssh {at} apt install ./bricklog_*.deb    # or dnf install ./bricklog-*.rpm"
                ),
            ),
        }
        if facts.clock_lead_ms.abs() > MAX_CLOCK_SKEW_MS {
            let side = if facts.clock_lead_ms > 0 { "ahead of" } else { "behind" };
            let seconds = facts.clock_lead_ms.abs() / 1000;
            let why = format!("the clock of {host} is {seconds} s {side} this host's");
            self.warn("clock", why, format!("ssh {at} timedatectl set-ntp true"));
        }
    }

    pub(super) fn check_logs(&mut self, source: &GlusterSource) {
        let is_listed = self.checks.iter().any(|it| it.topic == "changelog");
        if let Some((name, log)) = source.name().zip(source.log_settings()).filter(|_| !is_listed) {
            self.check_log_settings(&quoted(name), log);
        }
        let bricks = source.replica_sets().into_iter().flat_map(|set| set.bricks);
        for brick in bricks.filter(|it| it.is_absolute()) {
            let mut tail = Tail::of_brick(&brick, 0, Position::default());
            let all = tail.refresh().map(|_| tail.backlog()).unwrap_or_default();
            if all.files >= PILE.0 || all.bytes >= PILE.1 {
                let (shown, state) = (Escaped::path(&brick), Escaped::path(&self.settings.state));
                let what = match source.name() {
                    Some(name) => format!("--volume {}", quoted(name)),
                    None => quoted(shown),
                };
                self.warn(
                    "changelog",
                    format!(
                        "changelogs pile up on {shown}: {} files, {} MiB",
                        all.files,
                        all.bytes >> 20
                    ),
                    format!(
                        "bricklog prune {what} --before '7 days ago' --state {} --yes",
                        quoted(state)
                    ),
                );
            }
        }
    }
}

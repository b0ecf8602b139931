//! The doctor's look at the destination: whether it can be reached, is free, and can hold the volume.

use std::io;

use super::{Report, Verdict, quoted};
use crate::backends::gluster::census;
use crate::backends::{GlusterSource, Opened, Target};
use crate::mirror::custody::{Appraisal, Call, Reply, Standing};
use crate::mirror::{Destination, Source, Tenancy};
use crate::worker::{StateFolder, SyncError};

/// With less room than this, hardly anything can be written.
const LEAST_ROOM: u64 = 16 << 20;

impl Report<'_> {
    pub(super) fn open_destination(&mut self) -> Option<Opened> {
        match (self.settings.open_destination(), &self.settings.to) {
            (Err(error), Target::RemoteDirectory(login, _) | Target::RemoteVolume(login, _)) => {
                let user = login.user().map_or(String::new(), |user| format!("{user}@"));
                let fix = self.ssh_fix(&(user + login.host()), &error.to_string());
                self.refuse("destination", error, fix);
                None
            }
            (Err(error), Target::Volume(name)) => {
                let host = quoted(name.host().unwrap_or("localhost"));
                self.refuse(
                    "destination",
                    error,
                    format!("gluster --remote-host={host} volume list"),
                );
                None
            }
            (opened, _) => self.require("destination", opened),
        }
    }

    pub(super) fn check_destination(
        &mut self,
        to: &dyn Destination,
        source: Option<&GlusterSource>,
    ) {
        let (settings, shown) = (self.settings, self.to());
        let tenancy = to.tenancy().map_err(SyncError::of_destination);
        let Some(tenancy) = self.require("destination", tenancy) else { return };
        let may_take = settings.adopt || settings.resume_georep || settings.failback;
        // With a source, the worker's own check tells of this.
        if tenancy == Tenancy::Foreign && !may_take && source.is_none() {
            let why =
                format!("{shown} is not empty, and --adopt would delete what the volume lacks");
            self.refuse("destination", why, self.with_flag("--adopt --once"));
        }
        let standing = to.custody(Call::Look).and_then(|it| it.standing());
        if standing.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::Unsupported) {
            let why = format!("{shown} has an earlier bricklog, which keeps nothing for undo");
            return self.warn(
                "version",
                why,
                "apt install ./bricklog_*.deb    # on its host".into(),
            );
        }
        self.check_standing(&standing.unwrap_or_default());
        match to.custody(Call::Appraise) {
            Ok(Reply::Appraisal(it)) => {
                let is_empty = tenancy == Tenancy::Empty && settings.subdir.is_none();
                let all =
                    source.filter(|_| is_empty).and_then(|it| census::of_sets(&it.replica_sets()));
                self.check_file_system(&it, all.map_or(0, |it| it.bytes));
            }
            Err(error) if error.kind() != io::ErrorKind::Unsupported => {
                let why = format!("{shown} cannot be written to: {error}");
                self.refuse("destination", why, format!("namei -l {shown}"));
            }
            _ => self.well("destination", format!("{shown} can be reached")),
        }
    }

    fn check_standing(&mut self, standing: &Standing) {
        let is_ours = StateFolder::new(&self.settings.state).is_in_use();
        if standing.is_held && !self.settings.standby && !is_ours {
            // S3 has no lock, so a worker that was killed seems to be there for a while.
            let is_s3 = matches!(self.settings.to, Target::S3(_));
            let verdict = if is_s3 { Verdict::Warning } else { Verdict::Problem };
            let why = format!("a worker on {} holds the destination", standing.worker());
            self.add(
                verdict,
                "destination",
                why,
                Some(format!("bricklog status --to {}", self.to())),
            );
        }
        if let Target::Volume(name) | Target::RemoteVolume(_, name) = &self.settings.to
            && standing.is_read_only == Some(false)
        {
            let fix = format!("gluster volume set {} features.read-only on", quoted(name.volume()));
            self.warn("destination", "clients can write to the secondary", fix);
        }
    }

    fn check_file_system(&mut self, it: &Appraisal, needed: u64) {
        let (settings, shown, mib) = (self.settings, self.to(), it.free_bytes >> 20);
        if it.free_bytes < needed.max(LEAST_ROOM) {
            let need =
                (needed > 0).then(|| format!(", and the volume holds about {} MiB", needed >> 20));
            let why = format!("{shown} has room for {mib} MiB{}", need.unwrap_or_default());
            self.warn("room", why, format!("df -h {shown}    # on its host; make room"));
        } else {
            self.well("room", format!("{shown} has room for {mib} MiB"));
        }
        if it.folds_case {
            let why = format!("the file system of {shown} ignores case; use a case-sensitive one");
            self.refuse("abilities", why, format!("findmnt --target {shown}"));
        }
        for (can, what, flag, is_left_out) in [
            (it.user_xattrs, "user.* xattrs", "--no-xattrs", settings.no_xattrs),
            (it.acls, "ACLs", "--no-acls", settings.no_acls),
            (it.owners, "owners", "--no-owner", settings.no_owner),
        ] {
            if can == Some(false) && !is_left_out {
                let why = format!("{shown} cannot hold {what}, so files that have them get parked");
                self.warn("abilities", why, self.with_flag(flag));
            }
        }
        match [it.user_xattrs, it.acls, it.owners] {
            [Some(true), Some(true), Some(true)] => {
                self.well("abilities", "it holds owners, ACLs and xattrs")
            }
            [.., None] => {
                self.well("abilities", "they cannot be tried without a change; `sync` will")
            }
            _ => {}
        }
    }
}

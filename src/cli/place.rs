//! A destination that a command is given with no state to say how it is reached.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{bail, ensure};
use clap::Args;

use crate::backends::{Opened, Ssh, Target};
use crate::format::Escaped;
use crate::mirror::{Destination, Tenancy};

#[derive(Args)]
pub struct Place {
    /// The mirror, spelled as for `sync --to`
    #[arg(value_name = "DEST")]
    pub to: PathBuf,
    #[command(flatten)]
    pub ssh: SshArgs,
}

#[derive(Args, Clone)]
pub struct SshArgs {
    /// The path of bricklog on other hosts [default: bricklog]
    #[arg(long, value_name = "PATH")]
    remote_command: Option<String>,
    /// An option for ssh, as KEY=VALUE or as a flag such as '-i FILE'; may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    ssh_option: Vec<String>,
}

impl SshArgs {
    pub fn ssh(&self) -> Ssh {
        let mut ssh = Ssh { options: self.ssh_option.clone(), ..Ssh::default() };
        ssh.remote_command = self.remote_command.clone().unwrap_or(ssh.remote_command);
        ssh
    }
}

impl Place {
    /// Fails unless a mirror is there.
    pub fn open_mirror(
        &self,
        open: fn(&Target, &Ssh) -> std::io::Result<Opened>,
    ) -> anyhow::Result<(Target, Arc<dyn Destination>)> {
        let target = Target::parse(self.to.as_ref())?;
        if let Target::Directory(path) = &target {
            Target::require_local(path, "".as_ref())?;
        }
        ensure!(!target.takes_events(), "{self}: it takes events, and is no mirror");
        match open(&target, &self.ssh.ssh())? {
            Opened::Destination(it) if matches!(it.tenancy()?, Tenancy::Mirror(_)) => {
                Ok((target, it))
            }
            _ => bail!("{self}: no mirror is there; give its top, as for `sync --to`"),
        }
    }
}

/// With no password in it.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = Target::parse(self.to.as_ref()).map(|it| it.to_os_string()).unwrap_or_default();
        Escaped::path(shown.as_ref()).fmt(f)
    }
}

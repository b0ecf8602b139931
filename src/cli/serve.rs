//! `bricklog serve`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;

use super::ExitStatus;
use crate::backends::{self, Allowed, VolumeName};
use crate::format::Escaped;

#[derive(Args)]
pub struct Serve {
    /// Allow only a mirror in this directory, or below it
    #[arg(long, value_name = "DIR", conflicts_with_all = ["volume", "read_only"])]
    root: Option<PathBuf>,
    /// Allow only a mirror in this volume, or with --read-only, only its bricks to be read
    #[arg(long, value_name = "NAME")]
    volume: Option<VolumeName>,
    /// Allow only this host's bricks to be read
    #[arg(long)]
    read_only: bool,
    /// With --read-only, let `sync --resume-georep` move the marks of stock geo-replication
    #[arg(long, requires = "read_only")]
    georep_marks: bool,
}

impl Serve {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let allowed = match (self.root, self.volume) {
            (Some(root), _) => {
                std::fs::read_dir(&root).with_context(|| Escaped::path(&root).to_string())?;
                Allowed::Directory(std::path::absolute(root)?)
            }
            (None, volume) if self.read_only => {
                let volume = volume.map(|name| name.volume().into());
                Allowed::Reading { volume, sets_marks: self.georep_marks }
            }
            (None, volume) => volume.map_or(Allowed::Anything, Allowed::Volume),
        };
        ensure!(!std::io::stdin().is_terminal(), "`bricklog sync` runs this through ssh");
        backends::serve_stdio(&allowed)?;
        Ok(ExitStatus::Well)
    }
}

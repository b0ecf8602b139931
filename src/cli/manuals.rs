//! `bricklog completions` and `bricklog manuals`, which are made from the flags themselves.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, CommandFactory};

use super::{Arguments, ExitStatus, terminal};
use crate::format::Escaped;

#[derive(Args)]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

#[derive(Args)]
pub struct Manuals {
    /// The folder to write them to
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "bricklog", &mut script);
        terminal::print(&String::from_utf8(script)?).map(|()| ExitStatus::Well)
    }
}

impl Manuals {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(Arguments::command(), &self.folder))
            .with_context(|| Escaped::path(&self.folder).to_string())?;
        Ok(ExitStatus::Well)
    }
}

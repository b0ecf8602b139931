//! `bricklog verify`.

use std::num::NonZeroUsize;

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish};

use super::ExitStatus;
use super::input::parse_jobs;
use super::status::StateArg;
use super::sync::unless_interrupted;
use super::terminal::{self, counted};
use crate::mirror::Difference;
use crate::worker::{self, Observer};

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    state: StateArg,
    /// Mend the differences, and compare them again
    #[arg(long)]
    repair: bool,
    /// How many files to compare at once [default: two for each core, at most 16]
    #[arg(long, short, value_name = "N", value_parser = parse_jobs)]
    jobs: Option<NonZeroUsize>,
}

/// Prints differences, below a count of the names compared.
pub struct DifferencePrinter {
    spinner: ProgressBar,
    printed: anyhow::Result<()>,
}

impl DifferencePrinter {
    pub fn new() -> Self {
        DifferencePrinter {
            spinner: ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear),
            printed: Ok(()),
        }
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.printed
    }

    fn print(&mut self, line: &str) {
        if self.printed.is_ok() {
            self.printed = self.spinner.suspend(|| terminal::print(line));
        }
    }
}

impl Observer for DifferencePrinter {
    fn found(&mut self, difference: &Difference) {
        self.print(&format!("{difference}\n"));
    }

    fn remains(&mut self, difference: &Difference) {
        self.print(&format!("still {difference}\n"));
    }

    fn progress(&mut self, names: u64) {
        self.spinner.set_message(format!("{} compared", counted(names, "name")));
    }
}

impl Verify {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let mut settings = self.state.folder().settings()?;
        settings.jobs = self.jobs.unwrap_or(settings.jobs);
        settings.stop = terminal::stop_on_signal()?;
        let mut printer = DifferencePrinter::new();
        let verify = || worker::verify(&settings, self.repair, &mut printer);
        let result = super::sync::unless_stop_hangs(&settings.stop, verify)?;
        printer.finish()?;
        unless_interrupted(result.map(|verified| {
            let (names, found) =
                (counted(verified.names, "name"), counted(verified.found, "difference"));
            let repaired = match self.repair && verified.found > 0 {
                true => format!(", {} left after the repair", verified.remaining),
                false => String::new(),
            };
            terminal::say(format_args!("{names} compared, {found}{repaired}"));
            ExitStatus::well_if(verified.remaining == 0)
        }))
    }
}

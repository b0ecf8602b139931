//! `bricklog verify`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use super::ExitStatus;
use super::input::parse_jobs;
use super::json::{print_json, with_bytes};
use super::meter::{self, Meter};
use super::status::StateArg;
use super::sync::unless_interrupted;
use super::terminal::{self, counted};
use crate::format::Escaped;
use crate::journal::{Utc, now};
use crate::mirror::{Difference, Mismatch};
use crate::worker::{self, Headway, Observer, Verified, VerifyOptions};

#[derive(Args)]
pub struct Verify {
    /// Paths from the mirror's top [default: everything]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    state: StateArg,
    /// Mend the differences, and compare them again
    #[arg(long)]
    repair: bool,
    /// Read no content: compare names, sizes and metadata
    #[arg(long, conflicts_with = "manifest")]
    metadata_only: bool,
    /// List each file's SHA-256 here, for `sha256sum -c` in the mirror's top
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Begin anew, and do not resume a comparison that was interrupted
    #[arg(long)]
    restart: bool,
    /// Print a report in JSON
    #[arg(long)]
    json: bool,
    /// How many files to compare at once [default: two for each core, at most 16]
    #[arg(long, short, value_name = "N", value_parser = parse_jobs)]
    jobs: Option<NonZeroUsize>,
}

/// Prints differences, below a count of what has been compared.
pub struct DifferencePrinter {
    meter: Meter,
    printed: anyhow::Result<()>,
    /// For a report in JSON: what differs, what still does after the repair, and what keeps changing.
    lists: Option<[Vec<Value>; 3]>,
}

impl DifferencePrinter {
    pub fn new() -> Self {
        DifferencePrinter { meter: Meter::new(), printed: Ok(()), lists: None }
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.printed
    }

    fn print(&mut self, list: usize, difference: &Difference, line: Option<String>) {
        let word = |it: &Mismatch| match it {
            Mismatch::Unreadable(_) => "unreadable".into(),
            other => other.to_string().to_lowercase().replace(' ', "_"),
        };
        let error = |it: &Mismatch| {
            if let Mismatch::Unreadable(why) = it { Some(why.clone()) } else { None }
        };
        if let Some(lists) = &mut self.lists {
            let Difference { path, mismatches, .. } = difference;
            let object = json!({
                "mismatches": Vec::from_iter(mismatches.iter().map(word)),
                "error": mismatches.iter().find_map(error),
            });
            lists[list].push(with_bytes(
                object,
                "path",
                Some(if path.is_empty() { b"." } else { path }),
            ));
        } else if let Some(line) = line.filter(|_| self.printed.is_ok()) {
            self.printed = meter::suspend(|| terminal::print(&line));
        }
    }
}

impl Observer for DifferencePrinter {
    fn found(&mut self, difference: &Difference) {
        self.print(0, difference, Some(format!("{difference}\n")));
    }

    fn remains(&mut self, difference: &Difference) {
        self.print(1, difference, Some(format!("still {difference}\n")));
    }

    fn keeps_changing(&mut self, difference: &Difference) {
        tracing::warn!("{} keeps changing", Escaped(&difference.path));
        self.print(2, difference, None);
    }

    fn headway(&mut self, headway: &Headway) {
        self.meter.show(|| headway, headway.share());
    }
}

impl Verify {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let (mut settings, began_at) = (self.state.folder()?.settings()?, now());
        settings.jobs = self.jobs.unwrap_or(settings.jobs);
        settings.stop = terminal::stop_on_signal()?;
        let Verify { paths, repair: repairs, metadata_only, manifest, restart: restarts, .. } =
            self;
        let options = VerifyOptions { paths, repairs, metadata_only, manifest, restarts };
        let mut printer = DifferencePrinter {
            lists: self.json.then(Default::default),
            ..DifferencePrinter::new()
        };
        let verify = || worker::verify_with(&settings, &options, &mut printer);
        let result = super::sync::unless_stop_hangs(&settings.stop, || {}, verify)?;
        let lists = printer.lists.take();
        printer.finish()?;
        if let (Ok(verified), Some([differences, remaining, changing])) = (&result, lists) {
            print_json(&json!({
                "equal": verified.remaining == 0,
                "mirror": Escaped::path(settings.to.to_os_string().as_ref()).to_string(),
                "paths": Vec::from_iter(options.paths.iter().map(|it| Escaped::path(it).to_string())),
                "content": !metadata_only,
                "began": verified.resumed_from.unwrap_or(began_at),
                "resumed": verified.resumed_from.is_some(),
                "ended": now(),
                "names": verified.names,
                "bytes": verified.bytes,
                "differences": differences,
                "remaining": repairs.then_some(remaining),
                "changing": changing,
            }))?;
        }
        unless_interrupted(result.map(
            |Verified { names, found, remaining, changing, resumed_from, .. }| {
                let mut line = format!(
                    "{} compared, {}",
                    counted(names, "name"),
                    counted(found, "difference")
                );
                if repairs && found > 0 {
                    line += &format!(", {remaining} left after the repair");
                }
                if changing > 0 {
                    line += &format!(
                        "; {} kept changing, and could not be judged",
                        counted(changing, "name")
                    );
                }
                line.extend(
                    resumed_from.map(|at| format!("; the comparison began at {}", Utc(at))),
                );
                terminal::say(line);
                ExitStatus::well_if(remaining == 0)
            },
        ))
    }
}

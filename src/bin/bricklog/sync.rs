//! `bricklog sync`, and its config file.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use bricklog::backends::VolumeName;
use bricklog::format::Escaped;
use bricklog::worker::{self, Primary, Settings, SyncError, Worker};
use clap::Args;
use serde::Deserialize;

use crate::Verdict;
use crate::input::parse_jobs;
use crate::terminal::{self, counted};
use crate::verify::Lister;

const MAX_CONFIG_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub struct Sync {
    /// Read these settings from a TOML file. Flags take precedence
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

/// The flags, and the keys of the config file.
#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Options {
    /// The volume to mirror
    #[arg(long, value_name = "[HOST:]NAME", conflicts_with = "brick")]
    volume: Option<VolumeName>,
    /// In place of --volume: a brick of a plain or distributed volume; give every one
    #[arg(long, value_name = "DIR")]
    #[serde(alias = "bricks", deserialize_with = "one_or_many")]
    brick: Vec<PathBuf>,
    /// The mirror's directory
    #[arg(long, value_name = "DEST")]
    to: Option<PathBuf>,
    /// The folder that holds the worker's progress
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Apply what is finished now, and exit
    #[arg(long)]
    once: bool,
    /// How many files to work on at once [default: two for each core, at most 16]
    #[arg(long, short, value_name = "N", value_parser = parse_jobs)]
    jobs: Option<NonZeroUsize>,
    /// List what would change, and change nothing
    #[arg(long)]
    #[serde(alias = "dry_run")]
    dry_run: bool,
    /// Leave out a name anywhere, or with a slash, a path from the top; may be repeated
    #[arg(long, value_name = "GLOB")]
    #[serde(deserialize_with = "one_or_many")]
    exclude: Vec<String>,
    /// Keep what is deleted on the volume
    #[arg(long)]
    #[serde(alias = "ignore_deletes")]
    ignore_deletes: bool,
    /// Take over a destination that is not empty, or rebuild a lost state. What is already right
    /// is kept, and what the volume lacks is deleted
    #[arg(long)]
    adopt: bool,
}

fn one_or_many<'de, D: serde::Deserializer<'de>, T: From<String>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Strings {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Strings::deserialize(from)? {
        Strings::One(one) => vec![one.into()],
        Strings::Many(many) => many.into_iter().map(T::from).collect(),
    })
}

impl Options {
    fn read(file: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        let limited = &mut std::io::Read::take(std::fs::File::open(file)?, MAX_CONFIG_BYTES + 1);
        std::io::Read::read_to_end(limited, &mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_CONFIG_BYTES,
            "larger than 1 MiB, so it is no config file"
        );
        let text =
            str::from_utf8(&bytes).map_err(|_| anyhow!("not UTF-8 text, as TOML must be"))?;
        let mut options: Options = toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let number = before.matches('\n').count();
            let line: String =
                text.lines().nth(number).unwrap_or_default().chars().take(60).collect();
            let (line, why) = (Escaped(line.as_bytes()), Escaped(error.message().as_bytes()));
            anyhow!("line {} (`{line}`): {why}", number + 1)
        })?;
        options
            .jobs
            .map(|jobs| parse_jobs(&jobs.to_string()))
            .transpose()
            .map_err(|why| anyhow!("jobs: {why}"))?;
        // A relative path must mean the same wherever the worker is started.
        let folder = file.parent().unwrap_or(file);
        for path in options.brick.iter_mut().chain(&mut options.to).chain(&mut options.state) {
            ensure!(!path.as_os_str().is_empty(), "a path is empty");
            *path = folder.join(&path);
        }
        Ok(options)
    }

    fn or(self, file: Options) -> Self {
        let is_given = self.volume.is_some() || !self.brick.is_empty();
        Options {
            volume: if is_given { self.volume } else { file.volume },
            brick: if is_given { self.brick } else { file.brick },
            to: self.to.or(file.to),
            state: self.state.or(file.state),
            once: self.once || file.once,
            jobs: self.jobs.or(file.jobs),
            dry_run: self.dry_run || file.dry_run,
            exclude: [file.exclude, self.exclude].concat(),
            ignore_deletes: self.ignore_deletes || file.ignore_deletes,
            adopt: self.adopt || file.adopt,
        }
    }

    fn settings(self) -> anyhow::Result<Settings> {
        let missing = |flag| format!("--{flag} is needed, as a flag or in the --config file");
        let primary = match (self.volume, self.brick.is_empty()) {
            (Some(name), true) => Primary::Volume(name),
            (None, false) => Primary::Bricks(self.brick),
            (None, true) => bail!(missing("volume or --brick")),
            (Some(_), false) => bail!("the --config file has both `volume` and `brick`"),
        };
        let (to, state) = (self.to.context(missing("to"))?, self.state.context(missing("state"))?);
        let mut settings = Settings::new(primary, to, state);
        settings.jobs = self.jobs.unwrap_or(settings.jobs);
        settings.exclude = self.exclude;
        settings.ignore_deletes = self.ignore_deletes;
        settings.adopt = self.adopt;
        settings.stop = terminal::stop_on_signal()?;
        Ok(settings)
    }
}

/// Work that began and could not be finished is exit code 1, and a refusal is 2.
pub fn unless_interrupted(result: Result<Verdict, SyncError>) -> anyhow::Result<Verdict> {
    match result {
        Err(error @ (SyncError::Outage(_) | SyncError::Stopped)) => {
            terminal::say(format_args!("bricklog: {error}"));
            Ok(Verdict::Flawed)
        }
        result => Ok(result?),
    }
}

impl Sync {
    pub fn run(self) -> anyhow::Result<Verdict> {
        let read =
            |file: PathBuf| Options::read(&file).with_context(|| Escaped::path(&file).to_string());
        let options = self.options.or(self.config.map(read).transpose()?.unwrap_or_default());
        let (once, dry_run) = (options.once, options.dry_run);
        let settings = options.settings()?;
        if dry_run {
            let mut lister = Lister::new();
            let found = worker::dry_run(&settings, &mut lister)?;
            lister.finish()?;
            let (changes, names) = (found.found, counted(found.names, "name"));
            terminal::say(format_args!("dry run: {changes} of {names} would change"));
            return Ok(Verdict::Well);
        }
        unless_interrupted(Worker::new(settings).and_then(|mut worker| {
            if !once {
                tracing::info!("following the volume");
                return worker.run().map(|()| Verdict::Well);
            }
            let outcome = worker.run_once()?;
            let records = counted(outcome.records, "record");
            terminal::say(match outcome.parked {
                0 => format!("in sync: {records} read"),
                parked => format!(
                    "{records} read, {} parked: see `bricklog failures`",
                    counted(parked, "item")
                ),
            });
            Ok(Verdict::well_if(outcome.parked == 0))
        }))
    }
}

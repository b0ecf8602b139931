//! `bricklog sync`.

use std::time::{Duration, Instant};

use clap::Args;
use crossbeam_channel::{RecvTimeoutError, bounded};
use indicatif::HumanBytes;

use super::ExitStatus;
use super::options::{Listen, SyncArgs};
use super::service::{self, Service};
use super::terminal::{self, counted};
use super::verify::DifferencePrinter;
use crate::engine::Stop;
use crate::worker::{self, Outcome, Removals, Settings, SyncError, Worker};

/// How long a clean stop may take. With a moment to say why, the command ends within 30 s.
const STOP_GRACE: Duration = Duration::from_secs(25);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// As much as the main thread usually has.
const STACK_BYTES: usize = 8 << 20;

const AFTER_HELP: &str = "\
Environment: AWS_* for S3, NATS_* for NATS, and BRICKLOG_LOG=debug for a longer log.

Exit codes: 0 all is well; 1 something is parked, or the work was interrupted; 2 refused.

The manual is docs/operating.md, under /usr/share/doc/bricklog in the Debian package.";

#[derive(Args)]
#[command(
    override_usage = "bricklog sync [OPTIONS] --volume <NAME> --to <DEST> --state <DIR>\n       \
                      bricklog sync [OPTIONS] --config <FILE>",
    after_help = AFTER_HELP
)]
pub struct Sync {
    #[command(flatten)]
    arguments: SyncArgs,
}

/// Work that began and could not be finished is exit code 1, and a refusal is 2.
pub fn unless_interrupted(result: Result<ExitStatus, SyncError>) -> anyhow::Result<ExitStatus> {
    match result {
        Err(error @ (SyncError::Outage(_) | SyncError::Stopped)) => {
            terminal::complain(error);
            Ok(ExitStatus::Flawed)
        }
        result => Ok(result?),
    }
}

impl Sync {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let options = self.arguments.merged()?;
        terminal::start_logging(options.log_format.unwrap_or_default());
        if options.adopt && !self.arguments.flags.adopt {
            tracing::warn!(
                "with `adopt` in the config file, every start takes over whatever is at the \
                 destination, and deletes what the volume lacks; remove it once it has served"
            );
        }
        let (once, dry_run, metrics) = (options.once, options.dry_run, options.metrics);
        let mut settings = options.settings()?;
        settings.stop = terminal::stop_on_signal()?;
        if dry_run {
            let mut printer = DifferencePrinter::new();
            let found = unless_stop_hangs(
                &settings.stop,
                || {},
                || worker::dry_run(&settings, &mut printer),
            )??;
            printer.finish()?;
            let (changes, names) = (found.found, counted(found.names, "name"));
            terminal::say(format_args!("dry run: {changes} of {names} would change"));
            return Ok(ExitStatus::Well);
        }
        let _server = metrics.map(|listen| serve_metrics(listen, &settings)).transpose()?;
        let (takes_events, stop) = (settings.to.takes_events(), settings.stop.clone());
        let folder = worker::StateFolder::new(&settings.state);
        let (mut service, began) = (Service::new(self.arguments, &settings)?, Instant::now());
        let work = || {
            let mut worker = Worker::new(settings)?;
            service::tell_ready();
            if once {
                return worker.run_once().map(Some);
            }
            tracing::info!("following the volume");
            worker.run().map(|()| None)
        };
        let outcome = unless_stop_hangs(&stop, || service.tick(), work)?;
        drop(service);
        unless_interrupted(outcome.and_then(|outcome| {
            let Some(outcome) = outcome else { return Ok(ExitStatus::Well) };
            let Removals { total: removed, brake, .. } = folder.status()?.removals;
            if !takes_events {
                terminal::say(format_args!(
                    "{} brought up to date, {} of content read, {} removed, in {:.1} s",
                    counted(outcome.totals.operations, "item"),
                    HumanBytes(outcome.totals.bytes),
                    counted(removed, "name"),
                    began.elapsed().as_secs_f64()
                ));
            }
            let status = conclude(&outcome, takes_events);
            Ok(brake.map(terminal::complain).map_or(status, |()| ExitStatus::Flawed))
        }))
    }
}

/// Runs `work`, and ends the process if that goes on for too long after a stop was requested. The
/// worker sees the request only between calls, and a call to a hung disk never returns.
///
/// `tick` runs here meanwhile, and the work gets a thread of its own. The kernel hands a signal to the main thread, and if that were
/// the one that waits for the disk, not even the signal's handler would run.
pub fn unless_stop_hangs<T: Send>(
    stop: &Stop,
    mut tick: impl FnMut(),
    work: impl FnOnce() -> T + Send,
) -> std::io::Result<T> {
    let (running, ended) = bounded::<()>(0);
    let outlasts = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
                let _running = running;
                work()
            })?;
        while !stop.is_requested() && outlasts(STOP_POLL_INTERVAL) {
            tick();
        }
        if outlasts(STOP_GRACE) {
            exit_without_commit();
        }
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn exit_without_commit() -> ! {
    let explain = || {
        terminal::complain(format_args!(
            "still waiting for a call {} s after the signal to stop; ending now, which is as safe \
             as a crash: the next start goes on from the last commit",
            STOP_GRACE.as_secs()
        ));
    };
    // On a thread, since standard error may be on the disk that hangs.
    std::thread::Builder::new().spawn(explain).ok();
    std::thread::sleep(Duration::from_secs(1));
    std::process::exit(1)
}

fn conclude(&Outcome { records, parked, totals, .. }: &Outcome, takes_events: bool) -> ExitStatus {
    let (records, gaps) = (counted(records, "record"), if takes_events { totals.gaps } else { 0 });
    terminal::say(match (takes_events, parked) {
        (true, _) => format!(
            "{records} read, {} published, {}",
            counted(totals.operations, "event"),
            counted(gaps, "gap")
        ),
        (_, 0) => format!("in sync: {records} read"),
        _ => format!("{records} read, {} parked: see `bricklog failures`", counted(parked, "item")),
    });
    ExitStatus::well_if(parked + gaps == 0)
}

#[cfg(feature = "metrics")]
fn serve_metrics(
    Listen(address): Listen,
    settings: &Settings,
) -> anyhow::Result<impl Sized + use<>> {
    let server = worker::MetricsServer::start(address, worker::StateFolder::new(&settings.state));
    let server = anyhow::Context::context(server, format!("--metrics {address}"))?;
    tracing::info!("metrics are at http://{}/metrics", server.address().unwrap_or(address));
    Ok(server)
}

#[cfg(not(feature = "metrics"))]
fn serve_metrics(Listen(address): Listen, _: &Settings) -> anyhow::Result<()> {
    anyhow::bail!("--metrics {address}: this build lacks the feature `metrics`")
}

/// Many files are open at once over a long link, and the usual soft limit is low.
pub fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(1 << 16, |maximum| maximum.min(1 << 16));
    let current = limit.current.map(|current| current.max(wanted));
    setrlimit(Resource::Nofile, Rlimit { current, ..limit }).ok();
}

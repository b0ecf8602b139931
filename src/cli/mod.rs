//! The `bricklog` command. It lies in the library so that what only it uses need not be public.

mod changes;
mod check;
mod cursor_file;
mod disaster;
mod doctor;
mod exec;
mod filters;
mod input;
mod json;
mod log;
mod manuals;
mod meter;
mod options;
mod pending;
mod place;
mod prune;
mod read;
mod replay;
mod scrub;
mod serve;
mod service;
mod stats;
mod status;
mod status_report;
mod sync;
mod terminal;
mod time;
mod undo;
mod verify;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Read GlusterFS changelogs, and mirror a volume from them.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = EXIT_CODES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "Exit codes: 0 all is well; 1 finished, but with damage, gaps or \
                          differences; 2 could not run.";

#[derive(Subcommand)]
enum Command {
    /// Print every record
    Dump(read::Dump),
    /// Parse everything, and report counts, time span, damage and gaps
    Check(check::Check),
    /// Print the net change: ordered, with repeats and short-lived files folded away
    Replay(replay::ReplayCommand),
    /// Show what kind of load the changelogs hold, when, and where in the tree
    Stats(stats::StatsCommand),
    /// Show the life of one file or directory
    Log(log::Log),
    /// List what was made, changed, renamed and deleted, as glusterfind does
    Changes(changes::Changes),
    /// Show what stock geo-replication has yet to sync; exit 1 if there is anything
    Pending(pending::Pending),
    /// Copy changelogs with every name replaced, to attach to a bug report
    Scrub(scrub::Scrub),
    /// Show which old changelogs no consumer needs; with --yes, delete them
    Prune(prune::Prune),
    /// Keep a mirror of a volume up to date, or publish its changes as events
    Sync(sync::Sync),
    /// Check what `sync` needs, change nothing, and say how to mend each problem
    Doctor(doctor::Doctor),
    /// Show how the mirror stands; exit 0 only when it is healthy
    Status(status::StatusArgs),
    /// Tell whether every change before a time is in the mirror
    Checkpoint(status::Checkpoint),
    /// List the items that are parked; exit 1 if there are any
    Failures(status::ReportArgs),
    /// Try the parked items again
    Retry(status::StateArg),
    /// Compare the mirror with the volume, content included
    Verify(verify::Verify),
    /// Write paths of a mirror as they were at a time, or bring back what was removed
    Restore(undo::Restore),
    /// List what has been removed from a mirror, and why
    Deleted(undo::Deleted),
    /// Let the removals go that --max-delete holds back
    Allow(status::StateArg),
    /// End all mirroring into a destination, so that clients can use it
    Promote(place::Place),
    /// Let workers write to a promoted destination again
    Demote(place::Place),
    /// Be the far end of `sync` over ssh
    Serve(serve::Serve),
    /// Print the script that completes these commands in a shell
    Completions(manuals::Completions),
    /// Write the man pages
    Manuals(manuals::Manuals),
}

/// How a command ended if it had no fatal error: with exit code 0 (`Well`) or 1 (`Flawed`).
#[derive(Clone, Copy, PartialEq, Eq)]
enum ExitStatus {
    Well,
    Flawed,
    /// The exit code of a command that `replay --exec` ran.
    Of(u8),
}

impl ExitStatus {
    fn well_if(is_well: bool) -> Self {
        if is_well { ExitStatus::Well } else { ExitStatus::Flawed }
    }
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let command = Arguments::parse().command;
    // `sync` starts logging itself, since the log format may be in its config file.
    if !matches!(command, Command::Sync(_)) {
        terminal::start_logging(terminal::LogFormat::Text);
    }
    sync::allow_many_files();
    if matches!(command, Command::Sync(_) | Command::Serve(_)) {
        // These commands start many short-lived threads, and the kernel would zero a 2 MiB huge
        // page for each.
        rustix::thread::disable_transparent_huge_pages(true).ok();
    }
    let result = match command {
        Command::Dump(dump) => dump.run(),
        Command::Check(check) => check.run(),
        Command::Replay(replay) => replay.run(),
        Command::Stats(stats) => stats.run(),
        Command::Log(log) => log.run(),
        Command::Changes(changes) => changes.run(),
        Command::Pending(pending) => pending.run(),
        Command::Scrub(scrub) => scrub.run(),
        Command::Prune(prune) => prune.run(),
        Command::Sync(sync) => sync.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Status(status) => status.run(),
        Command::Checkpoint(checkpoint) => checkpoint.run(),
        Command::Failures(report) => report.failures(),
        Command::Retry(state) => status::retry(&state),
        Command::Verify(verify) => verify.run(),
        Command::Restore(restore) => restore.run(),
        Command::Deleted(deleted) => deleted.run(),
        Command::Allow(state) => status::allow(&state),
        Command::Promote(place) => disaster::promote(&place),
        Command::Demote(place) => disaster::demote(&place),
        Command::Serve(serve) => serve.run(),
        Command::Completions(completions) => completions.run(),
        Command::Manuals(manuals) => manuals.run(),
    };
    match result {
        Ok(ExitStatus::Well) => ExitCode::SUCCESS,
        Ok(ExitStatus::Flawed) => ExitCode::from(1),
        Ok(ExitStatus::Of(code)) => ExitCode::from(code),
        Err(error) => {
            terminal::complain(format_args!("{error:#}"));
            ExitCode::from(2)
        }
    }
}

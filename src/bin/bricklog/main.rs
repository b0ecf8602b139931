//! The `bricklog` command: a thin shell around the library.

mod input;
mod read;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Parse, inspect and replay GlusterFS changelogs.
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
    Check(read::Check),
    /// Print the net change: ordered, with repeats and short-lived files folded away
    Replay(read::Replay),
}

/// How a command that could run has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Well,
    Flawed,
}

impl Verdict {
    fn well_if(is_well: bool) -> Self {
        if is_well { Verdict::Well } else { Verdict::Flawed }
    }
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    terminal::start_logging();
    let result = match command {
        Command::Dump(dump) => dump.run(),
        Command::Check(check) => check.run(),
        Command::Replay(replay) => replay.run(),
    };
    match result {
        Ok(Verdict::Well) => ExitCode::SUCCESS,
        Ok(Verdict::Flawed) => ExitCode::from(1),
        Err(error) => {
            terminal::say(format_args!("bricklog: {error:#}"));
            ExitCode::from(2)
        }
    }
}

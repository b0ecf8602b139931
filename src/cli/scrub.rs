//! `bricklog scrub`.

use std::fmt::Write as _;
use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use super::ExitStatus;
use super::filters::FilterArgs;
use super::input::Input;
use super::json::{print_json, with_path};
use super::terminal::{self, counted};
use crate::format::Escaped;
use crate::upkeep;

#[derive(Args)]
pub struct Scrub {
    #[command(flatten)]
    input: Input,
    /// Where to write the copy: a new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter_args: FilterArgs,
}

impl Scrub {
    pub fn run(self) -> anyhow::Result<ExitStatus> {
        let mut is_whole = true;
        let copy =
            upkeep::scrub(self.input.open()?, &self.filter_args.filter(), &self.out, |finding| {
                is_whole &= !finding.is_loss();
                terminal::say(finding);
            })?;
        if self.json {
            let bricks = copy
                .bricks
                .iter()
                .map(|(brick, to)| with_path(with_path(json!({}), "brick", brick), "copy", to));
            print_json(&json!({
                "complete": is_whole,
                "changelogs": copy.files,
                "records": copy.records,
                "bricks": bricks.collect::<Value>(),
            }))?;
        } else {
            let mut text = String::new();
            for (brick, folder) in &copy.bricks {
                writeln!(text, "{} -> {}", Escaped::path(brick), Escaped::path(folder))?;
            }
            let (records, files) =
                (counted(copy.records, "record"), counted(copy.files, "changelog"));
            writeln!(
                text,
                "{records} in {files}; GFIDs, times, modes and numeric owners are kept"
            )?;
            terminal::print_lines(&text)?;
        }
        Ok(ExitStatus::well_if(is_whole))
    }
}

//! The report for a terminal.

use std::fmt::{self, Write as _};

use indicatif::HumanCount;

use super::{StatsReport, shortened};
use crate::cli::terminal::{COLUMNS, unbroken};
use crate::journal::Utc;

const BAR_COLUMNS: u64 = 40;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

pub(super) fn text(report: &StatsReport<'_>) -> Result<String, fmt::Error> {
    let mut text = String::new();
    for (name, value) in &report.summary {
        writeln!(text, "{name:11} {value}")?;
    }
    let width = HumanCount(report.records).to_string().len();
    let count = |count| format!("{:>width$}", HumanCount(count).to_string());
    if !report.activity.is_empty() {
        writeln!(text, "\n{}", report.activity_title)?;
    }
    for (start, counts) in report.activity {
        let eighths = (counts.all() * BAR_COLUMNS * 8).div_ceil(report.busiest_bar()) as usize;
        let line = format!(
            "  {} {} {}{}",
            Utc(*start),
            count(counts.all()),
            "█".repeat(eighths / 8),
            EIGHTHS[eighths % 8]
        );
        writeln!(text, "{}", line.trim_end())?;
    }
    for (title, rows) in &report.rankings {
        writeln!(text, "\n{title}")?;
        for (name, records) in rows {
            // A name that does not fit beside its count is folded onto a line of its own.
            let name = unbroken(shortened(name, COLUMNS - 6));
            writeln!(text, "  {} {:5.1}%  {name}", count(*records), report.percent(*records))?;
        }
    }
    Ok(text)
}

//! The report as one HTML page, with no script and nothing to fetch.

use std::fmt::{self, Display, Write as _};

use indicatif::HumanCount;

use super::{StatsReport, shortened};
use crate::journal::{Finding, Utc};

const MAX_NAME_CHARACTERS: usize = 200;
const MAX_LISTED_GAPS: usize = 100;

const HEAD: &str = concat!(
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n",
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
    "<title>Changelog statistics</title>\n<style>\n",
    include_str!("page.css"),
    "</style>\n</head>\n<body>\n<h1>Changelog statistics</h1>\n",
);

/// Shows text as text, in an element or in a quoted attribute.
struct Html<'a>(&'a str);

impl Display for Html<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            _ => f.write_char(character),
        })
    }
}

pub(super) fn page(report: &StatsReport<'_>, gaps: &[Finding]) -> Result<String, fmt::Error> {
    let mut page = format!("{HEAD}<dl>\n");
    for (name, value) in &report.summary {
        writeln!(page, "<dt>{name}</dt><dd>{}</dd>", Html(value))?;
    }
    page += "</dl>\n";
    activity(&mut page, report, gaps)?;
    if !gaps.is_empty() {
        page += "<h2>Gaps and damage</h2>\n<ul class=\"gaps\">\n";
        for gap in gaps.iter().take(MAX_LISTED_GAPS) {
            writeln!(page, "<li>{}</li>", Html(&gap.to_string()))?;
        }
        if gaps.len() > MAX_LISTED_GAPS {
            page += "<li>There are more; <code>bricklog check</code> lists them all.</li>\n";
        }
        page += "</ul>\n";
    }
    for (title, rows) in &report.rankings {
        writeln!(page, "<h2>{title}</h2>\n<table>")?;
        let most = rows.iter().map(|&(_, records)| records).max().unwrap_or(0).max(1);
        for (name, records) in rows {
            writeln!(
                page,
                "<tr><th>{}</th><td>{}</td><td>{:.1}%</td><td class=\"bar\">\
                 <svg><rect width=\"{:.2}%\" height=\"100%\"/></svg></td></tr>",
                Html(&shortened(name, MAX_NAME_CHARACTERS)),
                HumanCount(*records),
                report.percent(*records),
                100.0 * *records as f64 / most as f64,
            )?;
        }
        page += "</table>\n";
    }
    Ok(page + "</body>\n</html>\n")
}

fn activity(page: &mut String, report: &StatsReport<'_>, gaps: &[Finding]) -> fmt::Result {
    let Some((first, last)) = report.activity.first().zip(report.activity.last()) else {
        return Ok(());
    };
    let (title, most) = (Html(&report.activity_title), report.busiest_bar());
    writeln!(page, "<h2>{title}</h2>\n<p class=\"axis\"><span>{}</span><span>", HumanCount(most))?;
    for kind in ["entry", "meta", "data"] {
        writeln!(page, "<b class=\"{kind}\">■</b> {kind}")?;
    }
    if gaps.iter().any(Finding::is_loss) {
        *page += "<b class=\"gap\">■</b> records are missing\n";
    }
    writeln!(page, "</span></p>\n<svg class=\"chart\" role=\"img\" aria-label=\"{title}\">")?;
    let slot = 100.0 / report.activity.len() as f64;
    for (number, (start, counts)) in report.activity.iter().enumerate() {
        let parts = [("entry", counts.entry), ("meta", counts.meta), ("data", counts.data)];
        let tip = parts.map(|(kind, count)| format!("{} {kind}", HumanCount(count))).join(", ");
        let is_missing = |it: &Finding| {
            matches!(it, Finding::Gap(gap) if it.is_loss() && gap.to.or(gap.from).is_some_and(|to| {
                *start <= to && gap.from.map_or(to, |from| to.min(from + 1)) < start + report.step_seconds
            }))
        };
        write!(page, "<g><title>{}: {tip}</title>", Utc(*start))?;
        if gaps.iter().any(is_missing) {
            let x = number as f64 * slot;
            write!(
                page,
                "<rect class=\"gap\" x=\"{x:.2}%\" width=\"{slot:.2}%\" height=\"100%\"/>"
            )?;
        }
        let (x, width, mut y) = ((number as f64 + 0.1) * slot, 0.8 * slot, 100.0);
        for (kind, count) in parts {
            let height = 100.0 * count as f64 / most as f64;
            y -= height;
            write!(
                page,
                "<rect class=\"{kind}\" x=\"{x:.2}%\" y=\"{y:.2}%\" width=\"{width:.2}%\" height=\"{height:.2}%\"/>"
            )?;
        }
        *page += "</g>\n";
    }
    writeln!(
        page,
        "</svg>\n<p class=\"axis\"><span>{}</span><span>{}</span></p>",
        Utc(first.0),
        Utc(last.0)
    )
}

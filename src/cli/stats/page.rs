//! The report as one HTML page, with no script and nothing to fetch.

use std::fmt::{self, Display, Write as _};

use indicatif::HumanCount;

use super::StatsReport;
use crate::journal::Utc;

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

pub(super) fn page(report: &StatsReport<'_>) -> Result<String, fmt::Error> {
    let mut page = format!("{HEAD}<dl>\n");
    for (name, value) in &report.summary {
        writeln!(page, "<dt>{name}</dt><dd>{}</dd>", Html(value))?;
    }
    page += "</dl>\n";
    activity(&mut page, report)?;
    for (title, rows) in &report.rankings {
        writeln!(page, "<h2>{title}</h2>\n<table>")?;
        let most = rows.iter().map(|&(_, records)| records).max().unwrap_or(0).max(1);
        for (name, records) in rows {
            writeln!(
                page,
                "<tr><th>{}</th><td>{}</td><td>{:.1}%</td><td class=\"bar\">\
                 <svg><rect width=\"{:.2}%\" height=\"100%\"/></svg></td></tr>",
                Html(name),
                HumanCount(*records),
                report.percent(*records),
                100.0 * *records as f64 / most as f64,
            )?;
        }
        page += "</table>\n";
    }
    Ok(page + "</body>\n</html>\n")
}

fn activity(page: &mut String, report: &StatsReport<'_>) -> fmt::Result {
    let Some((first, last)) = report.activity.first().zip(report.activity.last()) else {
        return Ok(());
    };
    let (title, most) = (Html(&report.activity_title), report.busiest_bar());
    writeln!(page, "<h2>{title}</h2>\n<p class=\"axis\"><span>{}</span><span>", HumanCount(most))?;
    for kind in ["entry", "meta", "data"] {
        writeln!(page, "<b class=\"{kind}\">■</b> {kind}")?;
    }
    writeln!(page, "</span></p>\n<svg class=\"chart\" role=\"img\" aria-label=\"{title}\">")?;
    let slot = 100.0 / report.activity.len() as f64;
    for (number, (start, counts)) in report.activity.iter().enumerate() {
        let parts = [("entry", counts.entry), ("meta", counts.meta), ("data", counts.data)];
        let tip = parts.map(|(kind, count)| format!("{} {kind}", HumanCount(count))).join(", ");
        write!(page, "<g><title>{}: {tip}</title>", Utc(*start))?;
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

//! A worker's status in Prometheus's text format.

use prometheus::{GaugeVec, IntCounter, Opts, Registry, TextEncoder};

use crate::format::Escaped;
use crate::worker::{BrickStatus, Phase, Status};

type Measure = fn(&BrickStatus) -> Option<u64>;

pub fn exposition(status: &Status) -> prometheus::Result<String> {
    let registry = Registry::new_custom(Some("bricklog".into()), None)?;
    let gauge = |name, help, labels: &[&str]| {
        let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let (totals, removals) = (status.totals, &status.removals);
    for (name, help, value) in [
        ("records_total", "Changelog records read.", totals.records),
        (
            "operations_total",
            "Names and inodes reconciled, or events published.",
            totals.operations,
        ),
        ("bytes_total", "Bytes of content read, or of events published.", totals.bytes),
        ("retries_total", "Failed tries, of an item or of all the work.", totals.retries),
        ("gaps_total", "Gaps that were met in the logs.", totals.gaps),
        ("removals_total", "Names removed from the mirror.", removals.total),
    ] {
        let counter = IntCounter::new(name, help)?;
        counter.inc_by(value);
        registry.register(Box::new(counter))?;
    }
    for (name, help, value) in [
        (
            "healthy",
            "1 while it keeps up with every brick, with nothing parked.",
            status.is_healthy().into(),
        ),
        ("parked_items", "Items that are parked.", status.parked),
        ("pending_items", "Items that are being retried, and long copies.", status.pending),
        (
            "brake_engaged",
            "1 while removals wait for `bricklog allow`.",
            removals.brake.is_some().into(),
        ),
        (
            "unaccounted_removals",
            "Recent removals that no changelog accounts for.",
            removals.unaccounted,
        ),
        ("keep_seconds", "For how long every change is kept.", removals.keep_seconds.unwrap_or(0)),
        ("kept_files", "Removed and replaced files that are kept.", removals.kept_files),
        ("kept_bytes", "The size of the files and blocks that are kept.", removals.kept_bytes),
    ] {
        gauge(name, help, &[])?.with_label_values::<&str>(&[]).set(value as f64);
    }
    if let Some(complete) = status.complete() {
        let age = crate::journal::now().saturating_sub(complete) as f64;
        let help = "The age of the latest complete checkpoint.";
        gauge("checkpoint_age_seconds", help, &[])?.with_label_values::<&str>(&[]).set(age);
    }
    if let Some(it) = status.headway {
        for (name, help, value) in [
            ("progress_names", "Names that a long job has been through.", Some(it.names)),
            ("progress_bytes", "Content that it has read.", Some(it.bytes)),
            ("progress_names_per_second", "Its average rate.", Some(it.names_per_second())),
            ("progress_bytes_per_second", "Its average rate.", Some(it.bytes_per_second())),
            ("progress_seconds_left", "An estimate of the time to its end.", it.seconds_left),
        ] {
            let gauge = gauge(name, help, &["job_kind"])?;
            value.inspect(|&value| gauge.with_label_values(&[it.job.name()]).set(value as f64));
        }
    }
    let phase = gauge("phase", "1 for the gravest of the bricks' phases.", &["phase"])?;
    let brick_phase = gauge("brick_phase", "1 for the brick's phase.", &["brick", "phase"])?;
    let label = |brick: &BrickStatus| Escaped::path(&brick.brick).to_string();
    for each in Phase::ALL {
        phase.with_label_values(&[each.name()]).set((status.phase() == each).into());
        for brick in &status.bricks {
            let gauge = brick_phase.with_label_values(&[&label(brick), each.name()]);
            gauge.set((brick.phase == each).into());
        }
    }
    let of_bricks: [(_, _, Measure); 4] = [
        ("lag_seconds", "The age of the brick's last complete checkpoint.", |it| {
            Some(crate::journal::now().saturating_sub(it.complete?))
        }),
        ("mark_timestamp_seconds", "The newest rollover that is durable or parked.", |it| it.mark),
        ("backlog_bytes", "Changelog that is yet to be applied.", |it| Some(it.backlog_bytes)),
        ("backlog_files", "Closed changelogs that are yet to be applied.", |it| {
            Some(it.backlog_files)
        }),
    ];
    for (name, help, measure) in of_bricks {
        let gauge = gauge(name, help, &["brick"])?;
        for (brick, value) in status.bricks.iter().filter_map(|it| Some((it, measure(it)?))) {
            gauge.with_label_values(&[label(brick)]).set(value as f64);
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}

//! Parsing on one thread, beside the `glusterchangelog` crate, and the stages after it.
//!
//! `BRICKLOG_BENCH_INPUT` names a folder of ASCII changelogs; the default is a small capture.
#![allow(missing_docs, reason = "criterion's macros make undocumented functions")]

use std::hint::black_box;
use std::path::PathBuf;
use std::sync::Arc;

use bricklog::engine::{Batch, Ordered, View};
use bricklog::format::Records;
use bricklog::journal::{Event, Journal, Origin, TimeRange};
use bricklog::sinks::LineFormat;
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};

fn input() -> Vec<(PathBuf, Vec<u8>)> {
    let folder = std::env::var("BRICKLOG_BENCH_INPUT").unwrap_or("testdata/churn/brick-1".into());
    let events = Journal::open(&[folder], TimeRange::default()).unwrap().events();
    let paths = events.filter_map(|event| match event.unwrap() {
        Event::Piece(piece) if piece.offset() == 0 => Some(piece.origin().file.clone()),
        _ => None,
    });
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

fn records(bytes: &[u8]) -> impl Iterator<Item = bricklog::format::Record<'_>> {
    Records::new(bytes).map(Result::unwrap)
}

fn stages(criterion: &mut Criterion) {
    let files = input();
    let count = files.iter().map(|(_, bytes)| records(bytes).count() as u64).sum();
    let mut group = criterion.benchmark_group("one-thread");
    group.throughput(Throughput::Elements(count)).sample_size(20);

    // Both read each file from the page cache, since the peer takes only a path.
    group.bench_function("parse", |bencher| {
        bencher.iter(|| {
            for (path, _) in &files {
                records(&std::fs::read(path).unwrap()).for_each(|record| _ = black_box(&record));
            }
        });
    });
    group.bench_function("parse-glusterchangelog", |bencher| {
        bencher.iter(|| {
            for (path, _) in &files {
                let path = path.to_str().unwrap().into();
                glusterchangelog::parse(path, |record| _ = black_box(record)).unwrap();
            }
        });
    });

    let origin = Arc::new(Origin::new(0, "bench"));
    let batch = |files: &[(PathBuf, Vec<u8>)]| {
        let mut batch = Batch::default();
        files.iter().flat_map(|(_, bytes)| records(bytes)).for_each(|it| batch.push(&origin, &it));
        batch
    };
    let batches = || files.chunks(12).map(batch).collect::<Vec<_>>();
    group.bench_function("batch", |bencher| bencher.iter(batches));
    group.bench_function("fold", |bencher| {
        let fold =
            |batches: Vec<_>| batches.into_iter().map(|it| Ordered::new(it).len()).sum::<usize>();
        bencher.iter_batched(batches, fold, BatchSize::PerIteration);
    });
    group.bench_function("write-gluster", |bencher| {
        let (mut writer, mut out) = (LineFormat::Gluster.writer(), Vec::new());
        bencher.iter(|| {
            for (_, bytes) in &files {
                out.clear();
                records(bytes).for_each(|record| writer.write(&mut out, &origin, &record));
                black_box(&out);
            }
        });
    });
}

criterion_group!(benches, stages);
criterion_main!(benches);

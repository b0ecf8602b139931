//! Parsing on one thread, beside the `glusterchangelog` crate, and the stages after it.
//!
//! `BRICKLOG_BENCH_INPUT` names a folder of ASCII changelogs; the default is a small capture.
#![allow(missing_docs, reason = "criterion's macros make undocumented functions")]

use std::hint::black_box;
use std::path::PathBuf;
use std::sync::Arc;

use bricklog::engine::{Batch, Ordered, View};
use bricklog::format::Records;
use bricklog::journal::{Event, Journal, Origin, Piece, TimeRange};
use bricklog::sinks::LineFormat;
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};

fn pieces() -> impl Iterator<Item = Piece> {
    let folder = std::env::var("BRICKLOG_BENCH_INPUT").unwrap_or("testdata/churn/brick-1".into());
    let events = Journal::open(&[folder], TimeRange::default()).unwrap().events();
    events.filter_map(|it| if let Event::Piece(piece) = it.unwrap() { Some(piece) } else { None })
}

fn input() -> Vec<(PathBuf, Vec<u8>)> {
    let paths =
        pieces().filter(|piece| piece.offset() == 0).map(|piece| piece.origin().file.clone());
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

    // The peer takes only a path, so each gets at the files in its own way, from the page cache.
    group.bench_function("parse", |bencher| {
        bencher.iter(|| {
            for piece in pieces() {
                assert!(piece.parse(|record| _ = black_box(&record)).is_empty());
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

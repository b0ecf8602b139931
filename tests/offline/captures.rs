//! The changelogs that real bricks wrote.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bricklog::engine::{Ordered, View};
use bricklog::format::{Encoder, Encoding, Format, Record, Records};
use bricklog::journal::{Finding, GapCause, TimeRange};

use crate::model::{self, Tree};
use crate::support::{read, run, testdata};

fn find(folder: &Path, is_wanted: &dyn Fn(&str) -> bool) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if is_wanted(entry.file_name().to_str().unwrap()) {
            found.push(entry.path());
        } else if entry.path().is_dir() {
            found.extend(find(&entry.path(), is_wanted));
        }
    }
    found.sort();
    found
}

fn rolled_files(folder: &Path) -> Vec<PathBuf> {
    find(folder, &|name| name.starts_with("CHANGELOG."))
}

fn encoding(bytes: &[u8]) -> Encoding {
    let Some(Format::Raw(_, encoding)) = Records::new(bytes).format() else { panic!("no header") };
    encoding
}

#[test]
fn every_ascii_capture_equals_the_text_of_libgfchangelog() {
    let references =
        find(&testdata(""), &|name| name.starts_with("brick-") && name[7..] == *".txt");
    assert!(references.len() >= 30);
    for reference in references {
        let brick = reference.with_extension("");
        let mut files = rolled_files(&brick);
        files.retain(|file| encoding(&fs::read(file).unwrap()) == Encoding::Ascii);
        let mut arguments = vec!["dump", "--format", "gluster"];
        arguments.extend(files.iter().map(|file| file.to_str().unwrap()));

        assert!(run(&arguments).stdout == fs::read(&reference).unwrap(), "{brick:?}");
        let again = run(&["dump", "--format", "gluster", reference.to_str().unwrap()]);
        assert!(again.stdout == fs::read(&reference).unwrap(), "{reference:?}");
    }
}

#[test]
fn the_encoder_writes_what_the_bricks_wrote() {
    let mut encodings = BTreeMap::new();
    for file in rolled_files(&testdata("")) {
        let bytes = fs::read(&file).unwrap();
        let mut encoder = Encoder::new(encoding(&bytes));
        for record in Records::new(&bytes).map(Result::unwrap) {
            encoder.push(record.gfid, &record.change).unwrap();
        }
        assert!(encoder.bytes() == bytes, "{file:?}");
        encodings.insert(format!("{:?}", encoding(&bytes)), file);
    }
    assert_eq!(encodings.len(), 2);
}

#[test]
fn a_plain_bricks_net_change_is_a_valid_changelog() {
    for case in ["every-fop", "every-fop-binary", "del-path", "odd-names", "churn", "random"] {
        let files = rolled_files(&testdata(case));
        let contents: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
        let all = contents.iter().flat_map(|bytes| Records::new(bytes)).map(Result::unwrap);
        let records: Vec<Record<'_>> = all.collect();
        let (mut raw, mut planned) = (Tree::default(), Tree::default());
        // A record that `trigger-sync` makes up is refused in both.
        let refused = records.iter().filter(|record| raw.apply(record).is_err()).count();
        let plan = Ordered::new(model::batch(&records));
        assert_eq!(plan.iter().filter(|it| planned.apply(&it.record).is_err()).count(), refused);
        assert_eq!(planned, raw, "{case}");
        assert!(plan.len() < records.len(), "{case}");
    }
}

#[test]
fn churn_nets_out_to_a_few_operations() {
    let brick = testdata("churn/brick-1");
    let [all, net] =
        ["dump", "replay"].map(|it| run(&[it, brick.to_str().unwrap()]).text().lines().count());
    assert!(all > 3000 && net * 100 <= all * 3, "{net} of {all}");
}

#[test]
fn replicas_net_out_as_one_of_them_does() {
    let net = |path: &str| {
        let ran = run(&["replay", "--format", "gluster", path]);
        let mut lines: Vec<String> = ran.text().lines().map(String::from).collect();
        lines.sort();
        lines
    };
    assert_eq!(net("testdata/replica/"), net("testdata/replica/brick-1"));
}

fn causes(case: &str) -> Vec<GapCause> {
    let findings = read(&[&testdata(case)], TimeRange::default()).1.into_iter();
    findings
        .filter_map(|it| if let Finding::Gap(gap) = it { Some(gap.cause) } else { None })
        .collect()
}

#[test]
fn real_gaps_are_found_and_none_is_made_up() {
    let mut expected = vec![GapCause::BrickRestart; 3];
    expected.push(GapCause::ChangelogOff);
    assert_eq!(causes("crash-and-gap"), expected);
    let overwritten = GapCause::Overwritten { epoch: 1_798_172_641, times: 6 };
    assert!(causes("same-second-rollover").contains(&overwritten));
    for case in ["every-fop", "distribute3", "odd-names", "shard", "churn"] {
        assert_eq!(causes(case), [], "{case}");
    }
}

use std::sync::Arc;

use bricklog::format::{
    Change, Encoder, Encoding, Entry, Expected, Fop, Format, MAX_LINE_BYTES, Meta, Mode, Name,
    Ownership, ParseError, Place, Record, Records, Version,
};
use bricklog::journal::Origin;
use bricklog::sinks::LineFormat;
use fastrand::Rng;
use uuid::Uuid;

use crate::support::for_seeds;

const G: &str = "7da3cd42-72a4-46a8-ad87-604a2b9f76a0";
const P: &str = "00000000-0000-0000-0000-000000000001";

fn random_names(rng: &mut Rng) -> Vec<Vec<u8>> {
    let mut name = |_| {
        let awkward = b" %\n\r+\t\\\"DEM.\xFF";
        let byte = |rng: &mut Rng| match rng.u8(1..) {
            b'/' | 128.. => awkward[rng.usize(..awkward.len())],
            byte => byte,
        };
        (0..rng.usize(3..40)).map(|_| byte(rng)).collect()
    };
    (0..8).map(&mut name).collect()
}

fn random_gfid(rng: &mut Rng) -> Uuid {
    uuid::Builder::from_random_bytes(rng.u128(..).to_le_bytes()).into_uuid()
}

/// A file of random records, and the records with their offsets.
fn random_log<'a>(rng: &mut Rng, names: &'a [Vec<u8>]) -> (Vec<u8>, Vec<Record<'a>>) {
    let mut encoder = Encoder::new(if rng.bool() { Encoding::Ascii } else { Encoding::Binary });
    let records = (0..rng.usize(3..12)).map(|_| {
        let [place, to] = [(); 2].map(|()| Place::new(random_gfid(rng), &names[rng.usize(..8)]));
        let ownership = Some(Ownership { mode: Mode(rng.u32(..)), uid: rng.u32(..), gid: 0 });
        let path = rng.bool().then_some(to.name);
        let entries = [
            Entry::Create { place, ownership },
            Entry::Mknod { place, ownership },
            Entry::Mkdir { place, ownership },
            Entry::Symlink { place },
            Entry::Link { place },
            Entry::Rename { from: place, to },
            Entry::Unlink { place, path },
            Entry::Rmdir { place, path },
        ];
        let change = match rng.usize(..12) {
            8 | 9 => Change::Data,
            10 | 11 => Change::Meta(Meta { fop: Some(Fop(rng.u32(..99))), stat: None }),
            index => Change::Entry(entries[index]),
        };
        let record =
            Record { offset: encoder.bytes().len() as u64, gfid: random_gfid(rng), change };
        encoder.push(record.gfid, &change).unwrap();
        record
    });
    let records = records.collect();
    (encoder.bytes().into(), records)
}

fn sound(input: &[u8]) -> Vec<Record<'_>> {
    Records::new(input).collect::<Result<_, _>>().unwrap()
}

fn lines(format: LineFormat, records: &[Record<'_>]) -> Vec<u8> {
    let (mut out, origin) = (Vec::new(), Arc::new(Origin::new(0, "x")));
    records.iter().for_each(|record| format.writer().write(&mut out, &origin, record));
    out
}

fn as_text(input: impl AsRef<[u8]>) -> String {
    let text = String::from_utf8(lines(LineFormat::Gluster, &sound(input.as_ref()))).unwrap();
    text.replace(G, "G").replace(P, "P")
}

fn raw(version: &str, encoding: u8, body: &str) -> String {
    format!("GlusterFS Changelog | version: {version} | encoding : {encoding}\n{body}")
}

#[test]
fn records_survive_both_encodings_and_text() {
    for_seeds(2000, |rng| {
        let names = random_names(rng);
        let (bytes, records) = random_log(rng, &names);
        assert_eq!(sound(&bytes), records);

        // Where every line ends in a carriage return, no reader can tell a name's from a line's.
        let text = [lines(LineFormat::Gluster, &records), format!("D {G}\n").into()].concat();
        let read = sound(&text);
        let pairs = |records: &[Record<'_>]| {
            format!("{:?}", records.iter().map(|it| (it.gfid, it.change)).collect::<Vec<_>>())
        };
        assert_eq!(pairs(&read[..read.len() - 1]), pairs(&records));
    });
}

#[test]
fn json_lines_are_lossless_and_text_is_safe_for_a_terminal() {
    for_seeds(500, |rng| {
        let names = random_names(rng);
        for record in random_log(rng, &names).1 {
            for format in [LineFormat::Text, LineFormat::Jsonl] {
                let line = String::from_utf8(lines(format, &[record])).unwrap();
                assert!(!line.strip_suffix('\n').unwrap().contains(char::is_control), "{line:?}");
            }
            let json = lines(LineFormat::Jsonl, &[record]);
            let json: serde_json::Value = serde_json::from_slice(&json).unwrap();
            assert_eq!(json["offset"], record.offset);
            let Change::Entry(entry) = record.change else { continue };
            let name: Vec<u8> = match json["name_hex"].as_str() {
                None => json["name"].as_str().unwrap().into(),
                Some(hex) => {
                    let pairs = (0..hex.len()).step_by(2).map(|at| &hex[at..at + 2]);
                    pairs.map(|pair| u8::from_str_radix(pair, 16).unwrap()).collect()
                }
            };
            assert_eq!(Name::new(&name), entry.place().name);
        }
    });
}

#[test]
fn every_prefix_is_finished_or_unfinished_and_never_broken() {
    for_seeds(200, |rng| {
        let names = random_names(rng);
        let (bytes, records) = random_log(rng, &names);
        let mut starts: Vec<u64> = records.iter().map(|record| record.offset).collect();
        starts.push(bytes.len() as u64);
        for cut in 1..=bytes.len() as u64 {
            let passed = starts.iter().filter(|&&start| start <= cut).count();
            let mut expected: Vec<_> =
                records[..passed.max(1) - 1].iter().copied().map(Ok).collect();
            if !starts.contains(&cut) {
                let offset = passed.checked_sub(1).map_or(0, |at| starts[at]);
                expected.push(Err(ParseError::Unfinished { offset }));
            }
            assert_eq!(Records::new(&bytes[..cut as usize]).collect::<Vec<_>>(), expected);
        }
    });
}

#[test]
fn damage_costs_only_the_record_that_it_hits() {
    for_seeds(2000, |rng| {
        let names = random_names(rng);
        let (mut bytes, records) = random_log(rng, &names);
        let hit = rng.usize(..records.len() - 1);
        let (start, end) = (records[hit].offset, records[hit + 1].offset);
        bytes[start as usize] = b'?';
        let (read, errors): (Vec<_>, Vec<_>) = Records::new(&bytes).partition(Result::is_ok);
        assert!(read.into_iter().flatten().eq(records.into_iter().filter(|it| it.offset != start)));
        let [Err(ParseError::Broken(damage))] = errors[..] else { panic!("{errors:?}") };
        assert_eq!((damage.offset, damage.skipped_bytes), (start, end - start));
        assert_eq!((damage.expected, damage.found()[0]), (Expected::RecordType, b'?'));
    });
}

#[test]
fn old_versions_and_snapshots_are_read() {
    let v1_0 = raw("v1.0", 2, &format!("E{G}\x0023\0{P}/f\0M{G}\0E{G}\x005\0{P}/f\0"));
    assert_eq!(as_text(&v1_0), "E G CREATE P/f\nM G\nE G UNLINK P/f\n");
    assert_eq!(
        Records::new(v1_0.as_bytes()).format(),
        Some(Format::Raw(Version::V1_0, Encoding::Ascii))
    );
    let v1_1 = raw("v1.1", 2, &format!("E{G}\x006\0{P}/d\0D{G}\0M{G}\x000\0"));
    assert_eq!(as_text(v1_1), "E G RMDIR P/d\nD G\nM G NULL\n");
    assert_eq!(as_text(raw("v1.2", 1, &format!("D{G}\0D{P}\0"))), "D G\nD P\n");
}

#[test]
fn a_deleted_path_may_look_like_a_record() {
    let body = format!("E{G}\x005\0{P}/D{G}\0D{G}\0D{P}\0");
    assert_eq!(as_text(raw("v1.2", 2, &body)), "E G UNLINK P/DG DG\nD P\n");
}

#[test]
fn a_sign_extended_mode_is_kept_and_masked() {
    let log = raw("v1.2", 2, &format!("E{G}\x0023\x004294934948\x000\x000\0{P}/f\0"));
    let Change::Entry(entry) = sound(log.as_bytes())[0].change else { panic!() };
    let mode = entry.ownership().unwrap().mode;
    assert_eq!((mode.stored(), mode.masked()), (4_294_934_948, 0o100_644));
}

#[test]
fn every_text_form_reads_as_the_clean_one() {
    let clean = "E G SYMLINK P/a%20b+c\nD G\n";
    for text in [
        format!("E {G} SYMLINK {P}%2Fa%20b%2Bc\nD {G}\n"),
        format!("E {G} SYMLINK {P}%2Fa+b%2Bc\nD {G}\n"),
        format!("\u{FEFF}E {G} SYMLINK {P}/a%20b+c\r\n\r\nD {G}\r\n\r\n"),
        format!("\n\nE {G} SYMLINK {P}/a%20b+c \n  \nD {}", G.to_uppercase()),
    ] {
        assert_eq!(as_text(text), clean);
    }
    let crawl = "M G SETATTR 1 2 33188 1.5 1500000000.25\nM G SETATTR 1 2 33188\n";
    assert_eq!(as_text(crawl.replace(" G ", &format!(" {G} "))), crawl);
}

#[test]
fn impossible_names_and_overlong_fields_are_damage() {
    let first_error = |input: String| match Records::new(input.as_bytes()).find_map(Result::err) {
        Some(ParseError::Broken(damage)) => damage.expected,
        other => panic!("{other:?}"),
    };
    for name in ["", ".", "..", "../x", "a/b", &"n".repeat(1025)] {
        assert_eq!(
            first_error(raw("v1.2", 2, &format!("E{G}\x009\0{P}/{name}\0"))),
            Expected::Name
        );
        let escaped = name.replace('/', "%2F").replace('.', "%2E");
        assert_eq!(first_error(format!("D {G}\nE {G} LINK {P}/{escaped}\n")), Expected::Name);
    }
    assert_eq!(first_error(raw("v1.2", 2, &format!("M{G}\x004294967296\0"))), Expected::Number);
    assert_eq!(first_error(raw("v1.3", 2, &format!("D{G}\0"))), Expected::Version);
    let long = format!("D {G}\n{}\n", "x".repeat(MAX_LINE_BYTES + 1));
    assert_eq!(first_error(long), Expected::ShorterLine);
}

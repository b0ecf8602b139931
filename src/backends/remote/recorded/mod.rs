//! Each released protocol version, byte for byte.
//!
//! The real near end has a conversation with the real `serve`, which answers from [`fakes`]. A tap
//! between them tells each that the other speaks the version in question, and writes down every
//! message. So both what is sent and what is understood must be as in the recording.
//!
//! A recording in `tests/formats` is never changed. `RECORD=1` writes one that is not there yet.

mod custody_calls;
pub(super) mod fakes;
mod undo_calls;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use uuid::Uuid;

use super::serve::{Served, serve_with};
use super::serve_bricks::ServedBricks;
use super::wire::frames::MessageReader;
use super::wire::messages::Request;
use super::wire::{VERSION, v1};
use super::{Host, Link, RemoteDestination};
use crate::backends::gluster::brick::{
    Batch, Brick, Copy, DirectoryQuery, DirectoryReply, Question, Reply, Spares,
};
use crate::journal::{GapCause, TailEvent};
use crate::mirror::{
    Area, Body, Destination, Dirent, Inode, Kind, NewInode, Node, Opening, Route, Stamp, Tenancy,
    is_raced,
};
use crate::schema::Layout;
use fakes::{Bytes, FakeTree, FakeVolume, OWNER, attributes, attributes_in, gfid};

/// The messages of one direction, in hex.
type Transcript = Arc<Mutex<Vec<String>>>;

/// Passes one direction on, with `version` in its greeting, and knows the framing for itself.
fn tap(
    from: impl Read,
    mut to: impl Write,
    version: u32,
    transcript: &Transcript,
) -> io::Result<()> {
    let (mut from, mut greeting) = (BufReader::new(from), String::new());
    from.read_line(&mut greeting)?;
    let own = greeting.strip_prefix("bricklog protocol ").unwrap().strip_suffix('\n').unwrap();
    assert!(own.parse::<u32>().unwrap() >= version);
    writeln!(to, "bricklog protocol {version}")?;
    let (mut from, mut to) = (zstd::Decoder::with_buffer(from)?, zstd::Encoder::new(to, 1)?);
    loop {
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        let mut message = vec![0; u32::from_le_bytes(length) as usize];
        from.read_exact(&mut message)?;
        if !message.is_empty() {
            transcript.lock().unwrap().push(message.iter().map(|it| format!("{it:02x}")).collect());
        }
        to.write_all(&[&length[..], &message].concat()).and_then(|()| to.flush())?;
    }
}

fn open(request: Request) -> io::Result<Served> {
    Ok(match request {
        Request::OpenBricks(_) => Served::Bricks(ServedBricks::of(FakeVolume, true)),
        _ => Served::Tree(Box::new(FakeTree)),
    })
}

/// The requests and then the replies of one connection.
fn record(title: &str, version: u32, talk: impl FnOnce(Link)) -> String {
    let transcript: [Transcript; 2] = Default::default();
    let [(requests_in, requests_out), (replies_in, replies_out)] =
        transcript.clone().map(|transcript| {
            let ((from, input), (output, to)) = (io::pipe().unwrap(), io::pipe().unwrap());
            std::thread::spawn(move || tap(from, to, version, &transcript));
            (input, output)
        });
    std::thread::spawn(move || serve_with(requests_out, replies_in, open));
    talk(Link::over("far", None, (requests_in, replies_out, io::empty()), None).unwrap());
    let [requests, replies] = transcript.map(|transcript| transcript.lock().unwrap().clone());
    format!("# {title}\n> {}\n< {}\n", requests.join("\n> "), replies.join("\n< "))
}

fn at(name: &str) -> Route {
    Route::top(Area::Tree).join(name.as_bytes())
}

fn use_directory(link: Link, version: u32) {
    let to = RemoteDestination::over(link, &Request::OpenDirectory("/backup".into())).unwrap();
    assert!(to.properties().keeps_gfids && to.properties().layout == 77);
    assert_eq!(to.tenancy().unwrap(), Tenancy::Mirror(OWNER));
    to.claim(OWNER).and(to.probe()).and(to.sync()).unwrap();
    assert_eq!(to.probe_space().unwrap_err().raw_os_error(), Some(28));
    assert_eq!(to.look(&at("a")).unwrap(), FakeTree.look(&at("a")).unwrap());
    assert_eq!(to.look(&Route::top(Area::Kept)).unwrap(), None);
    assert_eq!(to.list(&Route::top(Area::Holding)).unwrap(), [&b"a"[..], b"\xff"]);
    assert_eq!(to.attributes(&at("a")).unwrap(), attributes_in(version));
    to.set_attributes(&at("a"), Stamp(5), &attributes()).unwrap();
    assert!(is_raced(&to.rename(&at("a"), &at("b")).unwrap_err()));
    assert_eq!(to.link(&at("a"), &at("b")).unwrap_err().to_string(), "far: no links");
    for kind in [Kind::Directory, Kind::File, Kind::Symlink, Kind::Special] {
        to.remove(&at("a"), kind).unwrap();
    }
    assert!(to.holds(&at("a"), Stamp(5), &Bytes::large(1).body()).unwrap());

    let (metadata, basis) = (attributes(), (at("old"), Stamp(5)));
    let small = Bytes::small().body();
    for body in [Body::Directory, Body::Symlink(b"target".into()), Body::Special(259), small] {
        let new = NewInode::bare(gfid(3), 0o100644, &body);
        let new = NewInode { attributes: Some(&metadata), is_unheld: true, ..new };
        assert_eq!(to.make(&at("new"), new).unwrap(), Stamp(6));
    }
    // The first block is as in the old copy, and the second is not.
    let from = Inode::new(attributes(), Bytes::large(2).body());
    let new = NewInode { basis: Some(&basis), ..NewInode::bare(gfid(3), 0, &from.body) };
    to.make(&at("new"), new).unwrap();
    let whole = 0..from.body.size();
    to.rewrite(&at("old"), Stamp(5), &from, std::slice::from_ref(&whole)).unwrap();
    let broken = Bytes { is_sound: false, ..Bytes::large(2) }.body();
    to.make(&at("new"), NewInode::bare(gfid(3), 0, &broken)).unwrap_err();
    let clone = to.clone_file(&at("old"), Stamp(5), &at("new")).unwrap();
    assert_eq!(clone, (version >= 2).then_some(Stamp(7)));
    undo_calls::make_all(&to, version);
    custody_calls::make_all(&to, version);
}

fn use_volume(link: Link) {
    let request = Request::OpenVolume("host:copy".into());
    assert_eq!(RemoteDestination::over(link, &request).unwrap().properties().volume, Some(gfid(9)));
}

fn use_bricks(link: Link, version: u32) {
    let host = Host::over(link, "data").unwrap();
    assert_eq!(host.describe().unwrap(), fakes::description());
    assert!(host.runs_gsyncd("copy").unwrap());
    let brick = host.brick("/brick".as_ref(), "far:/brick".as_ref()).unwrap();
    assert_eq!(brick.probe().unwrap().layout, Some(Some(16..=32)));
    let places = [(gfid(2), Dirent::new(gfid(1), "docs"))];
    let look = |directory, want| brick.look_in(directory, &places, &want).unwrap();
    assert!(matches!(
        look(gfid(2), DirectoryQuery::Entry(b"a".into())),
        DirectoryReply::Entry(Some(_))
    ));
    assert!(
        matches!(look(gfid(2), DirectoryQuery::Names), DirectoryReply::Names(names) if names.len() == 2)
    );
    assert!(
        matches!(look(gfid(2), DirectoryQuery::CopyMetadata), DirectoryReply::CopyMetadata(it) if it.attributes == attributes_in(version))
    );
    assert!(matches!(look(Uuid::nil(), DirectoryQuery::Names), DirectoryReply::Lost(_)));
    assert!(brick.trace(gfid(3)).unwrap().unwrap().is_alive);
    assert!(brick.open(Node { gfid: Uuid::nil(), kind: Kind::File }).unwrap().is_none());
    let copy = brick.open(Node { gfid: gfid(3), kind: Kind::File }).unwrap().unwrap();
    assert_eq!((copy.facts.attributes, copy.facts.size), (attributes_in(version), 4));
    let hash = copy.content.as_ref().unwrap().hash(&crate::mirror::hash::Hash::Sha256(4)).unwrap();
    // As `printf text | sha256sum` begins.
    assert_eq!(hash.map(|it| [it[0], it[1], it[2]]), (version >= 2).then_some([0x98, 0x2d, 0x9e]));
    assert_eq!(brick.renamed_since(15).ok(), (version >= 2).then(|| vec![gfid(2)]));
    let mut bytes = [0; 4];
    copy.content.unwrap().read_at(&mut bytes, 0).unwrap();
    assert_eq!(&bytes, b"text");
    assert_eq!(brick.may_blame(gfid(3)).unwrap(), version == 1);
    assert_eq!(brick.georep_mark(gfid(9)).unwrap(), Some(1_700_000_000));
    brick.set_georep_mark(gfid(9), 1_700_000_015).unwrap();

    let (mut log, mut records, mut causes) =
        (brick.log(None, Spares::default()).unwrap(), 0, Vec::new());
    log.refresh().unwrap();
    while let Some(event) = log.next_event().unwrap() {
        match event {
            TailEvent::Piece(piece) => assert_eq!(piece.parse(|_| records += 1), []),
            TailEvent::Gap(gap) => causes.push(gap.cause),
            TailEvent::Rolled => {}
        }
    }
    assert_eq!(records, 16);
    assert_eq!(causes[..2], [GapCause::ClockWentBack, GapCause::IndexReplaced]);
    assert_eq!(causes[2], GapCause::Reported { what: "why".into() });
    assert!(log.last_closed_piece().unwrap().is_none());
    let resumed = brick.log(Some(log.position().clone()), Spares::default()).unwrap();
    assert_eq!(resumed.position(), log.position());
    assert_eq!(brick.mount(), (version >= 2).then_some(14));
    use_batch(&*brick, version);
}

/// The recording also shows that the content which came along is not asked for again.
fn use_batch(brick: &dyn Brick, version: u32) {
    let file =
        Opening { needs_content: true, ..Opening::of(Node { gfid: gfid(3), kind: Kind::File }) };
    let batch = Batch::of([
        Question::Probe,
        Question::LookIn(gfid(2), DirectoryQuery::Entry(b"link".into())),
        Question::LookIn(gfid(2), DirectoryQuery::ChangedSince(1_700_000_000)),
        Question::Trace(gfid(3)),
        Question::Open(file),
        Question::Open(Opening { copied: Some(1 << 64 | 9), ..file }),
    ]);
    let Some(mut sent) = brick.send(&batch, true) else { return assert_eq!(version, 1) };
    let replies = sent.wait(std::time::Duration::from_secs(60)).unwrap().unwrap();
    let [
        Ok(Reply::Probe(_)),
        Ok(Reply::LookIn(DirectoryReply::LinkFile)),
        Ok(Reply::LookIn(DirectoryReply::Changed(true, _))),
        Ok(Reply::Trace(Some(_))),
        Ok(Reply::Open(Some(copy))),
        Ok(Reply::Open(Some(_))),
    ] = &replies[..]
    else {
        panic!("the replies do not fit");
    };
    let mut bytes = [0; 4];
    copy.content.as_ref().unwrap().read_at(&mut bytes, 0).unwrap();
    assert_eq!(&bytes, b"text");
}

fn compare_with_recording(version: u32) {
    let conversations = [
        record("a directory", version, |link| use_directory(link, version)),
        record("a volume", version, use_volume),
        record("bricks", version, |link| use_bricks(link, version)),
    ];
    let (now, file) = (conversations.concat(), format!("tests/formats/protocol-{version}.txt"));
    if std::env::var_os("RECORD").is_some() && !Path::new(&file).exists() {
        std::fs::write(&file, &now).unwrap();
    }
    let recorded = std::fs::read_to_string(&file).unwrap();
    for (number, (now, recorded)) in now.lines().zip(recorded.lines()).enumerate() {
        assert_eq!(now, recorded, "line {} of {file}", number + 1);
    }
    assert_eq!(now.lines().count(), recorded.lines().count());
}

#[test]
fn version_1_is_spoken_as_it_was_released() {
    compare_with_recording(1);
}

#[test]
fn version_2_is_spoken_as_it_was_recorded() {
    compare_with_recording(2);
}

#[test]
fn no_version_passes_a_bad_copy_off_as_sound() {
    for version in 1..=VERSION {
        record("", version, |link| {
            let host = Host::over(link, "data").unwrap();
            let brick = host.brick("/brick".as_ref(), "far:/brick".as_ref()).unwrap();
            let copy = brick.open(Node { gfid: gfid(fakes::BAD), kind: Kind::File });
            let Copy { facts, content } = copy.unwrap().unwrap();
            assert_eq!((facts.is_dirty, facts.is_bad), (version == 1, version > 1));
            let error = content.unwrap().read_at(&mut [0; 4], 0).unwrap_err();
            assert!(error.to_string().contains("marked bad"));
        });
    }
}

#[test]
fn version_1_is_not_told_of_link_files() {
    record("", 1, |link| {
        let brick = Host::over(link, "data").unwrap().brick("/brick".as_ref(), "far".as_ref());
        let reply = brick.unwrap().look_in(gfid(2), &[], &DirectoryQuery::Entry(b"link".into()));
        assert!(matches!(reply, Ok(DirectoryReply::Entry(None))));
    });
}

#[test]
fn a_later_peer_is_spoken_to_in_the_highest_version_known() {
    assert_eq!(MessageReader::open(&b"bricklog protocol 99\n"[..], 100).unwrap().version, VERSION);
}

#[test]
fn a_message_may_span_frames_and_follow_noise_and_heartbeats() {
    let frames = b"\0\0\0\0\x03\0\0\x80\x05ab\x03\0\0\0cde";
    let mut stream = b"Welcome\nbricklog protocol 1\n".to_vec();
    zstd::stream::copy_encode(&frames[..], &mut stream, 1).unwrap();
    let mut reader = MessageReader::open(&stream[..], 100).unwrap();
    assert_eq!(reader.receive::<String>().unwrap().unwrap(), "abcde");
    assert_eq!(reader.receive::<String>().unwrap(), None);
}

#[test]
fn an_empty_destination_is_not_taken_for_a_foreign_one() {
    let sent = [Tenancy::Empty, Tenancy::Foreign].each_ref().map(v1::Tenancy::pack);
    assert_eq!(postcard::to_stdvec(&sent).unwrap(), [0, 1]);
}

//! Every kind of message to and from an undo log.

use super::fakes::attributes;
use crate::mirror::undo::{
    Call, Clock, Departure, Intent, Item, Logged, Occasion, Query, Removal, Reply, Shape, Summary,
    Version,
};
use crate::mirror::{Destination, Held, Kind, Stamp};

fn logged() -> Option<Logged> {
    Some(Logged { brick: Some(b"/b".into()), changelog: b"C".into(), opened_at: 1 })
}

pub fn reply_to(call: &Call) -> Reply {
    let path = || b"a".to_vec();
    match call {
        Call::Announce(_) | Call::Ask(_) => Reply::Done,
        Call::More => {
            let shapes = [
                Shape::Directory,
                Shape::File { size: 1 },
                Shape::Symlink(path()),
                Shape::Special(2),
            ];
            let done =
                shapes.map(|shape| Item::Done(path(), Version { attributes: attributes(), shape }));
            let removal = Removal {
                path: path(),
                time_ms: 3,
                kind: Kind::Symlink,
                size: 4,
                logged: logged(),
                is_replaced: false,
                is_restorable: true,
            };
            let others = [
                Item::Checkpoint { time_ms: 5, complete_ms: 6 },
                Item::Directory(path(), None),
                Item::File(path()),
                Item::Data(7, vec![8].into()),
                Item::Zeros(9..10),
                Item::Link { path: path(), first: b"b".into() },
                Item::Problem(path(), "why".into()),
                Item::Note("note".into()),
                Item::Removal(removal),
            ];
            Reply::Items(done.into_iter().chain(others).collect())
        }
        _ => Reply::Summary(Summary {
            keep_seconds: Some(1),
            has_checkpoint: true,
            kept_files: 2,
            kept_bytes: 3,
            has_work: false,
            warnings: vec!["full".into()],
        }),
    }
}

pub fn make_all(to: &dyn Destination, version: u32) {
    let (clock, route) = (Clock { wall_ms: 1, boot: 2, uptime_ms: 3 }, || super::at("a"));
    let held = Held::new(Kind::File, Stamp(4));
    let departure =
        Departure { route: route(), held, time_ms: 5, logged: logged(), is_replaced: true };
    let intents = vec![
        Intent::Name(route()),
        Intent::Inode(route(), Stamp(6)),
        Intent::Removal(departure.clone()),
        Intent::Overwrite(departure, super::gfid(1)),
    ];
    let occasions = [
        Occasion::Checkpoint { complete_ms: 7 },
        Occasion::Quiet { since_ms: 8 },
        Occasion::Doubt { since_ms: 9 },
        Occasion::Pause,
    ];
    let queries = [
        Query::At { time_ms: 10, now_ms: 11, paths: vec![b"a".into()], with_content: true },
        Query::Deleted { since_ms: 12, paths: Vec::new(), with_content: false },
        Query::Removals { since_ms: 13, path: b"a".into() },
    ];
    let calls =
        [Call::Begin { keep_seconds: Some(14), clock }, Call::Announce(intents), Call::More];
    let tends = occasions.map(|it| Call::Tend(clock, Some(it)));
    for call in calls.into_iter().chain(tends).chain(queries.map(Call::Ask)) {
        let expected = if version < 2 {
            "Err(Unsupported)".into()
        } else {
            format!("Ok({:?})", reply_to(&call))
        };
        assert_eq!(format!("{:?}", to.undo(call).map_err(|it| it.kind())), expected);
    }
}

//! Every kind of message about who holds a mirror, and about its files' times and hashes.

use super::fakes::OWNER;
use crate::mirror::custody::{Appraisal, Call, Recovery, Reply, Standing, Title};
use crate::mirror::hash::Hash;
use crate::mirror::{Destination, Stamp};

fn recovery() -> Recovery {
    Recovery::parse(
        "point 1\nadvanced 2\nseen 3\nsource a\nworker b\nrunning true\nguarded true\nend\n",
    )
}

pub fn reply_to(call: &Call) -> Reply {
    let title =
        Some(Title { volume: OWNER.volume, state: OWNER.state, epoch: 4, promoted_at: Some(5) });
    let (hosts, is_read_only) = (vec!["c".into()], Some(false));
    match call {
        Call::Record(_) => Reply::Done,
        Call::ChangedAt(_) => Reply::ChangedAt(6, true),
        Call::Hash(..) => Reply::Hash([7; 32]),
        Call::Appraise => Reply::Appraisal(Appraisal {
            free_bytes: 12,
            folds_case: false,
            user_xattrs: Some(true),
            acls: Some(false),
            owners: None,
        }),
        _ => Reply::Standing(
            Standing { title, recovery: recovery(), is_held: true, hosts, is_read_only }.into(),
        ),
    }
}

pub fn make_all(to: &dyn Destination, version: u32) {
    let hashes =
        [Hash::Sha256(8), Hash::Sparse(9..10)].map(|it| Call::Hash(super::at("a"), Stamp(11), it));
    let calls = [
        Call::Look,
        Call::Record(recovery()),
        Call::Promote,
        Call::Demote,
        Call::ChangedAt(super::at("a")),
    ];
    for call in calls.into_iter().chain(hashes).chain([Call::Appraise]) {
        let expected = if version < 2 {
            "Err(Unsupported)".into()
        } else {
            format!("Ok({:?})", reply_to(&call))
        };
        assert_eq!(format!("{:?}", to.custody(call).map_err(|it| it.kind())), expected);
    }
}

//! Reading the journal of removals, and bringing back the files that it names.

use std::collections::BTreeMap;
use std::io;

use hashbrown::{HashMap, HashSet};

use super::answer::{Out, is_within, steadily};
use super::finder::Finder;
use super::format::{self, Contents, Entry, Frames, Removed};
use super::recorder::version_of;
use crate::mirror::undo::{Item, Removal, Vault};
use crate::mirror::{Area, Body, Kind, OWN_FOLDER, Route, Stamp};

struct Gone {
    path: Vec<u8>,
    removed: Removed,
    is_restorable: bool,
    /// Where its inode is, unless it is a directory.
    route: Option<Route>,
}

/// The path that a route stands for. `held` has those of the names in holding.
fn path_of(route: &Route, held: &HashMap<Vec<u8>, Vec<u8>>) -> Vec<u8> {
    let first = route.names().next().unwrap_or_default();
    match (route.area, held.get(first)) {
        (Area::Tree, _) => route.path.clone(),
        (_, Some(path)) => [path, &route.path[first.len()..]].concat(),
        _ => [OWN_FOLDER.as_bytes(), b"/holding/", &route.path].concat(),
    }
}

/// The removals that took place, oldest first.
fn read(vault: &dyn Vault, since_ms: u64, paths: &[Vec<u8>], out: &Out) -> io::Result<Vec<Gone>> {
    let (announced, remarks) = steadily(|_| read_journal(vault, since_ms, paths))?;
    // An entry is written before its removal, so one that failed is there once for each try.
    let (finder, mut seen, mut gone) = (Finder::new(vault), HashSet::new(), Vec::new());
    for it in announced.into_iter().rev() {
        let Removed { ref route, stamp, .. } = it.removed;
        // Among so many looks, some meet a busy worker's move. So each is tried again by itself.
        let look = |_| finder.at(Some(route.clone()), stamp);
        if seen.insert((it.path.clone(), stamp)) && steadily(look)?.is_none() {
            gone.push(it);
        }
    }
    gone.reverse();
    steadily(|_| find_kept(vault, &mut gone))?;
    remarks.into_iter().try_for_each(|it| out.send(it)).map(|()| gone)
}

/// Also returns what there is to say about the journal itself.
fn read_journal(
    vault: &dyn Vault,
    since_ms: u64,
    paths: &[Vec<u8>],
) -> io::Result<(Vec<Gone>, Vec<Item>)> {
    let (contents, mut remarks) = (Contents::of(vault)?, Vec::new());
    let (newest, durable) = contents.ledger.as_ref().map_or((0, 0), |it| it.removals);
    let (mut held, mut all) = (HashMap::new(), Vec::new());
    let lost = (durable > 0 && Some(&newest) > contents.removals.last()).then_some(newest);
    for number in contents.removals.iter().copied().chain(lost) {
        let (route, durable) =
            (format::removals(number), if number == newest { durable } else { 0 });
        let frames = Frames::read(vault, &route, 0, durable)?;
        let Frames { values, damage, .. } =
            frames.unwrap_or_else(|| Frames::parse(&[], 0, durable));
        if let Some(offset) = damage {
            let why =
                format!("damaged or cut short at byte {offset}, so some removals are not known");
            remarks.push(Item::Problem(format::shown(&route).into(), why));
        }
        for entry in values.into_iter().flat_map(|(entries, _)| entries) {
            match entry {
                Entry::Held { name, from } => _ = held.insert(name, path_of(&from, &held)),
                Entry::Removed(removed) => {
                    let path = path_of(&removed.route, &held);
                    let is_wanted = paths.is_empty() || paths.iter().any(|it| is_within(&path, it));
                    if is_wanted && removed.time_ms >= since_ms {
                        all.push(Gone { path, removed, is_restorable: false, route: None });
                    }
                }
            }
        }
    }
    if contents.removals.first().is_some_and(|&oldest| oldest > 0) {
        remarks.push(Item::Note(
            "the journal has been cut back, and lacks the oldest removals".into(),
        ));
    }
    Ok((all, remarks))
}

fn find_kept(vault: &dyn Vault, gone: &mut [Gone]) -> io::Result<()> {
    let (mut finder, segments) = (Finder::new(vault), Contents::of(vault)?.segments);
    let mut linked = Vec::new();
    for it in gone {
        // An earlier try may have found it in a segment that has expired since.
        (it.route, it.is_restorable) = (None, false);
        let Removed { stamp, kind, segment, has_other_names, .. } = it.removed;
        let Some(first) = segment.filter(|it| segments.contains(it)) else { continue };
        if kind != Kind::Directory {
            let kept_in = finder.segment_of(stamp)?.filter(|&number| number >= first);
            it.route = kept_in.map(|number| format::kept(number, stamp));
        }
        it.is_restorable = kind == Kind::Directory || it.route.is_some();
        linked.extend((has_other_names && !it.is_restorable).then_some(it));
    }
    if !linked.is_empty() {
        finder.search(&linked.iter().map(|it| it.removed.stamp).collect());
    }
    for it in linked {
        it.route = finder.found.get(&it.removed.stamp).cloned();
        it.is_restorable = it.route.is_some();
    }
    Ok(())
}

pub(super) fn list(vault: &dyn Vault, since_ms: u64, path: Vec<u8>, out: &Out) -> io::Result<()> {
    for Gone { path, removed, is_restorable, .. } in read(vault, since_ms, &[path], out)? {
        let Removed { time_ms, kind, size, logged, is_replaced, .. } = removed;
        let removal = Removal { path, time_ms, kind, size, logged, is_replaced, is_restorable };
        out.send(Item::Removal(removal))?;
    }
    Ok(())
}

pub(super) fn restore(
    vault: &dyn Vault,
    since_ms: u64,
    paths: &[Vec<u8>],
    with_content: bool,
    out: &Out,
) -> io::Result<()> {
    // By their names, so that a directory comes just before what is in it.
    let names = |path: &[u8]| Vec::from_iter(path.split(|&byte| byte == b'/').map(Vec::from));
    let (kept, unkept): (Vec<_>, Vec<_>) =
        read(vault, since_ms, paths, out)?.into_iter().partition(|it| it.is_restorable);
    let last = BTreeMap::from_iter(kept.into_iter().map(|it| (names(&it.path), it)));
    let unkept = unkept.iter().filter(|it| !last.contains_key(&names(&it.path)));
    let unkept = HashSet::<_>::from_iter(unkept.map(|it| &it.path)).len();
    if unkept > 0 {
        out.send(Item::Note(format!(
            "{unkept} of the removed names were not kept, or have expired"
        )))?;
    }
    if let Some(path) = paths.iter().find(|top| !last.values().any(|it| is_within(&it.path, top))) {
        let path = crate::format::Escaped(path);
        return Err(io::Error::other(format!("nothing that was removed at `{path}` is kept")));
    }
    let (mut directories, mut sent) = (HashSet::new(), HashMap::new());
    for (names, gone) in &last {
        for depth in 0..names.len() {
            let route = Route { area: Area::Tree, path: names[..depth].join(&b'/') };
            if directories.insert(route.path.clone()) {
                let is_directory = vault.look(&route)?.is_some_and(|it| it.kind == Kind::Directory);
                let attributes = is_directory.then(|| vault.attributes(&route).ok()).flatten();
                out.send(Item::Directory(route.path, attributes))?;
            }
        }
        let Gone { path, removed: Removed { stamp, attributes, .. }, route, .. } = gone;
        let Some(route) = route else {
            directories.insert(path.clone());
            out.send(Item::Directory(path.clone(), attributes.clone()))?;
            continue;
        };
        if let Some(first) = sent.get(stamp) {
            out.send(Item::Link { path: path.clone(), first: Vec::clone(first) })?;
        } else if out
            .or_problem(path, send(vault, (route, *stamp), path, with_content, out))?
            .is_some()
        {
            sent.insert(*stamp, path.clone());
        }
    }
    Ok(())
}

fn send(
    vault: &dyn Vault,
    (route, stamp): (&Route, Stamp),
    path: &[u8],
    with_content: bool,
    out: &Out,
) -> io::Result<()> {
    let held = vault.look(route)?.ok_or_else(|| io::Error::other("it has expired meanwhile"))?;
    let version = version_of(vault, route, held)?;
    if let Body::File { content, .. } = vault.read_copy(route, stamp)? {
        out.send(Item::File(path.into()))?;
        out.content(&*content, if with_content { held.size } else { 0 })?;
    }
    out.send(Item::Done(path.into(), version))
}

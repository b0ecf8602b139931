//! Tables of facts, and the steps that they must lead to. An inode is one letter, `/` is the top,
//! and a name is its parent's letter and its own text.

use hashbrown::HashMap;
use uuid::Uuid;

use super::Occupant;
use super::copies::{self, ContentStep, FileFacts, FileName};
use super::directories::{self, DirectoryFacts, Placed, Standing};
use super::names::{self, NameFacts, NameStep};
use super::removals::{self, Leaving, Reason, Removal};
use crate::format::ROOT_GFID;
use crate::mirror::model::{Area, Dirent, HOLDING, Held, Indexed, Kind, Node, Route};
use crate::mirror::pending::Needs;
use crate::mirror::rules::Policy;
use crate::mirror::{Excludes, Properties};

fn gfid(letter: char) -> Uuid {
    match letter {
        '/' => ROOT_GFID,
        '~' => HOLDING,
        _ => Uuid::from_u128(letter as u128),
    }
}

fn letter(id: Uuid) -> char {
    ['/', '~'].into_iter().find(|&it| gfid(it) == id).unwrap_or(id.as_u128() as u8 as char)
}

fn name(text: &str) -> Dirent {
    Dirent::new(gfid(text.chars().next().unwrap()), &text[1..])
}

fn show(name: &Dirent) -> String {
    format!("{}{}", letter(name.parent), name.name.escape_ascii())
}

fn held(kind: Kind, stamp: char) -> Held {
    Held::new(kind, gfid(stamp).into())
}

/// The indexed copy of an inode that lives.
fn living(kind: Kind, inode: char) -> Occupant {
    Occupant { held: held(kind, inode), gfid: Some(gfid(inode)), lives: true }
}

fn dead(kind: Kind, inode: char) -> Occupant {
    Occupant { lives: false, ..living(kind, inode) }
}

fn unindexed(kind: Kind) -> Occupant {
    Occupant { held: held(kind, '?'), gfid: None, lives: false }
}

mod of_directories {
    use super::*;
    use Kind::{Directory, File};

    type Row = (char, DirectoryFacts);

    fn new(inode: char, wanted_at: &str, occupant: Option<Occupant>) -> Row {
        (inode, DirectoryFacts { wanted_at: Some(name(wanted_at)), occupant, ..Default::default() })
    }

    fn copied(inode: char, wanted_at: &str, occupant: Option<Occupant>) -> Row {
        (inode, DirectoryFacts { copy: Some(b"old".into()), ..new(inode, wanted_at, occupant).1 })
    }

    fn in_place(inode: char, at: &str) -> Row {
        copied(inode, at, Some(living(Directory, inode)))
    }

    /// The steps, and then each directory that does not end up ready. `?` is one left for later.
    fn plan(rows: &[Row], policy: &Policy<'_>) -> String {
        let facts = rows.iter().map(|(inode, facts)| (gfid(*inode), facts.clone())).collect();
        let mut placed = HashMap::from([(ROOT_GFID, Placed::top())]);
        let steps = directories::plan(&facts, policy, &mut placed).into_iter().map(|step| {
            let action = format!("{:?}", step.action);
            let action = action.split('(').next().unwrap();
            format!("{} {action} {} {}", step.wave, letter(step.directory), show(&step.to))
        });
        let others = rows.iter().filter_map(|&(inode, _)| match placed.get(&gfid(inode)) {
            Some(it) if it.standing == Standing::Ready => None,
            Some(it) => Some(format!("{inode} {:?}", it.standing)),
            None => Some(format!("{inode} ?")),
        });
        steps.chain(others).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn steps_come_in_waves_that_no_move_can_turn_into_a_cycle() {
        let in_doubt = |(inode, facts): Row| (inode, DirectoryFacts { is_in_doubt: true, ..facts });
        let at = |inode| Some(living(Directory, inode));
        let cases = [
            ("nothing has moved", vec![in_place('A', "/a"), in_place('B', "Ab")], ""),
            (
                "new directories are made a level at a time, whatever the order of the log",
                vec![
                    new('C', "Bc", None),
                    new('B', "Ab", None),
                    new('A', "/a", None),
                    new('D', "/d", None),
                ],
                "0 Make A /a, 0 Make D /d, 1 Make B Ab, 2 Make C Bc",
            ),
            ("a rename", vec![copied('A', "/b", None)], "0 Move A /b"),
            (
                "a parent and its child change roles",
                vec![copied('A', "Ba", None), copied('B', "/b", None)],
                "0 Move B /b, 1 Move A Ba",
            ),
            (
                "a move waits for its grandparent's, though its parent stays",
                vec![copied('A', "Ca", None), in_place('C', "Bc"), copied('B', "/b", None)],
                "0 Move B /b, 1 Move A Ca",
            ),
            (
                "what is in the way moves first, and not by way of holding",
                vec![copied('A', "/b", at('B')), copied('B', "/c", None)],
                "0 Move B /c, 1 Clear A /b, 1 Move A /b",
            ),
            (
                "in a swap, one goes by way of holding",
                vec![copied('A', "/b", at('B')), copied('B', "/a", at('A'))],
                "0 Clear B /a, 0 Move B /a, 1 Clear A /b, 1 Move A /b",
            ),
            (
                "a directory moves into the new one that takes its name",
                vec![new('N', "/a", at('A')), copied('A', "Na", None)],
                "0 Clear N /a, 0 Make N /a, 1 Move A Na",
            ),
            (
                "a file is in the way",
                vec![new('A', "/a", Some(unindexed(File)))],
                "0 Clear A /a, 0 Make A /a",
            ),
            (
                "a directory that a crash has left is adopted, and then looked into",
                vec![new('A', "/a", Some(unindexed(Directory))), new('B', "Ab", None)],
                "0 Adopt A /a, B ?",
            ),
            (
                "one that has a copy adopts no second",
                vec![copied('A', "/a", Some(unindexed(Directory)))],
                "0 Clear A /a, 0 Move A /a",
            ),
            (
                "nothing is made where a copy may exist",
                vec![in_doubt(new('A', "/a", None)), new('B', "Ab", None), copied('C', "Ac", None)],
                "A Failed, B Failed",
            ),
            (
                "the parent has gone from the source",
                vec![new('B', "Ab", None), ('A', DirectoryFacts::default())],
                "0 AskAgain B Ab, B Lost, A Lost",
            ),
            (
                "the answers go round in a circle",
                vec![copied('A', "Ba", None), new('B', "Ab", None)],
                "0 AskAgain B Ab, 0 AskAgain A Ba, B Lost",
            ),
            (
                "an exclude goes by the new path",
                vec![copied('A', "/a", None), in_place('B', "Aprivate"), new('C', "Bc", None)],
                "0 Move A /a, 1 LeaveOut B Aprivate, B Excluded, C Excluded",
            ),
        ];
        let mut excludes = Excludes::default();
        excludes.add("a/private").unwrap();
        let policy = Policy { excludes: &excludes, ignores_deletes: false, keeps_gfids: false };
        for (story, rows, expected) in cases {
            assert_eq!(plan(&rows, &policy), expected, "{story}");
        }
    }

    #[test]
    fn what_may_be_adopted_depends_on_the_mirror() {
        let (replaced, adopted) = ("0 Clear A /a, 0 Make A /a", "0 Adopt A /a");
        let own = Occupant { held: held(Directory, 'A'), ..unindexed(Directory) };
        let cases = [
            // what is there, whether deletes are ignored, whether GFIDs are kept
            (dead(Directory, 'X'), false, false, replaced),
            (dead(Directory, 'X'), true, false, adopted),
            (living(Directory, 'X'), true, false, replaced),
            (unindexed(Directory), false, true, replaced),
            (own, false, true, adopted),
        ];
        for (occupant, ignores_deletes, keeps_gfids, expected) in cases {
            let policy = Policy { excludes: &Excludes::default(), ignores_deletes, keeps_gfids };
            assert_eq!(plan(&[new('A', "/a", Some(occupant))], &policy), expected, "{occupant:?}");
        }
    }
}

mod of_copies {
    use super::*;

    fn at(text: &str, is_wanted: bool, held: Option<Held>) -> FileName {
        let route = Route::top(Area::Tree).join(text.as_bytes());
        FileName { name: name(text), route, is_wanted, held, indexed_as: None }
    }

    fn file(inode: char, stamp: Option<char>, names: Vec<FileName>) -> FileFacts {
        let record = |it| Indexed { kind: Kind::File, stamp: gfid(it).into(), version: Some(1) };
        FileFacts {
            node: Node { gfid: gfid(inode), kind: Kind::File },
            needs: Needs::Content,
            record: stamp.map(record),
            names,
            is_being_copied: false,
            is_just_copied: false,
        }
    }

    fn plan(files: &[FileFacts], destination: Properties) -> String {
        let plans = copies::plan(files, destination).into_iter().map(|plan| {
            let copy = plan.copy.map_or('-', |it| letter(it.stamp.gfid()));
            let flags = [(plan.is_adopted, " adopted"), (plan.is_updated, " updated")];
            let flags: String = flags.into_iter().filter(|it| it.0).map(|it| it.1).collect();
            format!("{copy} {:?}{flags}", plan.found_at)
        });
        plans.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn the_stamp_decides_which_copy_a_file_has() {
        let (own, other) = (Some(held(Kind::File, 's')), Some(held(Kind::File, 'x')));
        let linked = Some(Held { links: 2, ..held(Kind::File, 'x') });
        let anothers = FileName { indexed_as: Some(gfid('G')), ..at("/a", true, other) };
        let known = file('F', Some('s'), vec![at("/a", true, own)]);
        let cases = [
            ("a new file", file('F', None, vec![at("/a", true, None)]), "- [] updated"),
            ("its copy is in place", known.clone(), "s [0] updated"),
            (
                "it was renamed after the last commit",
                file('F', Some('s'), vec![at("/a", false, None), at("/b", true, own)]),
                "s [1] updated",
            ),
            (
                "another file has the name where the index has its copy",
                file('F', Some('s'), vec![at("/a", false, other), at("/b", true, None)]),
                "- [] updated",
            ),
            (
                "a crash has left a copy",
                file('F', None, vec![at("/a", true, other)]),
                "x [0] adopted updated",
            ),
            (
                "that has a name elsewhere",
                file('F', None, vec![at("/a", true, linked)]),
                "- [] updated",
            ),
            (
                "both of its names are this file's",
                file('F', None, vec![at("/a", true, linked), at("/b", true, linked)]),
                "x [0, 1] adopted updated",
            ),
            ("it is another file's copy", file('F', None, vec![anothers]), "- [] updated"),
            (
                "it is of another type",
                file('F', None, vec![at("/a", true, Some(held(Kind::Symlink, 'x')))]),
                "- [] updated",
            ),
            ("it has no name and no copy", file('F', None, vec![]), "- []"),
            (
                "a long copy is running",
                FileFacts { is_being_copied: true, ..known.clone() },
                "s [0]",
            ),
            ("one has just ended", FileFacts { is_just_copied: true, ..known }, "s [0]"),
            (
                "one has just ended, and is lost",
                FileFacts {
                    is_just_copied: true,
                    ..file('F', Some('s'), vec![at("/a", true, None)])
                },
                "- [] updated",
            ),
        ];
        for (story, file, expected) in cases {
            assert_eq!(plan(&[file], Properties::default()), expected, "{story}");
        }
    }

    #[test]
    fn a_volume_is_adopted_from_by_gfid_alone() {
        let volume = Properties { keeps_gfids: true, ..Properties::default() };
        let with = |stamp| [file('F', None, vec![at("/a", true, Some(held(Kind::File, stamp)))])];
        assert_eq!(plan(&with('F'), volume), "F [0] adopted updated");
        assert_eq!(plan(&with('x'), volume), "- [] updated");
    }

    /// In an object store, the two names of a file that a crash has left are two objects with one
    /// stamp. If each name has since gone to another file, the index could not hold both.
    #[test]
    fn two_files_cannot_adopt_copies_of_one_object() {
        let store = Properties { copies_links: true, ..Properties::default() };
        let with =
            |inode, name| file(inode, None, vec![at(name, true, Some(held(Kind::File, 'x')))]);
        assert_eq!(
            plan(&[with('F', "/a"), with('G', "/b")], store),
            "x [0] adopted updated, - [] updated"
        );
    }

    #[test]
    fn only_a_known_and_equal_version_spares_the_content() {
        use {ContentStep::*, Needs::*};
        let cases = [
            // needs, the copy's size and version, the original's, whether it is a takeover
            (Content, (5, Some(1)), (5, Some(1)), false, Keep),
            (Content, (5, Some(1)), (5, Some(2)), false, Transfer),
            (Content, (5, None), (5, None), false, Transfer),
            (Content, (5, Some(1)), (5, None), false, Transfer),
            (Metadata, (5, Some(1)), (5, Some(2)), false, Keep),
            (Metadata, (5, Some(1)), (6, Some(1)), false, Transfer),
            (Reread, (5, Some(1)), (5, Some(1)), false, Transfer),
            (Metadata, (5, None), (5, Some(1)), true, KeepIfTakenOver),
            (Reread, (5, None), (5, Some(1)), true, Transfer),
            (Content, (5, Some(1)), (5, Some(2)), true, Transfer),
        ];
        for case @ (needs, copy, original, is_takeover, expected) in cases {
            assert_eq!(copies::content(needs, copy, original, is_takeover), expected, "{case:?}");
        }
    }
}

mod of_names {
    use super::*;

    /// The names that a file has, `>`, and those that it lacks. A `!` follows a name that is contested, or taken.
    fn facts(text: &str) -> NameFacts {
        let (has, lacks) = text.split_once('>').unwrap();
        let mut facts = NameFacts { is_unflushed: has.contains('~'), ..NameFacts::default() };
        let parse = |word: &str| (name(word.trim_matches(['-', '!'])), word.ends_with('!'));
        for word in has.split_whitespace() {
            let (name, is_contested) = parse(word);
            facts.contested.extend(is_contested.then(|| name.clone()));
            if word.starts_with(['-', '~']) { &mut facts.leaving } else { &mut facts.staying }
                .push(name);
        }
        NameFacts { lacking: lacks.split_whitespace().map(parse).collect(), ..facts }
    }

    #[test]
    fn no_name_is_ever_empty_and_no_living_file_loses_its_last() {
        // A `-` marks a name that the source lacks, and `~` is the holding area.
        let cases: [(&str, &[&str], &str); 10] = [
            ("a rename", &["-/a > /b"], "mv /a /b"),
            ("a rename over a file", &["-/a > /b!"], "mv /a /b"),
            ("a link", &["/a > /b"], "ln /a /b"),
            ("a link over a file", &["/a > /b!"], "ln /a ~1, mv ~1 /b"),
            ("a new copy at a free name", &["~new > /a"], "mv ~new /a"),
            (
                "a new copy is flushed before it replaces the old",
                &["~new > /a!"],
                "flush, mv ~new /a",
            ),
            ("links come before their source is renamed", &["-/a > /b! /c"], "ln /a /c, mv /a /b"),
            (
                "a swap",
                &["/a! > /b!", "/b! > /a!"],
                "rescue /a ~1, rescue /b ~2, mv ~1 /b, mv ~2 /a",
            ),
            (
                "a file whose new name is not yet known is held",
                &["-/a > /b!", "/b! >"],
                "rescue /b ~1, mv /a /b",
            ),
            ("no link is made from a name that changes hands", &["/a! /b > /c"], "ln /b /c"),
        ];
        for (story, files, expected) in cases {
            let (files, mut count) = (('A'..).map(gfid).zip(files.iter().map(|it| facts(it))), 0);
            let plan = names::plan(&files.collect(), || {
                count += 1;
                name(&format!("~{count}"))
            });
            let step = |verb, it: &NameStep| format!("{verb} {} {}", show(&it.from), show(&it.to));
            let mut steps: Vec<_> = plan.rescues.iter().map(|it| step("rescue", it)).collect();
            steps.extend(plan.must_flush.then(|| "flush".into()));
            let verb = |it: &NameStep| if it.is_rename { "mv" } else { "ln" };
            steps.extend(plan.files.iter().flatten().map(|it| step(verb(it), it)));
            assert_eq!(steps.join(", "), expected, "{story}");
        }
    }
}

mod of_removals {
    use super::*;
    use {Kind::*, Reason::*, Removal::*};

    fn leaving(occupant: Occupant, names: usize) -> Leaving {
        Leaving { occupant, names, is_excluded: false, is_outdated: false }
    }

    #[test]
    fn what_lives_is_held_and_what_is_dead_goes_unless_deletes_are_ignored() {
        let excluded = |occupant| Leaving { is_excluded: true, ..leaving(occupant, 0) };
        let outdated = Leaving { is_outdated: true, ..leaving(unindexed(File), 0) };
        let cases = [
            // why, what is there, the step, and the step if deletes are ignored
            (Absent, leaving(dead(File, 'F'), 0), Remove, Forget),
            (Absent, leaving(dead(Directory, 'D'), 0), Remove, Forget),
            (Absent, leaving(unindexed(File), 0), Remove, Forget),
            (Absent, leaving(living(File, 'F'), 1), Hold, Leave),
            (Absent, leaving(living(File, 'F'), 2), Remove, Forget),
            (Absent, leaving(living(Directory, 'D'), 1), Hold, Leave),
            (Absent, excluded(unindexed(File)), Leave, Leave),
            (Absent, excluded(dead(File, 'F')), Remove, Forget),
            (Absent, outdated, Remove, Remove),
            (InTheWay, leaving(dead(File, 'F'), 0), Remove, Keep),
            (InTheWay, excluded(unindexed(Directory)), Remove, Keep),
            (InTheWay, leaving(living(File, 'F'), 1), Hold, Hold),
            (InTheWay, leaving(living(File, 'F'), 2), Remove, Remove),
            (Inside, leaving(living(Directory, 'D'), 1), Hold, Hold),
            (Leftover, leaving(unindexed(File), 0), Remove, Remove),
            (Leftover, leaving(dead(Directory, 'D'), 0), Remove, Keep),
        ];
        for (reason, it, usual, ignoring) in cases {
            let steps = [false, true].map(|ignores| removals::plan([&it], reason, ignores)[0]);
            assert_eq!(steps, [usual, ignoring], "{reason:?} {it:?}");
        }
    }

    #[test]
    fn a_living_file_that_loses_all_its_names_at_once_keeps_one() {
        let names = [leaving(living(File, 'F'), 3); 3];
        assert_eq!(removals::plan(&names, Inside, false), [Remove, Remove, Hold]);
    }
}

//! What the pending list means for the marks, and how its entries change.

use super::*;
use crate::mirror::Dirent;

const FILE: Task = Task::Inode(Uuid::from_u128(7));
const LISTING: Task = Task::Listing(Uuid::from_u128(8));
const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(60), retries: 2 };

fn add(pending: &mut Pending, task: Task, since: u64) {
    pending.add(task, Demand::since(Needs::Content, since));
}

fn fail(pending: &mut Pending, task: &Task, setback: Setback, now_ms: u64) -> bool {
    pending.fail(task, Trouble::default(), setback, (BACKOFF, now_ms))
}

/// Those of brick 0, which has been read up to 100.
fn marks(pending: &Pending) -> (Option<u64>, Option<u64>) {
    let Marks { passed, complete } = pending.marks(0, Some(100), Marks::default());
    (passed, complete)
}

#[test]
fn each_kind_of_entry_holds_back_the_marks_that_it_should() {
    let name = Task::Name(Dirent::new(Uuid::max(), "name"));
    let cases = [
        // task, its age, whether it is parked, the marks
        (name.clone(), 40, false, (Some(40), Some(40))),
        (name, 40, true, (Some(100), Some(40))),
        (FILE, 0, false, (None, None)),
        (FILE, 0, true, (Some(100), None)),
        (FILE, 130, false, (Some(100), Some(100))),
        (LISTING, 40, false, (Some(40), Some(40))),
        (LISTING, 40, true, (Some(100), Some(40))),
        (Task::Comparison, 40, false, (Some(40), Some(40))),
        (Task::Survey, 0, false, (None, None)),
        (Task::LateRenames, 40, false, (Some(40), Some(40))),
        (Task::Drain, 40, false, (Some(40), Some(40))),
        (Task::Publish, 0, false, (None, None)),
        (Task::Hole(0), 40, false, (Some(40), Some(40))),
        (Task::Hole(1), 40, false, (Some(100), Some(100))),
        (Task::Revisit(Uuid::max()), 0, false, (Some(100), Some(100))),
    ];
    for (task, since, is_parked, expected) in cases {
        let mut pending = Pending::default();
        add(&mut pending, task.clone(), since);
        assert!(!is_parked || fail(&mut pending, &task, Setback::Lasting, 1));
        assert_eq!(marks(&pending), expected, "{task:?} since {since}, parked: {is_parked}");
        pending.finish(&task);
        assert_eq!(marks(&pending), (Some(100), Some(100)), "{task:?}");
    }
}

#[test]
fn marks_do_not_go_back() {
    let (mut pending, before) =
        (Pending::default(), Marks { passed: Some(90), complete: Some(80) });
    add(&mut pending, Task::Comparison, 0);
    assert_eq!(pending.marks(0, Some(100), before), before);
    assert_eq!(Pending::default().marks(0, None, before), before);
}

#[test]
fn a_task_that_is_asked_for_all_the_time_holds_the_marks_back_by_one_run() {
    for task in [FILE, LISTING, Task::Comparison] {
        let mut pending = Pending::default();
        add(&mut pending, task.clone(), 10);
        for since in [10, 30, 50] {
            assert_eq!(pending.start(&task).cause.since, since);
            add(&mut pending, task.clone(), since + 20);
            add(&mut pending, task.clone(), since + 30);
            assert_eq!(marks(&pending).1, Some(since));
            pending.finish(&task);
        }
        assert_eq!(marks(&pending).1, Some(70));
    }
}

#[test]
fn a_second_gap_does_not_set_the_comparison_back() {
    let mut pending = Pending::default();
    add(&mut pending, Task::Comparison, 10);
    pending.start(&Task::Comparison);
    pending.compare_from(Uuid::max());
    add(&mut pending, Task::Comparison, 20);
    assert_eq!(pending.compared_to(), Uuid::max());
    pending.finish(&Task::Comparison);
    assert_eq!((pending.compared_to(), marks(&pending).1), (Uuid::nil(), Some(20)));
}

#[test]
fn a_run_that_fails_leaves_all_that_was_asked_meanwhile() {
    let mut pending = Pending::default();
    pending.add(FILE, Demand::since(Needs::Metadata, 10));
    pending.start(&FILE);
    pending.add(FILE, Demand::since(Needs::Reread, 20));
    fail(&mut pending, &FILE, Setback::Passing, 1);
    assert_eq!(pending.get(&FILE).unwrap().demand, Demand::since(Needs::Reread, 10));
}

#[test]
fn only_failures_that_are_the_tasks_own_lead_to_parking() {
    use Setback::*;
    type Failures<'a> = &'a [(Setback, u64)];
    let cases: [(Failures<'_>, u64, bool); 7] = [
        // failures and their times, when it is then due, whether it is parked
        (&[(Passing, 100)], 110, false),
        (&[(Passing, 100), (Passing, 110)], 130, false),
        (&[(Passing, 100), (Passing, 110), (Passing, 130)], 170, true),
        // These tries come before their time, for the sake of another task.
        (&[(Passing, 100), (Passing, 101), (Passing, 102), (Passing, 103)], 110, false),
        (&[(Premature, 100), (Premature, 200), (Premature, 300), (Premature, 400)], 410, false),
        (&[(Blocked, 100), (Blocked, 2000), (Blocked, 4000), (Blocked, 6000)], 7000, false),
        (&[(Lasting, 100)], 140, true),
    ];
    for (failures, due_ms, is_parked) in cases {
        let mut pending = Pending::default();
        add(&mut pending, FILE, 10);
        let parked = failures.iter().map(|&(setback, at)| fail(&mut pending, &FILE, setback, at));
        assert_eq!(parked.fold(false, |_, it| it), is_parked, "{failures:?}");
        let due_at = |time| pending.due(Queue::Items, time).count();
        assert_eq!((due_at(due_ms - 1), due_at(due_ms)), (0, 1), "{failures:?}");
    }
}

#[test]
fn a_requested_retry_is_waited_for_and_changes_no_failure() {
    let mut pending = Pending::default();
    add(&mut pending, FILE, 10);
    fail(&mut pending, &FILE, Setback::Lasting, 1);
    let revision = pending.failures_revision();
    assert!(pending.has_settled(100));
    pending.hurry_all();
    assert!(!pending.has_settled(0));
    fail(&mut pending, &FILE, Setback::Lasting, 2);
    assert!(pending.has_settled(100));
    assert_eq!(pending.failures_revision(), revision);
}

#[test]
fn a_file_that_keeps_changing_is_revisited_later_each_time_and_not_for_ever() {
    let (mut pending, task) = (Pending::default(), Task::Revisit(Uuid::max()));
    let mut waits_ms = Vec::new();
    pending.revisit(Uuid::max(), 0);
    while let Some(due_ms) = pending.next_due_ms() {
        waits_ms.push(due_ms);
        pending.start(&task);
        pending.revisit(Uuid::max(), 0);
    }
    assert_eq!(waits_ms, [250, 500, 1000, 2000, 4000]);
}

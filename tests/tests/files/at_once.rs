//! A filesystem that says how many operations suit it gets that many at once, and every promise still holds.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};

use opdock_host::fs::FsPathBuf;
use opdock_host::{Bulk, BulkEvent, ByteRange, Code, Error, Result, TransferKind};
use opdock_tests::assert_fails;

use crate::fixture::Fixture;

/// Eight directories with three files each, below `top`.
fn tree(top: &str) -> Vec<String> {
    (0..24).map(|index| format!("{top}/d{}/f{}={index}", index / 3, index % 3)).collect()
}

fn fixture(entries: &[String], options: &[(&str, &str)]) -> Fixture {
    Fixture::with_faults(&Vec::from_iter(entries.iter().map(String::as_str)), options)
}

fn most_at_once(fixture: &Fixture) -> usize {
    fixture.calls(&["running"]).iter().map(|line| line["running ".len()..].parse().unwrap()).max().unwrap()
}

fn stop_at_an_error<T>(event: BulkEvent<Result<T>>) -> Result<()> {
    if let BulkEvent::Done { outcome, .. } = event { outcome.map(drop) } else { Ok(()) }
}

fn run_all(bulk: &Bulk, kind: TransferKind, pairs: &[(String, String)]) -> Result<()> {
    let requests: Vec<_> = pairs.iter().map(|(from, to)| (kind, from, to)).collect();
    let jobs = bulk.transfer().prepare(&requests).into_iter().collect::<Result<Vec<_>>>()?;
    bulk.transfer().making_parents().run_all(&jobs, stop_at_an_error)
}

#[test]
fn each_recursive_operation_runs_as_many_at_once_as_the_filesystem_says() {
    let uris = |top: &str| Vec::from_iter((0..8).map(|index| format!("faulty://{top}/d{index}/f0")));
    type Operation<'a> = &'a dyn Fn(&Bulk) -> Result<()>;
    let operations: [(&str, Operation, Vec<String>); 7] = [
        ("close", &|bulk| bulk.transfer().copy_tree("faulty://a", "faulty://b"), [tree("a"), tree("b")].concat()),
        ("close", &|bulk| bulk.files().rename("faulty://a", "faulty://b"), tree("b")),
        ("delete_file", &|bulk| bulk.files().delete_tree("faulty://a"), Vec::new()),
        ("list", &|bulk| bulk.files().walk("faulty://a").map(|walk| assert_eq!(walk.flatten().count(), 32)), tree("a")),
        ("list", &|bulk| bulk.files().glob("faulty://a/*/f?").map(|found| assert_eq!(found.len(), 24)), tree("a")),
        (
            "open_reader",
            &|bulk| bulk.read(&Vec::from_iter(uris("a").into_iter().zip([ByteRange::default(); 8])), stop_at_an_error),
            tree("a"),
        ),
        (
            "close",
            &|bulk| bulk.write(&Vec::from_iter(uris("b").into_iter().zip(["x"; 8])), stop_at_an_error),
            tree("a").into_iter().chain((0..8).map(|index| format!("b/d{index}/f0=x"))).collect(),
        ),
    ];
    for (call, operation, after) in operations {
        for (said, asked, expected) in [("4", 0, 4), ("0", 0, 1), ("0", 3, 3), ("8", 2, 2), ("1", 8, 1)] {
            let fixture = fixture(&tree("a"), &[("concurrency", said), ("meet", &format!("{call}:{expected}"))]);
            operation(&fixture.host.bulk().with_jobs(NonZero::new(asked))).unwrap();
            assert_eq!((most_at_once(&fixture), &fixture.tree()), (expected, &after), "{call} {said} {asked}");
        }
    }
}

#[test]
fn a_filesystem_that_says_nothing_holds_back_one_that_does() {
    let fixture = Fixture::with_faults(&[], &[("concurrency", "4")]);
    let jobs = |uris: &[&str]| fixture.host.bulk().jobs(uris);
    assert_eq!([jobs(&["faulty://", "."]), jobs(&["faulty://", "scratch://"]), jobs(&[".", "mem://"])], [4, 1, 1]);
}

#[test]
fn a_long_listing_is_walked_whole_with_each_directory_before_its_contents() {
    let files = (0..2100).map(|index| format!("a/long/{index}="));
    let fixture = fixture(&files.chain(tree("a")).collect::<Vec<_>>(), &[("concurrency", "3")]);
    let mut seen = std::collections::HashSet::from([String::new()]);
    for entry in fixture.files().walk("faulty://a").unwrap() {
        let name = entry.unwrap().name.to_string();
        assert!(seen.contains(name.rsplit_once('/').map_or("", |parts| parts.0)) && seen.insert(name));
    }
    assert_eq!(seen.len(), 1 + 2101 + 32);
}

#[test]
fn whichever_call_fails_it_is_reported_and_a_move_leaves_each_file_whole_on_one_side() {
    for call in "stat list next open_reader read open_writer append close create_dir delete_file delete_dir".split(' ')
    {
        for nth in [1, 2, 5, 9] {
            let fixture = fixture(&tree("a"), &[("concurrency", "4"), ("fail", &format!("{call}:{nth}"))]);
            let (outcome, after) = (fixture.files().rename("faulty://a", "faulty://b"), fixture.tree());
            assert!(tree("a").iter().zip(tree("b")).all(|(a, b)| after.contains(a) || after.contains(&b)), "{call}");
            match outcome {
                Ok(()) => assert_eq!((call, after), ("stat", tree("b"))),
                Err(error) => assert_fails(Err::<(), _>(error), Code::UNAVAILABLE, &[call]),
            }
            assert!(call.starts_with("delete") || call == "stat" || fixture.calls(&["delete_file"]).is_empty());
        }
    }
}

#[test]
fn after_an_error_or_an_interruption_nothing_more_starts() {
    let fixture = fixture(&tree("a"), &[("concurrency", "2")]);
    let interrupt = |done, _| if done == 0 { Ok(()) } else { Err(Error::new(Code::CANCELLED, "stop")) };
    let outcome = fixture.host.transfer().try_with_progress(interrupt).rename("faulty://a", "faulty://b");
    assert_fails(outcome, Code::CANCELLED, &["stop"]);
    assert!(fixture.calls(&["open_writer"]).len() <= 2 && fixture.calls(&["delete_file"]).is_empty());
}

#[test]
fn a_source_that_changes_among_many_keeps_all_of_them() {
    let fixture = fixture(&tree("a"), &[("concurrency", "4")]);
    let meddle = |_, _| fixture.add("a/d7/f2=23");
    let outcome = fixture.host.transfer().with_progress(meddle).rename("faulty://a", "faulty://b");
    assert!(outcome.is_err() && fixture.tree().starts_with(&tree("a")), "{outcome:?}");
}

#[test]
fn names_that_a_filesystem_does_not_tell_apart_are_not_written_at_once() {
    let open = || Fixture::with_faults(&["d/A=1", "d/a=2"], &[("flaw", "folds_case"), ("concurrency", "4")]);
    let fixture = open();
    assert_fails(fixture.files().rename(fixture.path("d"), "faulty://e"), Code::ALREADY_EXISTS, &["tell apart"]);
    assert_eq!(fixture.tree()[..2], ["d/A=1", "d/a=2"]);
    let fixture = open();
    let pairs = ["A", "a"].map(|name| (fixture.path("d").join(name).display().to_string(), format!("faulty://{name}")));
    assert_fails(run_all(&fixture.host.bulk(), TransferKind::Move, &pairs), Code::ALREADY_EXISTS, &["tell apart"]);
    assert_eq!(fixture.tree(), ["a=1", "d/a=2"]);
}

#[test]
fn moves_that_take_each_others_names_keep_their_order() {
    let files = |shift: usize| Vec::from_iter((10..30).map(|index| format!("{}={index}", index + shift)));
    let fixture = fixture(&files(0), &[("concurrency", "8")]);
    let pairs = (10..30).rev().map(|index| (format!("faulty://{index}"), format!("faulty://{}", index + 1)));
    run_all(&fixture.host.bulk(), TransferKind::Move, &pairs.collect::<Vec<_>>()).unwrap();
    assert_eq!(fixture.tree(), files(1));
}

#[test]
fn a_batch_makes_each_parent_once() {
    let fixture = fixture(&tree("a"), &[("concurrency", "8")]);
    let pair = |index| (format!("faulty://a/d{}/f{}", index / 3, index % 3), format!("faulty://b/{index}"));
    run_all(&fixture.host.bulk(), TransferKind::CopyEntry, &Vec::from_iter((0..24).map(pair))).unwrap();
    assert_eq!((fixture.calls(&["create_dir"]), fixture.tree().len()), (vec!["create_dir b".into()], 48));
}

#[test]
fn large_files_are_not_streamed_at_once() {
    let fixture = Fixture::with_faults(&["a/"], &[("concurrency", "4"), ("flaw", "ends_early")]);
    for name in ["a/1", "a/2", "a/3"] {
        std::fs::File::create(fixture.path(name)).unwrap().set_len(1 << 30).unwrap();
    }
    assert_fails(fixture.host.transfer().copy_tree("faulty://a", "faulty://b"), Code::DATA_LOSS, &["ended after"]);
    assert_eq!(fixture.calls(&["open_reader"]).len(), 1);
}

#[test]
fn results_come_in_order_and_few_wait_for_their_turn() {
    let (fixture, started) = (Fixture::with_faults(&[], &[("concurrency", "4")]), AtomicUsize::new(0));
    let (uris, mut heard) = (vec![FsPathBuf::from("faulty://"); 100], 0);
    let work = |index: usize| {
        started.fetch_add(1, Ordering::Relaxed);
        std::thread::sleep(std::time::Duration::from_millis(if index == 0 { 100 } else { 0 }));
    };
    let watch = |event| {
        if let BulkEvent::Done { index, .. } = event {
            assert!(index == heard && started.load(Ordering::Relaxed) <= heard + 8);
            heard += 1;
        }
        Ok(())
    };
    fixture.host.bulk().for_each(&uris, work, watch).unwrap();
    assert_eq!(heard, 100);
}

#[test]
fn nothing_lasting_moves_onto_a_scheme_that_ends_with_the_process() {
    let fixture = Fixture::new(&["d/f=1"]);
    for (from, to) in [("faulty://d", "mem://d"), ("faulty://d/f", "mem://f"), ("faulty://d/f", "scratch://f")] {
        assert_fails(fixture.files().rename(from, to), Code::FAILED_PRECONDITION, &["when this process ends"]);
    }
    assert_eq!((fixture.tree(), fixture.files().list("mem://").unwrap().count()), (vec!["d/f=1".into()], 0));
}

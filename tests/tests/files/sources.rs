//! No copy or move destroys one of its own sources, or something that its name does not mean.

use opdock_host::TransferKind::{self, Copy, CopyTree, Move};
use opdock_host::{Code, Error, Result};
use opdock_tests::assert_fails;

use crate::fixture::Fixture;

/// Does all of the requests below `root`, or none.
fn transfer(fixture: &Fixture, root: &str, kind: TransferKind, pairs: &[(&str, &str)]) -> Result<()> {
    let requests: Vec<_> =
        pairs.iter().map(|(from, to)| (kind, format!("{root}{from}"), format!("{root}{to}"))).collect();
    let jobs = fixture.host.transfer().prepare(&requests).into_iter().collect::<Result<Vec<_>>>()?;
    jobs.iter().try_for_each(|job| fixture.host.transfer().run(job))
}

#[test]
fn a_move_onto_itself_from_a_scheme_without_times_keeps_the_file() {
    let cases: [(&[&str], _, &[&str]); 4] = [
        (&["f=kept"], "f", &["f=kept"]),
        (&["d>.", "f=kept"], "d/f", &["d>.", "f=kept"]),
        (&["f=kept", "link>f"], "link", &["link=kept"]),
        (&["f=kept", "other=same"], "other", &["other=kept"]),
    ];
    for (before, to, after) in cases {
        for is_one_scheme in [false, true] {
            let fixture = Fixture::with_faults(before, &[("flaw", "no_times")]);
            let to = if is_one_scheme { format!("faulty://{to}") } else { fixture.path(to).display().to_string() };
            fixture.files().rename("faulty://f", &to).unwrap();
            assert_eq!(fixture.files().read(&to).unwrap(), b"kept");
            // A scheme that has no rename writes through the link.
            let through_link = is_one_scheme && to.ends_with("link");
            assert_eq!(fixture.tree(), if through_link { &["f=kept", "link>f"] } else { after }, "{to}");
        }
    }
}

#[test]
fn a_local_file_stays_if_its_move_onto_itself_leaves_no_trace() {
    let fixture = Fixture::with_faults(&["f=kept", "g=kept"], &[("flaw", "skips_same_contents")]);
    fixture.files().rename(fixture.path("f"), "faulty://f").unwrap();
    assert_eq!(fixture.tree(), ["f=kept", "g=kept"]);
    fixture.files().rename(fixture.path("f"), "faulty://g").unwrap();
    assert_eq!(fixture.tree(), ["g=kept"]);
}

#[test]
fn a_source_without_times_that_changes_during_a_move_stays() {
    let fixture = Fixture::with_faults(&["f=1"], &[("flaw", "no_times")]);
    let meddle = |done, _| {
        if done > 0 {
            fixture.add("f=2");
        }
    };
    assert_fails(
        fixture.host.transfer().with_progress(meddle).rename("faulty://f", "bucket://f"),
        Code::ABORTED,
        &["changed"],
    );
    assert_eq!(fixture.tree(), ["f=2"]);
}

#[test]
fn a_move_whose_copy_is_short_or_is_interrupted_deletes_nothing() {
    let fixture = Fixture::with_faults(&[], &[("flaw", "loses_a_byte")]);
    fixture.files().write("mem://f", "whole").unwrap();
    assert_fails(fixture.files().rename("mem://f", "faulty://f"), Code::DATA_LOSS, &["nothing was deleted"]);
    let interrupted = fixture.host.transfer().try_with_progress(|_, _| Err(Error::new(Code::CANCELLED, "stop")));
    assert_fails(interrupted.rename("mem://f", "scratch://f"), Code::CANCELLED, &["stop"]);
    assert_eq!(fixture.files().read("mem://f").unwrap(), b"whole");
}

#[test]
fn links_never_make_a_tree_copy_overwrite_a_source_or_a_copy() {
    let trees: [&[&str]; 2] = [&["from/a>../to/b", "from/b=1", "to/b=2"], &["from/a=1", "from/b=2", "to/a>b"]];
    for before in trees {
        let fixture = Fixture::new(before);
        let copy = fixture.host.transfer().copy_tree(fixture.path("from"), fixture.path("to"));
        assert_fails(copy, Code::FAILED_PRECONDITION, &["would overwrite"]);
        assert_eq!(fixture.tree(), before);
    }
}

#[test]
fn several_transfers_are_refused_if_one_would_overwrite_what_is_anothers() {
    let refused: [(_, &[_]); 7] = [
        (Copy, &[("a", "b"), ("b", "c")]),
        (Copy, &[("b", "c"), ("a", "./b")]),
        (Copy, &[("a", "c"), ("b", "c")]),
        (Move, &[("a", "b"), ("b", "a")]),
        (Move, &[("a", "c"), ("b", "c")]),
        (Move, &[("a", "d/b"), ("d", "e")]),
        (CopyTree, &[("d", "."), ("b", "c")]),
    ];
    let before = ["a=1", "b=2", "d/b=3"];
    for (kind, pairs) in refused {
        let fixture = Fixture::new(&before);
        for root in [&fixture.path("").display().to_string(), "faulty://"] {
            assert_fails(transfer(&fixture, root, kind, pairs), Code::ALREADY_EXISTS, &["would overwrite"]);
            assert_eq!(fixture.tree(), before, "{pairs:?}");
        }
    }
    let fixture = Fixture::new(&before);
    transfer(&fixture, "faulty://", Move, &[("b", "c"), ("a", "b")]).unwrap();
    assert_eq!(fixture.tree(), ["b=1", "c=2", "d/b=3"]);
}

#[test]
fn two_moves_onto_names_that_are_not_told_apart_lose_neither() {
    let fixture = Fixture::with_faults(&["a=1", "b=2"], &[("flaw", "folds_case")]);
    assert_fails(transfer(&fixture, "faulty://", Move, &[("a", "c"), ("b", "C")]), Code::ALREADY_EXISTS, &["apart"]);
    assert_eq!(fixture.tree(), ["b=2", "c=1"]);
}

#[test]
fn a_copy_never_replaces_the_archive_of_another_source() {
    let fixture = Fixture::new(&["other=1"]);
    fixture.files().write(fixture.archived("f"), "kept").unwrap();
    let [other, archive] = ["other", "a.db"].map(|name| fixture.path(name).display().to_string());
    let copies = transfer(&fixture, "", Copy, &[(&other, &archive), (&fixture.archived("f"), "mem://f")]);
    assert_fails(copies, Code::ALREADY_EXISTS, &["would overwrite"]);
}

#[test]
fn a_name_with_a_slash_never_changes_the_file_without_it() {
    let fixture = Fixture::new(&["plugin/"]);
    let files = fixture.files();
    for root in
        [&fixture.path("").display().to_string(), "mem://", "scratch://", "faulty://plugin/", &fixture.archived("")]
    {
        let [file, slashed, other] = ["a", "a/", "b"].map(|name| format!("{root}{name}"));
        files.write(&file, "kept").unwrap();
        files.write(&other, "other").unwrap();
        for outcome in [
            files.delete_file(&slashed),
            files.delete_tree(&slashed),
            files.write(&slashed, "new"),
            files.rename(&slashed, &other),
            files.rename(&other, &slashed),
            files.copy(&other, &slashed),
        ] {
            assert_fails(outcome, Code::FAILED_PRECONDITION, &[]);
        }
        assert_eq!(files.read(&file).unwrap(), b"kept");
    }
}

#[test]
fn neither_a_root_nor_a_path_that_ends_in_dots_moves() {
    let fixture = Fixture::new(&[]);
    let files = fixture.files();
    files.write(fixture.archived("d/e/f"), "kept").unwrap();
    files.create_dirs("mem://d/e").unwrap();
    for from in [&fixture.archived(""), &fixture.archived("d/."), "mem://d/e/.."] {
        assert_fails(files.rename(from, "mem://moved"), Code::INVALID_ARGUMENT, &[]);
        assert_eq!(fixture.host.transfer().own_name(from.as_ref()), None);
    }
    assert_eq!(files.read(fixture.archived("d/e/f")).unwrap(), b"kept");
}

//! A plugin that fails or lies costs an error, and never data.

use std::sync::{Arc, Mutex};

use opdock_host::fs::{Listing, WriteMode};
use opdock_host::{Code, Host, Result};
use opdock_tests::{assert_fails, c_plugin, host_with, load, rust_plugin};

use crate::fixture::Fixture;

fn names(listing: Result<Listing>) -> Result<Vec<String>> {
    listing?.map(|entry| Ok(entry?.name.to_string())).collect()
}

/// <https://github.com/apache/arrow/issues/4078>
#[test]
fn a_failure_at_close_fails_every_way_of_writing() {
    let ways: [fn(&Fixture) -> Result<()>; 3] = [
        |fixture| fixture.files().open_writer("faulty://f", WriteMode::REPLACE).unwrap().close(),
        |fixture| fixture.files().write("faulty://f", "new"),
        |fixture| fixture.files().copy(fixture.path("source"), "faulty://f"),
    ];
    for write in ways {
        let fixture = Fixture::with_faults(&["f=old", "source=new"], &[("fail", "close:1")]);
        assert_fails(write(&fixture), Code::UNAVAILABLE, &["faulty://f", "injected"]);
        assert_eq!(fixture.tree(), ["f=old", "source=new"]);
    }
}

/// <https://github.com/apache/arrow/issues/4078>
#[test]
fn dropping_a_writer_warns_and_closing_or_aborting_does_not() {
    let (folder, log) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let sink = log.clone();
    let builder = Host::builder().option("faulty", "root", folder.path().to_str().unwrap());
    let host = builder.logger(move |_, _, text| sink.lock().unwrap().push(text.to_owned())).build();
    load(&host, rust_plugin("faulty_fs")).unwrap();
    let open = |name| host.files().open_writer(name, WriteMode::REPLACE).unwrap();
    open("faulty://closed").close().unwrap();
    open("faulty://aborted").abort();
    drop(open("faulty://user:secret@dropped"));
    let warning =
        "the writer of 'faulty://***@dropped' was dropped without being closed: what was written to it is discarded";
    assert_eq!(*log.lock().unwrap(), [warning]);
}

/// <https://github.com/PyFilesystem/s3fs/pull/95>
#[test]
fn half_a_replacement_is_never_published() {
    let fixture = Fixture::new(&["local/", "plugin/"]);
    let local = fixture.path("local").display().to_string();
    for folder in [&local, "faulty://plugin", "mem://", "scratch://", &fixture.archived("")] {
        let (files, uri) = (fixture.files(), format!("{folder}/f"));
        files.write(&uri, "old").unwrap();
        for give_up in [opdock_host::fs::Writer::abort, drop] {
            let mut writer = files.open_writer(&uri, WriteMode::REPLACE).unwrap();
            writer.append(&[7; 300_000]).unwrap();
            writer.flush().unwrap();
            give_up(writer);
            assert_eq!(files.read(&uri).unwrap(), b"old", "{folder}");
            assert_eq!(names(files.list(folder)).unwrap(), ["f"], "{folder}");
        }
    }
}

/// <https://github.com/apache/opendal/pull/8088>
#[test]
fn a_listing_goes_on_past_an_empty_page_and_a_failed_page_is_an_error() {
    let host = host_with([c_plugin("paged", &[])]);
    let files = host.files();
    assert_eq!(names(files.list("paged://whole")).unwrap(), (0..2501).map(|n| n.to_string()).collect::<Vec<_>>());
    assert_fails(names(files.list("paged://broken")), Code::UNAVAILABLE, &["paged://broken", "page two"]);
    assert_fails(names(files.walk("paged://broken")), Code::UNAVAILABLE, &["page two"]);
    assert_fails(files.glob("paged://broken/*"), Code::UNAVAILABLE, &["page two"]);
}

#[test]
fn an_error_sticks_and_the_plugin_gets_no_further_call() {
    for (fail, calls) in
        [("append:2", &["append f", "append f"][..]), ("flush:1", &["append f", "append f", "flush f"])]
    {
        let fixture = Fixture::with_faults(&["f=old"], &[("fail", fail)]);
        let mut writer = fixture.files().open_writer("faulty://f", WriteMode::REPLACE).unwrap();
        writer.append(&[7; 300_000]).unwrap();
        writer.append(b"buffered").unwrap();
        let error = writer.flush().unwrap_err();
        let later = [writer.append(b"x"), writer.append(b""), writer.flush(), writer.sync(), writer.tell().map(drop)];
        for outcome in later.into_iter().chain([writer.close()]) {
            assert_eq!(outcome, Err(error.clone()));
        }
        assert_eq!(fixture.calls(&["append", "flush", "close"]), calls);
        assert_eq!(fixture.tree(), ["f=old"]);
    }
}

#[test]
fn small_appends_cross_the_boundary_together() {
    let fixture = Fixture::new(&[]);
    let mut writer = fixture.files().open_writer("faulty://f", WriteMode::REPLACE).unwrap();
    (0..1000).for_each(|_| writer.append(&[b'x'; 64]).unwrap());
    writer.close().unwrap();
    assert_eq!(fixture.calls(&["append"]).len(), 1);
    assert_eq!(fixture.files().stat("faulty://f").unwrap().size, Some(64_000));
}

#[test]
fn a_move_deletes_nothing_until_every_copy_has_closed() {
    let fixture = Fixture::new(&["from/a=1", "from/d/b=2"]);
    fixture.files().rename("faulty://from", "faulty://to").unwrap();
    let calls = fixture.calls(&["close", "delete_file", "delete_dir"]);
    assert!(calls[..2].iter().all(|call| call.starts_with("close to/")), "{calls:?}");
    assert_eq!(fixture.tree(), ["to/a=1", "to/d/b=2"]);
}

#[test]
fn whichever_call_fails_a_move_leaves_each_file_whole_in_one_of_the_two_places() {
    let calls = "stat list next open_reader read open_writer append close create_dir delete_file delete_dir";
    for call in calls.split(' ') {
        for nth in 1.. {
            let fixture = Fixture::with_faults(&["from/a=1", "from/d/b=2"], &[("fail", &format!("{call}:{nth}"))]);
            let outcome = fixture.files().rename("faulty://from", "faulty://to");
            let tree = fixture.tree();
            for file in ["a=1", "d/b=2"] {
                assert!(
                    ["from", "to"].iter().any(|side| tree.contains(&format!("{side}/{file}"))),
                    "{call}:{nth} {tree:?}"
                );
            }
            match outcome {
                Ok(()) => assert_eq!(tree, ["to/a=1", "to/d/b=2"], "{call}:{nth}"),
                Err(error) => assert_eq!(error.code(), Code::UNAVAILABLE, "{call}:{nth} {error}"),
            }
            if fixture.calls(&[call]).len() < nth {
                assert!(nth > 1, "a move never calls {call}");
                break;
            }
        }
    }
}

#[test]
fn a_move_across_schemes_keeps_its_source_if_the_copy_cannot_close() {
    let fixture = Fixture::with_faults(&[], &[("fail", "close:1")]);
    fixture.files().write("mem://f", "only copy").unwrap();
    assert_fails(fixture.files().rename("mem://f", "faulty://f"), Code::UNAVAILABLE, &["faulty://f"]);
    assert_eq!(fixture.files().read("mem://f").unwrap(), b"only copy");
}

#[test]
fn a_reader_that_lies_fails_a_move_and_replaces_nothing() {
    let lies = [
        ("overcounts", Code::INTERNAL, "claims to have read"),
        ("ends_early", Code::DATA_LOSS, "after 0 of its 5 bytes"),
        ("huge_size", Code::DATA_LOSS, "after 5 of"),
        ("ignores_the_offset", Code::DATA_LOSS, "more bytes than its size"),
    ];
    for (flaw, code, cause) in lies {
        let fixture = Fixture::with_faults(&["f=hello", "g=old"], &[("flaw", flaw)]);
        assert_fails(fixture.files().rename("faulty://f", fixture.path("g")), code, &["faulty://f", cause]);
        assert_eq!(fixture.tree(), ["f=hello", "g=old"]);
    }
}

#[test]
fn a_failed_copy_does_not_repeat_the_password_in_a_uri() {
    let fixture = Fixture::with_faults(&["user:secret@host/f=hello"], &[("flaw", "ends_early")]);
    for from in ["faulty://user:secret@host", "faulty://user:secret@host/f"] {
        let error = fixture.files().copy(from, "mem://f").unwrap_err();
        assert!(error.message().contains("***@host") && !error.message().contains("secret"), "{error}");
    }
}

#[test]
fn reading_a_whole_file_trusts_neither_its_size_nor_that_it_ends() {
    let read = |flaw| Fixture::with_faults(&["f=hello"], &[("flaw", flaw)]).files().read("faulty://f");
    assert_eq!(read("huge_size").unwrap(), b"hello");
    assert_fails(read("ignores_the_offset"), Code::DATA_LOSS, &["more bytes than its size"]);
}

#[test]
fn a_name_from_a_listing_never_leads_outside() {
    let outside = Fixture::new(&["x=outside"]);
    let absolute = outside.path("x").display().to_string();
    for name in ["../x", "..", ".", "", "a/../../x", "a/b", &absolute] {
        let before = ["d/a=1", "out/", "x=secret"];
        let fixture = Fixture::with_faults(&before, &[("name", name)]);
        let (files, target) = (fixture.files(), fixture.path("out/copy"));
        let outcomes = [
            fixture.host.transfer().copy_tree("faulty://d", &target),
            files.rename("faulty://d", &target),
            files.delete_tree("faulty://d"),
            names(files.walk("faulty://d")).map(drop),
            files.glob("faulty://d/*").map(drop),
        ];
        outcomes.into_iter().for_each(|outcome| assert_fails(outcome, Code::INTERNAL, &["faulty_fs", name]));
        assert_eq!(fixture.tree(), before);
    }
    assert_eq!(outside.tree(), ["x=outside"]);
}

#[test]
fn endless_depth_is_refused() {
    let fixture = Fixture::with_faults(&[], &[("flaw", "endless")]);
    let outcomes = [
        names(fixture.files().walk("faulty://d")).map(drop),
        fixture.files().glob("faulty://d/**").map(drop),
        fixture.files().delete_tree("faulty://d"),
        fixture.host.transfer().copy_tree("faulty://d", fixture.path("copy")),
    ];
    outcomes.into_iter().for_each(|outcome| assert_fails(outcome, Code::RESOURCE_EXHAUSTED, &["512 levels"]));
    assert_eq!(fixture.tree(), [""; 0]);
}

#[test]
fn a_move_onto_a_filesystem_that_ignores_case_does_not_merge_two_files() {
    let fixture = Fixture::with_faults(&["d/A=1", "d/a=2"], &[("flaw", "folds_case")]);
    assert_fails(fixture.files().rename(fixture.path("d"), "faulty://e"), Code::ALREADY_EXISTS, &["tell apart"]);
    assert_eq!(fixture.tree()[..2], ["d/A=1", "d/a=2"]);
}

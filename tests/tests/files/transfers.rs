//! Copying, moving and deleting trees, with links and with targets that are their own source.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use opdock_host::Code;
use opdock_tests::assert_fails;

use crate::fixture::Fixture;

#[test]
fn a_tree_survives_a_move_through_every_scheme() {
    let fixture = Fixture::new(&["d/a=1", "d/e/f/b=2", "d/empty/", "d/nothing="]);
    let [first, last] = ["d", "back"].map(|name| fixture.path(name).display().to_string());
    fixture.host.transfer().copy_tree(first, "mem://d").unwrap();
    fixture.files().delete_tree(fixture.path("d")).unwrap();
    let stops = ["mem://d", "scratch://d", &fixture.archived("d"), &last, "faulty://x", &last];
    for pair in stops.windows(2) {
        fixture.files().rename(pair[0], pair[1]).unwrap();
        assert_fails(fixture.files().stat(pair[0]), Code::NOT_FOUND, &[]);
    }
    assert_eq!(fixture.tree()[1..], ["back/a=1", "back/e/f/b=2", "back/empty/", "back/nothing="]);
}

#[test]
fn progress_climbs_to_the_total_within_one_large_file() {
    let fixture = Fixture::new(&["d/small=123"]);
    fs::File::create(fixture.path("d/large")).unwrap().set_len(40 << 20).unwrap();
    for target in [fixture.path("copy").to_str().unwrap(), "mem://copy"] {
        let (mut reports, total) = (Vec::new(), (40 << 20) + 3);
        let transfer = fixture.host.transfer().with_progress(|done, all| reports.push((done, all)));
        transfer.copy_tree(fixture.path("d"), target).unwrap();
        assert!(reports.is_sorted() && reports.iter().any(|(done, _)| (1 << 20..39 << 20).contains(done)));
        assert_eq!(reports.last(), Some(&(total, total)));
    }
}

#[test]
fn a_file_copied_or_moved_onto_itself_stays_in_every_spelling() {
    let fixture = Fixture::new(&["d/f=kept", "folder>d", "soft>d/f"]);
    fs::hard_link(fixture.path("d/f"), fixture.path("hard")).unwrap();
    let (before, file) = (fixture.tree(), fixture.path("d/f").display().to_string());
    let paths = ["d/f", "d//f", "d/./f", "d/../d/f", "folder/f", "soft", "hard"].map(|name| fixture.path(name));
    let uris = [format!("file://{file}"), format!("FILE://localhost{file}")];
    for alias in paths.iter().map(|path| path.display().to_string()).chain(uris) {
        for (from, to) in [(&file, &alias), (&alias, &file)] {
            fixture.files().copy(from, to).unwrap();
            fixture.files().rename(from, to).unwrap();
            assert_eq!(fixture.tree(), before, "{from} to {to}");
        }
    }
}

#[test]
fn a_move_onto_itself_by_way_of_another_scheme_deletes_nothing() {
    let fixture = Fixture::new(&[]);
    // Each round is over within one tick of the clock that stamps the file, unless the host waits.
    for _ in 0..10 {
        fixture.add("f=kept");
        assert_fails(fixture.files().rename(fixture.path("f"), "faulty://f"), Code::ABORTED, &["nothing was deleted"]);
        assert_eq!(fixture.tree(), ["f=kept"]);
    }
}

#[test]
fn a_directory_goes_into_itself_in_no_spelling() {
    let before = ["d/a/b/f=1", "deep>d/a/b", "link>d"];
    let fixture = Fixture::new(&before);
    for to in
        ["d/z", "d/a/z", "d/a/b/../z", "d/./z", "link/z", "deep/z", "deep/../z", "deep"].map(|to| fixture.path(to))
    {
        for from in ["d", "link", "d/", "d/a/.."].map(|from| fixture.path(from)) {
            assert_fails(fixture.host.transfer().copy_tree(&from, &to), Code::FAILED_PRECONDITION, &["into itself"]);
            assert_fails(fixture.files().rename(&from, &to), Code::FAILED_PRECONDITION, &["inside"]);
        }
    }
    for (from, to) in [("d", "d/z"), ("d", "d/a/b/../z"), ("/d/", "./d//z"), ("", "z")] {
        let [from, to] = [from, to].map(|path| format!("faulty://{path}"));
        assert_fails(fixture.host.transfer().copy_tree(&from, &to), Code::FAILED_PRECONDITION, &["into itself"]);
        assert_fails(fixture.files().rename(&from, &to), Code::FAILED_PRECONDITION, &["inside"]);
    }
    assert_eq!(fixture.tree(), before);
}

#[test]
fn a_copy_never_overwrites_its_own_source() {
    let cases: [(&[&str], _); 4] = [
        (&["from/a=1", "from/b=2", "to/a>../from/b"], ["from", "to"]),
        (&["from/a/f=1", "from/b/f=2", "to/a>../from/b"], ["from", "to"]),
        (&["from/a/f=1", "from/f=2", "to/a>../from"], ["from", "to"]),
        (&["d/e/e/f=1", "d/e/f=2"], ["d/e", "d"]),
    ];
    for (before, names) in cases {
        let fixture = Fixture::new(before);
        let [from, to] = names.map(|name| fixture.path(name));
        assert_fails(fixture.host.transfer().copy_tree(from, to), Code::FAILED_PRECONDITION, &["into itself"]);
        assert_eq!(fixture.tree(), before);
    }
}

#[test]
fn a_link_that_leads_into_the_target_is_copied_once() {
    let fixture = Fixture::new(&["from/l>../to", "to/old=1"]);
    fixture.host.transfer().copy_tree(fixture.path("from"), fixture.path("to")).unwrap();
    assert_eq!(fixture.tree(), ["from/l>../to", "to/l/old=1", "to/old=1"]);
}

#[test]
fn links_that_lead_in_a_circle_are_refused_before_anything_is_written() {
    let circles: [&[&str]; 4] = [&["d/l>."], &["d/l>.."], &["d/l>../e", "e/l>../d"], &["d/a/l>../b", "d/b/l>../a"]];
    for before in circles {
        let fixture = Fixture::new(before);
        let refusal = fixture.files().rename(fixture.path("d"), "bucket://d");
        assert_fails(refusal, Code::FAILED_PRECONDITION, &["link to a directory above it"]);
        assert_eq!(
            (fixture.tree(), fixture.files().list("bucket://").unwrap().count()),
            (before.iter().map(|entry| entry.to_string()).collect(), 0)
        );
    }
}

#[test]
fn a_dangling_link_stops_a_copy_before_anything_is_written() {
    let before = ["d/a=1", "d/l>gone"];
    let fixture = Fixture::new(&before);
    assert_fails(fixture.host.transfer().copy_tree(fixture.path("d"), fixture.path("e")), Code::NOT_FOUND, &["d/l"]);
    assert_eq!(fixture.tree(), before);
}

#[test]
fn links_that_multiply_are_refused() {
    let fixture = Fixture::new(&["4/"]);
    (0..4).for_each(|level| (0..200).for_each(|link| fixture.add(&format!("{level}/{link}>../{}", level + 1))));
    let refusal = fixture.host.transfer().copy_tree(fixture.path("0"), "mem://copy");
    assert_fails(refusal, Code::RESOURCE_EXHAUSTED, &["10000 links"]);
}

#[test]
fn a_move_across_schemes_takes_links_and_leaves_what_they_lead_to() {
    let fixture = Fixture::new(&["d/file>../keep/f", "d/folder>../keep", "keep/f=1", "top>keep"]);
    fixture.files().rename(fixture.path("d"), "faulty://e").unwrap();
    fixture.files().rename(fixture.path("top/"), "faulty://g").unwrap();
    assert_eq!(fixture.tree(), ["e/file=1", "e/folder/f=1", "g/f=1", "keep/f=1"]);
}

#[test]
fn a_move_leaves_what_is_behind_a_link_that_a_listing_calls_a_directory() {
    let fixture = Fixture::new(&["d/l>../keep", "d/l2=2", "keep/f=1"]);
    fixture.files().rename("faulty://d", "faulty://e").unwrap();
    assert_eq!(fixture.tree(), ["e/l/f=1", "e/l2=2", "keep/f=1"]);
}

#[test]
fn the_root_of_a_filesystem_does_not_move() {
    let fixture = Fixture::new(&["f=1"]);
    assert_fails(fixture.files().rename("faulty://", "mem://d"), Code::INVALID_ARGUMENT, &["root"]);
    assert_eq!(fixture.tree(), ["f=1"]);
}

#[test]
fn a_source_that_changes_or_appears_during_a_move_stays() {
    let fixture = Fixture::new(&["d/f=1"]);
    let meddle = |entry: &str, to: &str| {
        let transfer = fixture.host.transfer().with_progress(|done, _| {
            if done > 0 {
                fixture.add(entry)
            }
        });
        transfer.rename(fixture.path("d"), to)
    };
    assert_fails(meddle("d/f=2", "bucket://first"), Code::ABORTED, &["changed"]);
    assert_fails(meddle("d/new=3", "bucket://second"), Code::FAILED_PRECONDITION, &["not empty"]);
    assert_eq!(fixture.tree(), ["d/new=3"]);
    assert_eq!(fixture.files().read("bucket://second/f").unwrap(), b"2");
}

#[test]
fn an_archive_moved_into_itself_keeps_its_members() {
    let fixture = Fixture::new(&["d/x=1", "link>a.db"]);
    let files = fixture.files();
    files.write(fixture.archived("f"), "kept").unwrap();
    let (before, unmade) = (fixture.tree(), format!("sqlar://{}!/", fixture.path("d/e/new.db").display()));
    for (from, to) in [
        ("a.db", &fixture.archived("self")),
        ("link", &fixture.archived("self")),
        ("", &fixture.archived("all")),
        ("d", &unmade),
    ] {
        assert_fails(files.rename(fixture.path(from), to), Code::FAILED_PRECONDITION, &["would move too"]);
        assert_eq!(fixture.tree(), before);
    }
    files.copy(fixture.path("a.db"), fixture.archived("backup")).unwrap();
    assert_eq!(files.read(fixture.archived("f")).unwrap(), b"kept");
}

#[test]
fn a_member_never_replaces_its_archive() {
    let fixture = Fixture::new(&["link>a.db"]);
    let files = fixture.files();
    ["a", "a.db", "z"].iter().for_each(|name| files.write(fixture.archived(name), name).unwrap());
    let (before, member) = (fixture.tree(), fixture.archived("a"));
    let mut refusals = vec![fixture.host.transfer().copy_tree(fixture.archived(""), fixture.path(""))];
    for to in ["a.db", "./a.db", "link"].map(|name| fixture.path(name)) {
        refusals.extend([files.copy(&member, &to), files.rename(&member, &to)]);
    }
    for refusal in refusals {
        assert_fails(refusal, Code::FAILED_PRECONDITION, &["the file in which it is stored"]);
    }
    assert_eq!(fixture.tree(), before);
}

#[test]
fn a_failed_transfer_names_both_ends_in_one_phrase() {
    let fixture = Fixture::new(&["f=1"]);
    let (from, to) = (fixture.path("f"), fixture.path("missing/f"));
    let ends = format!("'{}' to '{}': ", from.display(), to.display());
    assert_fails(fixture.files().rename(&from, &to), Code::NOT_FOUND, &[&format!("cannot move {ends}")]);
    assert_fails(fixture.files().copy(&from, &to), Code::NOT_FOUND, &[&format!("cannot copy {ends}")]);
}

#[test]
fn a_file_and_a_prefix_of_one_name_are_both_moved_and_both_deleted() {
    let fixture = Fixture::new(&[]);
    let files = fixture.files();
    ["d/f", "d/f/x", "dd"].iter().for_each(|key| files.write(format!("bucket://{key}"), key).unwrap());
    files.rename("bucket://d", "bucket://e").unwrap();
    assert_eq!(["bucket://e/f", "bucket://e/f/x"].map(|uri| files.read(uri).unwrap()), [&b"d/f"[..], b"d/f/x"]);
    assert!(files.rename("bucket://e", fixture.path("local")).is_err());
    files.delete_tree("bucket://e").unwrap();
    assert_eq!(files.glob("bucket://**").unwrap(), ["bucket://dd".into()]);
}

#[test]
fn a_recursive_delete_follows_no_link_and_spares_the_root() {
    for is_derived in [false, true] {
        let fixture = Fixture::new(&["d/e/l>../../keep", "d/file>../keep/f", "keep/f=1", "top>keep", "slash>keep"]);
        let root = if is_derived { "faulty://".into() } else { fixture.path("").display().to_string() };
        for name in ["d", "top", "slash//"] {
            fixture.files().delete_tree(format!("{root}{name}")).unwrap();
        }
        for name in ["keep/.", "keep/.."] {
            assert_fails(fixture.files().delete_tree(format!("{root}{name}")), Code::INVALID_ARGUMENT, &["'..'"]);
            assert_fails(fixture.files().delete_dir(format!("{root}{name}")), Code::INVALID_ARGUMENT, &["'..'"]);
        }
        assert_fails(fixture.files().delete_tree("faulty:///"), Code::INVALID_ARGUMENT, &["root"]);
        assert_eq!(fixture.tree(), ["keep/f=1"]);
    }
}

#[test]
fn a_walk_lists_a_link_and_does_not_follow_it() {
    let fixture = Fixture::new(&["d/up>.."]);
    let names = fixture.files().walk(fixture.path("")).unwrap().map(|entry| entry.unwrap().name.to_string());
    assert_eq!(names.collect::<Vec<_>>(), ["d", "d/up"]);
}

#[test]
#[cfg(target_os = "linux")]
fn names_that_are_not_utf8_work_locally() {
    let fixture = Fixture::new(&[]);
    let (files, path) = (fixture.files(), |name: &[u8]| fixture.path(OsStr::from_bytes(name)));
    files.create_dirs(path(b"\xff/\xfe")).unwrap();
    files.write(path(b"\xff/\xfe/a\x80"), "1").unwrap();
    fixture.host.transfer().copy_tree(path(b"\xff"), "mem://d").unwrap();
    files.rename("mem://d", path(b"\xfd")).unwrap();
    files.delete_tree(path(b"\xff")).unwrap();
    assert_eq!(files.glob(path(b"?/\xfe/a?")).unwrap(), [(&path(b"\xfd/\xfe/a\x80")).into()]);
    assert_eq!(fs::read(path(b"\xfd/\xfe/a\x80")).unwrap(), b"1");
    assert_fails(files.stat(path(b"\xff")), Code::NOT_FOUND, &["\\xff"]);
}

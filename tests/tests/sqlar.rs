//! The `sqlar://` example through the host. The conformance suite runs on it in `files/conformance.rs`, and
//! `tests/python/test_sqlar.py` checks the format against other tools.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use opdock_host::fs::{Files, Listing, WriteMode, WriteOptions};
use opdock_host::{Code, Host, Result};
use opdock_tests::{assert_fails, example_sqlar, host_with};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A host, and a folder in which `a.db` does not exist yet.
struct Fixture {
    host: Host,
    folder: TempDir,
}

impl Fixture {
    fn new() -> Fixture {
        Fixture { host: host_with([example_sqlar()]), folder: tempfile::tempdir().unwrap() }
    }

    fn files(&self) -> &Files {
        self.host.files()
    }

    fn uri(&self, path: &str) -> String {
        format!("sqlar://{}/{path}", self.folder.path().display())
    }

    fn text(&self, path: &str) -> String {
        String::from_utf8(self.files().read(self.uri(path)).unwrap()).unwrap()
    }

    /// Makes `a.db` as another tool would, from rows of a name, a size and data.
    fn insert(&self, rows: &str) {
        let sql = format!(
            "CREATE TABLE sqlar(name TEXT PRIMARY KEY, mode INT, mtime INT, sz INT, data BLOB);
             INSERT INTO sqlar(name, sz, data) VALUES {rows}"
        );
        rusqlite::Connection::open(self.folder.path().join("a.db")).unwrap().execute_batch(&sql).unwrap();
    }

    /// All that is in `a.db`, in the notation of the table of cases.
    fn tree(&self) -> Value {
        let entries = self.files().walk(self.uri("a.db!/")).unwrap().map(Result::unwrap);
        let describe = entries.map(|entry| match entry.metadata.is_dir() {
            true => (format!("{}/", entry.name), String::new()),
            false => (entry.name.to_string(), self.text(&format!("a.db!/{}", entry.name))),
        });
        json!(describe.collect::<BTreeMap<_, _>>())
    }
}

fn sorted(listing: Listing) -> Vec<String> {
    let mut names: Vec<_> = listing.map(|entry| entry.unwrap().name.to_string()).collect();
    names.sort();
    names
}

#[test]
fn writing_makes_the_archive_and_the_folders_around_and_inside_it() {
    let fixture = Fixture::new();
    fixture.files().write(fixture.uri("new/folder/a.db!/d/e/f"), "hello").unwrap();
    assert!(fixture.folder.path().join("new/folder/a.db").is_file());
    assert_eq!(fixture.text("new/folder/a.db!/d/e/f"), "hello");
    fixture.files().delete_file(fixture.uri("new/folder/a.db!/d/e/f")).unwrap();
    assert!(fixture.files().stat(fixture.uri("new/folder/a.db!/d/e")).unwrap().is_dir());
}

#[test]
fn reading_deleting_and_aborting_make_no_archive() {
    let fixture = Fixture::new();
    let (files, uri) = (fixture.files(), fixture.uri("new/a.db!/f"));
    let other = fixture.uri("new/a.db!/g");
    let reads = [files.stat(&uri).map(drop), files.list(&uri).map(drop), files.open_reader(&uri).map(drop)];
    let deletes = [files.delete_file(&uri), files.delete_dir(&uri), files.delete_tree(&uri)];
    for outcome in reads.into_iter().chain(deletes).chain([files.rename(&uri, &other), files.copy(&uri, &other)]) {
        assert_fails(outcome, Code::NOT_FOUND, &["a.db"]);
    }
    files.open_writer(&uri, WriteMode::REPLACE).unwrap().abort();
    assert_eq!(fixture.folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_replacement_shows_only_at_close() {
    let fixture = Fixture::new();
    fixture.files().write(fixture.uri("a.db!/f"), "old").unwrap();
    let mut writer = fixture.files().open_writer(fixture.uri("a.db!/f"), WriteMode::REPLACE).unwrap();
    writer.append(b"new").unwrap();
    writer.flush().unwrap();
    assert_eq!(fixture.text("a.db!/f"), "old");
    writer.close().unwrap();
    assert_eq!(fixture.text("a.db!/f"), "new");
}

#[test]
fn of_two_writers_that_create_a_file_only_the_first_to_close_succeeds() {
    let fixture = Fixture::new();
    let open = || fixture.files().open_writer(fixture.uri("a.db!/f"), WriteMode::CREATE_NEW);
    let (mut first, second) = (open().unwrap(), open().unwrap());
    first.append(b"first").unwrap();
    first.close().unwrap();
    assert_fails(second.close(), Code::ALREADY_EXISTS, &[]);
    assert_fails(open(), Code::ALREADY_EXISTS, &[]);
    assert_eq!(fixture.text("a.db!/f"), "first");
}

#[test]
fn a_flush_shows_when_appending_or_truncating() {
    for (mode, kept) in [(WriteMode::APPEND, "old"), (WriteMode::TRUNCATE, "")] {
        let fixture = Fixture::new();
        fixture.files().write(fixture.uri("a.db!/f"), "old").unwrap();
        let mut writer = fixture.files().open_writer(fixture.uri("a.db!/f"), mode).unwrap();
        assert_eq!(fixture.text("a.db!/f"), kept);
        writer.append(b"1").unwrap();
        writer.sync().unwrap();
        assert_eq!(fixture.text("a.db!/f"), format!("{kept}1"));
        writer.append(b"2").unwrap();
        assert_eq!(writer.tell().unwrap(), kept.len() as u64 + 2);
        writer.close().unwrap();
        assert_eq!(fixture.text("a.db!/f"), format!("{kept}12"));
    }
}

#[test]
fn writers_that_race_to_a_new_archive_wait_for_each_other_and_lose_nothing() {
    let fixture = Fixture::new();
    std::thread::scope(|scope| {
        for thread in 0..6 {
            let fixture = &fixture;
            scope.spawn(move || {
                fixture.files().write(fixture.uri(&format!("a.db!/d/{thread}")), "own").unwrap();
                let mut log = fixture.files().open_writer(fixture.uri("a.db!/log"), WriteMode::APPEND).unwrap();
                log.append(b"x").unwrap();
                log.close().unwrap();
            });
        }
    });
    assert_eq!(sorted(fixture.files().list(fixture.uri("a.db!/d")).unwrap()), ["0", "1", "2", "3", "4", "5"]);
    assert_eq!(fixture.text("a.db!/log"), "xxxxxx");
}

#[test]
fn a_directory_does_not_take_in_the_names_that_resemble_its_own() {
    let fixture = Fixture::new();
    for path in ["a_/in", "a_.txt", "a_0", "ab/x", "A_/x", "a%/x"] {
        fixture.files().write(fixture.uri(&format!("a.db!/{path}")), "").unwrap();
    }
    assert_eq!(sorted(fixture.files().list(fixture.uri("a.db!/a_")).unwrap()), ["in"]);
    fixture.files().delete_tree(fixture.uri("a.db!/a_")).unwrap();
    assert_eq!(sorted(fixture.files().list(fixture.uri("a.db!/")).unwrap()), ["A_", "a%", "a_.txt", "a_0", "ab"]);
}

#[test]
fn two_spellings_of_an_archive_lead_to_the_same_file() {
    let fixture = Fixture::new();
    let (files, uri) = (fixture.files(), fixture.uri("a.db!/d/f"));
    files.write(&uri, "kept").unwrap();
    files.write(fixture.uri("b.db!/d/f"), "other").unwrap();
    std::os::unix::fs::symlink("a.db", fixture.folder.path().join("link.db")).unwrap();
    for alias in ["./a.db!/d//f", "link.db!/d/../d/f"].map(|path| fixture.uri(path)) {
        assert!(files.same_file(&uri, &alias).unwrap());
        files.rename(&uri, &alias).unwrap();
        assert_eq!(fixture.text("a.db!/d/f"), "kept");
    }
    assert!(!files.same_file(&uri, fixture.uri("b.db!/d/f")).unwrap());
    assert!(!files.same_file(&uri, fixture.uri("a.db!/d")).unwrap());
}

#[test]
fn a_directory_moves_to_another_archive_but_not_into_itself() {
    let fixture = Fixture::new();
    let (files, directory) = (fixture.files(), fixture.uri("b.db!/d"));
    files.write(fixture.uri("b.db!/d/e/f"), "moved").unwrap();
    assert_fails(files.rename(&directory, fixture.uri("b.db!/d/e/g")), Code::FAILED_PRECONDITION, &["inside"]);
    files.rename(&directory, fixture.uri("a.db!/x")).unwrap();
    assert_eq!(fixture.tree(), json!({"x/": "", "x/e/": "", "x/e/f": "moved"}));
    assert_fails(files.stat(&directory), Code::NOT_FOUND, &[]);
}

#[test]
fn a_path_that_names_no_member_says_why() {
    let fixture = Fixture::new();
    let write = |path: &str| fixture.files().write(fixture.uri(path), "x");
    write("a.db!/f").unwrap();
    assert_fails(write("a.db/f"), Code::INVALID_ARGUMENT, &["'!/'"]);
    assert_fails(write("a.db!/../f"), Code::INVALID_ARGUMENT, &["outside the archive"]);
    assert_fails(write("a.db!/"), Code::FAILED_PRECONDITION, &["directory"]);
    assert_fails(write(".!/f"), Code::INVALID_ARGUMENT, &["not a regular file"]);
    assert_fails(write(&format!("a.db!/{}", "d/".repeat(3000))), Code::INVALID_ARGUMENT, &["4096 bytes"]);
    assert_fails(fixture.files().delete_tree(fixture.uri("a.db!/")), Code::FAILED_PRECONDITION, &["root"]);
    assert_eq!(fixture.tree(), json!({"f": "x"}));
}

#[test]
fn a_member_over_the_limit_is_refused_before_it_is_copied() {
    let fixture = Fixture::new();
    let written = fixture.files().write(fixture.uri("a.db!/f"), vec![0; 999_000_001]);
    assert_fails(written, Code::RESOURCE_EXHAUSTED, &["at most 999000000 bytes"]);
}

#[test]
fn a_directory_moves_with_every_spelling_of_its_names_and_its_implied_parent_stays() {
    let fixture = Fixture::new();
    fixture.insert("('./p/d/', 0, NULL), ('./p/d//f', 3, 'old'), ('/p/d/e/g', 4, 'deep'), ('p/d/f', 3, 'new')");
    fixture.files().rename(fixture.uri("a.db!/p/d"), fixture.uri("a.db!/m")).unwrap();
    assert_eq!(fixture.tree(), json!({"m/": "", "m/e/": "", "m/e/g": "deep", "m/f": "new", "p/": ""}));
}

#[test]
fn deleting_takes_every_spelling_and_corrupt_rows_but_follows_no_link() {
    let fixture = Fixture::new();
    fixture.insert(
        "('keep/x', 1, '1'), ('d/f', 1, 'a'), ('./d/f', 1, 'b'), ('corrupt', NULL, 'c'),
         ('link', -1, 'keep/x'), ('tree/link', -1, '../keep')",
    );
    for path in ["a.db!/d/f", "a.db!/corrupt", "a.db!/link"] {
        fixture.files().delete_file(fixture.uri(path)).unwrap();
    }
    fixture.files().delete_tree(fixture.uri("a.db!/tree")).unwrap();
    assert_eq!(fixture.tree(), json!({"d/": "", "keep/": "", "keep/x": "1"}));
}

#[test]
fn a_version_follows_the_contents_and_guards_a_replacement() {
    let fixture = Fixture::new();
    let (files, uri) = (fixture.files(), fixture.uri("a.db!/f"));
    let version = || files.open_reader(&uri).unwrap().version().unwrap().unwrap().to_owned();
    files.write(&uri, "one").unwrap();
    let options = WriteOptions::new(WriteMode::REPLACE).if_version(version());
    let [mut first, second, third] = [(); 3].map(|()| files.open_writer_with(&uri, &options).unwrap());
    first.append(b"two").unwrap();
    first.close().unwrap();
    assert_ne!(Some(version()), options.version);
    assert_fails(second.close(), Code::ABORTED, &["changed"]);
    assert_eq!(fixture.text("a.db!/f"), "two");
    files.delete_file(&uri).unwrap();
    assert_fails(third.close(), Code::ABORTED, &["changed"]);
}

#[test]
fn an_archive_is_as_private_as_its_most_private_member() {
    let fixture = Fixture::new();
    let (files, archive) = (fixture.files(), fixture.folder.path().join("a.db"));
    let bits = |path: &str| files.permissions(fixture.uri(path)).unwrap().unwrap();
    let write = |path: &str, bits: u32| {
        let options = WriteOptions::new(WriteMode::REPLACE).with_permissions(bits);
        files.open_writer_with(fixture.uri(path), &options).unwrap().close().unwrap();
        archive.metadata().unwrap().permissions().mode() & 0o777
    };
    fixture.insert("('implied/f', 1, 'x')");
    std::fs::set_permissions(&archive, PermissionsExt::from_mode(0o664)).unwrap();
    assert_eq!([bits("a.db!/"), bits("a.db!/implied"), bits("a.db!/implied/f")], [0o775, 0o755, 0o644]);
    assert_eq!((write("a.db!/public", 0o755), bits("a.db!/public")), (0o664, 0o755));
    assert_eq!((write("a.db!/team", 0o640), bits("a.db!/team")), (0o660, 0o640));
    assert_eq!((write("a.db!/team", 0o666), bits("a.db!/team")), (0o660, 0o640));
    files.set_permissions(fixture.uri("a.db!/implied"), 0o700).unwrap();
    assert_eq!((write("a.db!/public", 0o644), bits("a.db!/implied"), bits("a.db!/")), (0o600, 0o700, 0o700));
    assert_eq!(fixture.text("a.db!/implied/f"), "x");
}

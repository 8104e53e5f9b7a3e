//! The versions of files, and writes on the condition that a file has not changed.

use opdock_host::fs::{Files, WriteMode, WriteOptions};
use opdock_host::{Code, Result};
use opdock_tests::assert_fails;

use crate::fixture::Fixture;

/// Two schemes that have versions, and two that leave it to the host, of which one cannot create a new file.
fn uris(fixture: &Fixture) -> [String; 4] {
    [fixture.path("f").display().to_string(), "mem://f".into(), "bucket://f".into(), "faulty://g".into()]
}

fn fingerprint(files: &Files, uri: &str) -> String {
    files.open_reader(uri).unwrap().fingerprint().unwrap()
}

fn replace() -> WriteOptions {
    WriteOptions::new(WriteMode::REPLACE)
}

/// Writes "new", and calls `meanwhile` before it closes the file.
fn write(files: &Files, uri: &str, options: WriteOptions, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut writer = files.open_writer_with(uri, &options)?;
    writer.append(b"new")?;
    meanwhile().unwrap();
    writer.close()
}

#[test]
fn each_quick_replacement_of_one_size_has_its_own_fingerprint() {
    let fixture = Fixture::new(&[]);
    for uri in uris(&fixture) {
        let write = |digit: u8| {
            fixture.files().write(&uri, [digit]).unwrap();
            let own = fingerprint(fixture.files(), &uri);
            assert_eq!(own, fingerprint(fixture.files(), &uri));
            own
        };
        assert_eq!((0..10).map(write).collect::<std::collections::HashSet<_>>().len(), 10, "{uri}");
    }
}

#[test]
fn a_conditional_write_gives_way_to_one_that_came_between() {
    let fixture = Fixture::new(&[]);
    let files = fixture.files();
    for uri in &uris(&fixture) {
        let if_unchanged = || replace().if_version(fingerprint(files, uri));
        assert_fails(write(files, uri, replace().if_absent(), || files.write(uri, "one")), Code::ABORTED, &[uri]);
        assert_fails(write(files, uri, replace().if_absent(), || Ok(())), Code::ABORTED, &[uri]);
        assert_fails(write(files, uri, if_unchanged(), || files.write(uri, "two")), Code::ABORTED, &[uri]);
        assert_eq!(files.read(uri).unwrap(), b"two");
        write(files, uri, if_unchanged(), || Ok(())).unwrap();
        assert_eq!(files.read(uri).unwrap(), b"new");
        assert_fails(write(files, uri, if_unchanged(), || files.delete_file(uri)), Code::ABORTED, &[uri]);
        assert_eq!(files.stat_if_exists(uri), Ok(None));
        write(files, uri, replace().if_absent(), || Ok(())).unwrap();
    }
}

#[test]
fn writers_that_try_again_lose_none_of_one_anothers_changes() {
    let fixture = Fixture::new(&[]);
    let files = fixture.files();
    // `faulty://` does not replace a file in one step.
    for uri in &uris(&fixture)[..3] {
        let count = || {
            let old = files.open_reader(uri)?;
            let mut new = files.open_writer_with(uri, &replace().if_version(old.fingerprint()?))?;
            new.append(&[old.read_all()?[0] + 1])?;
            new.close()
        };
        files.write(uri, [0]).unwrap();
        std::thread::scope(|scope| {
            for _ in 0..12 {
                scope.spawn(|| {
                    while let Err(error) = count() {
                        assert_eq!(error.code(), Code::ABORTED, "{error}");
                    }
                });
            }
        });
        assert_eq!(files.read(uri).unwrap(), [12], "{uri}");
    }
}

#[test]
fn a_write_if_absent_goes_through_a_dangling_link() {
    let fixture = Fixture::new(&["link>f"]);
    let link = fixture.path("link").display().to_string();
    write(fixture.files(), &link, replace().if_absent(), || Ok(())).unwrap();
    assert_fails(write(fixture.files(), &link, replace().if_absent(), || Ok(())), Code::ABORTED, &["changed"]);
    assert_eq!(fixture.tree(), ["f=new", "link>f"]);
}

#[test]
#[cfg(target_os = "linux")]
fn of_several_hosts_that_replace_one_version_on_a_plain_scheme_one_wins() {
    let fixture = Fixture::new(&["contested=old"]);
    let (root, ready) = (fixture.path("").display().to_string(), std::sync::Barrier::new(8));
    let options = replace().if_version(fingerprint(fixture.files(), "faulty://contested"));
    let contend = || {
        let own = Fixture::with_faults(&[], &[("root", &root)]);
        let wait = || {
            ready.wait();
            Ok(())
        };
        write(own.files(), "faulty://contested", options.clone(), wait).is_ok()
    };
    let winners =
        std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(contend)).map(|thread| thread.join().unwrap()));
    assert_eq!(winners.iter().filter(|has_won| **has_won).count(), 1);
}

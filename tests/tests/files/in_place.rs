//! The modes `TRUNCATE` and `APPEND` on filesystems that only replace files.

use opdock_host::Code;
use opdock_host::fs::{Files, WriteMode};
use opdock_tests::assert_fails;

use crate::fixture::Fixture;

const URIS: [&str; 2] = ["scratch://log", "bucket://log"];

fn append(files: &Files, uri: &str, bytes: &[u8]) {
    let mut writer = files.open_writer(uri, WriteMode::APPEND).unwrap();
    writer.append(bytes).unwrap();
    writer.close().unwrap();
}

#[test]
fn each_flush_shows_and_an_abort_keeps_what_has_shown() {
    let fixture = Fixture::new(&[]);
    let files = fixture.files();
    for (uri, (mode, kept)) in URIS.into_iter().zip([(WriteMode::APPEND, "old"), (WriteMode::TRUNCATE, "")]) {
        files.write(uri, "old").unwrap();
        let mut writer = files.open_writer(uri, mode).unwrap();
        writer.append(b"1").unwrap();
        assert_eq!(files.read(uri).unwrap(), b"old");
        writer.flush().unwrap();
        writer.append(b"2").unwrap();
        assert_eq!(writer.tell().unwrap(), kept.len() as u64 + 2);
        writer.sync().unwrap();
        writer.append(b"3").unwrap();
        writer.abort();
        assert_eq!(files.read(uri).unwrap(), format!("{kept}12").as_bytes());
    }
}

#[test]
fn appending_makes_a_missing_file_and_takes_more_than_it_holds_in_memory() {
    let fixture = Fixture::new(&[]);
    let large: Vec<u8> = (0..251).collect::<Vec<u8>>().repeat(40_000);
    append(fixture.files(), "scratch://log", b"");
    assert_eq!(fixture.files().read("scratch://log").unwrap(), b"");
    append(fixture.files(), "scratch://log", b"start");
    let mut writer = fixture.files().open_writer("scratch://log", WriteMode::APPEND).unwrap();
    large.chunks(3 << 20).for_each(|chunk| writer.append(chunk).unwrap());
    assert_eq!(writer.tell().unwrap(), 5 + large.len() as u64);
    writer.close().unwrap();
    assert!(fixture.files().read("scratch://log").unwrap() == [b"start", &large[..]].concat());
}

#[test]
fn writers_that_append_at_once_lose_nothing() {
    let fixture = Fixture::new(&[]);
    let files = fixture.files();
    for uri in URIS {
        std::thread::scope(|scope| {
            for letter in *b"abcd" {
                scope.spawn(move || (0..25).for_each(|_| append(files, uri, &[letter])));
            }
        });
        let mut all = files.read(uri).unwrap();
        all.sort_unstable();
        assert_eq!(all, b"abcd".map(|letter| [letter; 25]).concat(), "{uri}");
    }
}

#[test]
fn a_wrong_place_is_refused_at_once() {
    let fixture = Fixture::new(&[]);
    fixture.files().create_dir("scratch://d").unwrap();
    for mode in [WriteMode::APPEND, WriteMode::TRUNCATE] {
        assert_fails(fixture.files().open_writer("scratch://d", mode), Code::FAILED_PRECONDITION, &["scratch://d"]);
        assert_fails(fixture.files().open_writer("scratch://no/f", mode), Code::NOT_FOUND, &["scratch://no/f"]);
    }
}

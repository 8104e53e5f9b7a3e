//! `scratch://`, the example filesystem in C. The conformance suite runs on it in `files/conformance.rs`.

use opdock_host::fs::WriteMode;
use opdock_host::{Code, Host};
use opdock_tests::{assert_fails, example_c, host_with, load};

#[test]
fn the_root_stays_and_no_path_leaves_it() {
    let host = host_with([example_c()]);
    let files = host.files();
    files.create_dir("scratch://d/").unwrap();
    files.write("scratch:///./d//../f", "x").unwrap();
    assert_eq!(files.read("scratch://f").unwrap(), b"x");
    assert_fails(files.stat("scratch://d/../../f"), Code::INVALID_ARGUMENT, &["outside"]);
    files.delete_file("scratch://f").unwrap();
    files.delete_dir("scratch://./d").unwrap();
    assert_fails(files.delete_dir("scratch:///"), Code::FAILED_PRECONDITION, &["root"]);
    assert_fails(files.create_dir("scratch://."), Code::ALREADY_EXISTS, &[]);
}

#[test]
fn a_reader_keeps_its_snapshot_past_a_replacement_a_deletion_and_the_host() {
    let host = host_with([example_c()]);
    host.files().write("scratch://f", "first").unwrap();
    let reader = host.files().open_reader("scratch://f").unwrap();
    host.files().write("scratch://f", "second").unwrap();
    host.files().delete_file("scratch://f").unwrap();
    drop(host);
    assert_eq!(reader.read_all().unwrap(), b"first");
}

#[test]
fn a_file_shows_only_once_it_has_closed() {
    let host = host_with([example_c()]);
    let files = host.files();
    files.write("scratch://f", "old").unwrap();
    let mut writer = files.open_writer("scratch://f", WriteMode::REPLACE).unwrap();
    writer.append(&[7; 1 << 20]).unwrap();
    writer.flush().unwrap();
    assert_eq!(files.read("scratch://f").unwrap(), b"old");
    writer.abort();
    assert_eq!(files.read("scratch://f").unwrap(), b"old");
}

#[test]
fn closing_fails_if_the_parent_has_gone() {
    let host = host_with([example_c()]);
    host.files().create_dir("scratch://d").unwrap();
    let writer = host.files().open_writer("scratch://d/f", WriteMode::REPLACE).unwrap();
    host.files().delete_dir("scratch://d").unwrap();
    assert_fails(writer.close(), Code::NOT_FOUND, &["scratch://d/f"]);
}

#[test]
fn threads_that_replace_one_file_each_read_a_whole_version() {
    let host = host_with([example_c()]);
    std::thread::scope(|scope| {
        for id in 1..=4u8 {
            let files = host.files();
            scope.spawn(move || {
                for _ in 0..200 {
                    files.write("scratch://f", vec![id; 100 * usize::from(id)]).unwrap();
                    let bytes = files.read("scratch://f").unwrap();
                    assert_eq!(bytes, vec![bytes[0]; 100 * usize::from(bytes[0])]);
                    assert_eq!(files.list("scratch://").unwrap().count(), 1);
                }
            });
        }
    });
}

#[test]
fn hosts_do_not_share_files() {
    let [first, second] = [host_with([example_c()]), host_with([example_c()])];
    first.files().write("scratch://f", "x").unwrap();
    assert_fails(second.files().stat("scratch://f"), Code::NOT_FOUND, &["scratch://f"]);
}

#[test]
fn an_option_is_refused_rather_than_ignored() {
    let host = Host::builder().option("scratch", "size", "1").build();
    load(&host, example_c()).unwrap();
    assert_fails(host.files().stat("scratch://"), Code::INVALID_ARGUMENT, &["size=1"]);
}

//! Isolated filesystems, and the file calls of isolated plugins.

use opdock_host::fs::{WriteMode, WriteOptions};
use opdock_host::{Code, Host, Tensor};
use opdock_tests::{assert_fails, c_plugin, example_c, example_sqlar, host_with, rust_plugin};

use crate::{isolated, text, vector};

#[test]
fn each_filesystem_conforms_as_it_does_in_process() {
    for (plugin, root) in [(rust_plugin("relay"), "relay://"), (example_c(), "scratch://")] {
        let run = |host: Host| {
            host.files().write(format!("{root}kept"), "").unwrap();
            let report = opdock_check::filesystem::run(&host, root).unwrap();
            assert!(report.is_success(), "{report}");
            report.cases.into_iter().map(|case| (case.name, case.outcome)).collect::<Vec<_>>()
        };
        assert_eq!(run(isolated([plugin.clone()]).0), run(host_with([plugin])));
    }
}

#[test]
fn an_isolated_archive_is_not_overwritten_by_its_own_member() {
    let (folder, (host, _)) = (tempfile::tempdir().unwrap(), isolated([example_sqlar()]));
    let archive = folder.path().join("store.db");
    let member = format!("sqlar://{}!/member", archive.display());
    host.files().write(&member, "contents").unwrap();
    assert!(host.files().copy(&member, &archive).is_err());
    assert_eq!(host.files().read(&member).unwrap(), b"contents");
}

#[test]
fn versions_conditions_and_permissions_arrive() {
    let (host, _) = isolated([rust_plugin("relay")]);
    let (files, replace) = (host.files(), || WriteOptions::new(WriteMode::REPLACE));
    let version = |uri| files.open_reader(uri).unwrap().version().unwrap().unwrap().to_owned();
    files.open_writer_with("relay://f", &replace().with_permissions(0o640)).unwrap().close().unwrap();
    assert_eq!((version("relay://f"), files.permissions("relay://f")), (version("mem://f"), Ok(Some(0o640))));
    let unchanged = replace().if_version(version("relay://f"));
    files.set_permissions("relay://f", 0o600).unwrap();
    files.open_writer_with("relay://f", &unchanged).unwrap().close().unwrap();
    assert_fails(files.open_writer_with("relay://f", &unchanged).unwrap().close(), Code::ABORTED, &["changed"]);
    assert_eq!(files.permissions("mem://f"), Ok(Some(0o600)));
}

#[test]
fn the_number_of_operations_at_once_and_a_first_range_arrive() {
    let (host, _) = isolated([rust_plugin("relay")]);
    assert_eq!(host.bulk().jobs(&["relay://"]), 4);
    assert_eq!(host.files().open_reader_for("relay://hints", -7, 5).unwrap().read_all().unwrap(), b"-7 5");
}

#[test]
fn large_files_and_long_listings_arrive_whole() {
    let (host, _) = isolated([rust_plugin("relay")]);
    let (files, bytes) = (host.files(), (0..=250).collect::<Vec<u8>>().repeat(13_000));
    files.write("relay://large", &bytes).unwrap();
    assert!(files.read("relay://large").unwrap() == bytes && files.read("mem://large").unwrap() == bytes);
    assert_eq!(files.stat("relay://large"), files.stat("mem://large"));
    for count in 2..=600 {
        files.write(format!("mem://{count}"), "").unwrap();
        if [255, 256, 257, 512, 600].contains(&count) {
            assert_eq!(files.list("relay://").unwrap().map(Result::unwrap).count(), count);
        }
    }
}

/// <https://github.com/apache/opendal/pull/8088> and <https://github.com/apache/arrow/issues/4078>
#[test]
fn a_failure_in_a_listing_or_at_close_arrives() {
    let plugins = || [c_plugin("paged", &[]), rust_plugin("failing_close")];
    let (apart, within) = (isolated(plugins()).0, host_with(plugins()));
    for (uri, ends_well) in [("paged://", true), ("paged://broken", false)] {
        let list = |host: &Host| host.files().list(uri).unwrap().collect::<Vec<_>>();
        assert_eq!((list(&apart), list(&apart).last().unwrap().is_ok()), (list(&within), ends_well));
    }
    assert_eq!(apart.files().write("lossy://x", "x"), Err(within.files().write("lossy://x", "x").unwrap_err()));
}

/// <https://github.com/PyFilesystem/s3fs/pull/95>
#[test]
fn after_a_crash_open_files_fail_clearly_and_a_replaced_file_has_its_old_contents() {
    let (host, _) = isolated([rust_plugin("relay")]);
    let files = host.files();
    files.write("relay://file", "old").unwrap();
    let (reader, mut listing) = (files.open_reader("relay://file").unwrap(), files.list("relay://").unwrap());
    let mut writer = files.open_writer("relay://file", WriteMode::REPLACE).unwrap();
    writer.append(b"new").and(writer.flush()).unwrap();

    assert_fails(files.stat("relay://abort"), Code::INTERNAL, &["'relay://abort'", "plugin 'relay'", "SIGABRT"]);
    assert_eq!(files.read("relay://file").unwrap(), b"old");
    let lost = ["relay://", "lost when the process of plugin 'relay' was killed by SIGABRT"];
    assert_fails(reader.read_all(), Code::ABORTED, &lost);
    assert_fails(listing.next().unwrap(), Code::ABORTED, &lost);
    assert_fails(writer.close(), Code::ABORTED, &lost);
    assert_eq!(files.read("relay://file").unwrap(), b"old");
}

#[test]
fn a_kernel_that_crashes_while_it_replaces_a_file_leaves_the_old_contents() {
    let (folder, (host, _)) = (tempfile::tempdir().unwrap(), isolated([rust_plugin("relay"), example_sqlar()]));
    let path = folder.path().display();
    for uri in [format!("{path}/file"), format!("sqlar://{path}/store.db!/file"), "relay://file".into()] {
        host.files().write(&uri, "old").unwrap();
        assert_fails(host.call("WriteAndAbort", &[&text(&uri)], &[]), Code::INTERNAL, &["plugin 'relay'", "SIGABRT"]);
        assert_eq!(host.files().read(&uri).unwrap(), b"old");
    }
}

#[test]
fn a_plugin_reaches_its_own_scheme_through_the_parent_from_any_thread() {
    let (host, _) = isolated([rust_plugin("relay")]);
    host.files().write("relay://again/again/file", "12345").unwrap();
    let uris =
        Tensor::from_strings(&[12], ["mem://file", "relay://file", "relay://again/again/file"].repeat(4)).unwrap();
    assert_eq!(host.call("Sizes", &[&uris], &[]).unwrap()[0], vector(&[5_u64; 12]));
}

#[test]
fn a_plugin_that_calls_itself_without_end_gets_an_error() {
    let (host, _) = isolated([rust_plugin("relay")]);
    assert_fails(host.files().stat("relay://loop"), Code::RESOURCE_EXHAUSTED, &["more than 16 deep"]);
    host.files().stat("relay://").unwrap();
}

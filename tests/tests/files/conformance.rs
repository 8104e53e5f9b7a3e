//! The conformance suite passes each filesystem of the project, and fails wrong ones.

use opdock_check::filesystem::run;
use opdock_check::{Outcome, Report};
use opdock_host::Code;
use opdock_tests::{assert_fails, c_plugin, host_with};

use crate::fixture::Fixture;

const LOCAL_ONLY: [&str; 2] =
    ["it is about the spelling of local paths", "links can be made only on the local filesystem"];

fn lacking(mode: &str) -> String {
    format!("the filesystem does not declare the mode '{mode}'")
}

/// Asserts that the suite passes, leaves nothing behind, and leaves out cases for exactly these reasons.
#[track_caller]
fn assert_conforms(fixture: &Fixture, root: &str, reasons: &[&str]) {
    fixture.files().write(format!("{root}kept"), "mine").unwrap();
    let report = run(&fixture.host, root).unwrap();
    assert!(report.is_success(), "{report}");
    let names: Vec<_> = fixture.files().walk(root).unwrap().map(|entry| entry.unwrap().name.to_string()).collect();
    assert_eq!(names, ["kept"]);
    let given = report.cases.iter().filter_map(|case| match &case.outcome {
        Outcome::NotExercised(reason) => Some(&**reason),
        _ => None,
    });
    assert_eq!(given.collect::<std::collections::BTreeSet<_>>(), reasons.iter().copied().collect());
}

#[test]
fn the_local_filesystem_passes_every_case_even_below_a_name_with_glob_characters() {
    let fixture = Fixture::new(&["[a]*/"]);
    assert_conforms(&fixture, &format!("file://{}/", fixture.path("[a]*").display()), &[]);
}

#[test]
fn memory_conforms() {
    assert_conforms(&Fixture::new(&[]), "mem://", &LOCAL_ONLY);
}

#[test]
fn sqlar_conforms() {
    let fixture = Fixture::new(&[]);
    assert_conforms(&fixture, &fixture.archived(""), &LOCAL_ONLY);
}

#[test]
fn filesystems_with_only_the_basic_slots_conform() {
    let modes = ["create new", "truncate", "append"].map(lacking);
    let reasons = [&LOCAL_ONLY[..], &modes.each_ref().map(String::as_str)].concat();
    assert_conforms(&Fixture::new(&[]), "scratch://", &reasons);
    assert_conforms(&Fixture::with_faults(&[], &[("flaw", "short_reads")]), "faulty://", &reasons);
}

#[test]
fn an_object_store_conforms() {
    let (truncate, append) = (lacking("truncate"), lacking("append"));
    let own = [&*truncate, &append, "the filesystem has no empty directories"];
    assert_conforms(&Fixture::new(&[]), "bucket://", &[&LOCAL_ONLY[..], &own].concat());
    assert_conforms(&Fixture::new(&[]), "distant://", &[&LOCAL_ONLY[..], &own].concat());
}

fn report_on(flaw: &str) -> Report {
    let fixture = Fixture::with_faults(&[], &[("flaw", flaw)]);
    run(&fixture.host, "faulty://").unwrap()
}

#[test]
fn each_flaw_fails_the_case_that_is_about_it() {
    for (flaw, case) in [
        ("writes_in_place", "replace_shows_only_at_close"),
        ("publishes_on_abort", "replace_abort_leaves_what_was_there"),
        ("decodes", "name_with_percent_escape"),
        ("first_page_only", "long_listing"),
        ("ignores_the_offset", "read_middle"),
        ("ends_early", "read_exact"),
        ("overcounts", "read_exact"),
        ("deletes_full_directories", "rmdir_not_empty"),
    ] {
        let report = report_on(flaw);
        assert!(report.failures().any(|failure| failure.name == case), "{flaw}: {report}");
    }
}

#[test]
fn a_failure_says_how_to_reproduce_it() {
    let report = report_on("deletes_full_directories");
    let expected = r#"FAILED         rmdir_not_empty
    step:     mkdir $R/d
    step:     write $R/d/x "1"
    step:     rmdir ["$R/d"]
    expected: FAILED_PRECONDITION leaving {"d/":"","d/x":"1"}
    actual:   OK leaving {}"#;
    assert_eq!(report.failures().map(ToString::to_string).collect::<Vec<_>>(), [expected]);
}

fn report_on_read_only(flaw: &str, root: &str) -> Report {
    run(&host_with([c_plugin("read_only", &[])]), &format!("shelf://{flaw}/{root}")).unwrap()
}

#[test]
fn a_right_read_only_filesystem_passes_every_case_that_only_reads() {
    let passed = |report: &Report| report.cases.iter().filter(|case| case.outcome == Outcome::Passed).count();
    for (root, cases) in [("", 11), ("d", 11), ("d/large", 7)] {
        let report = report_on_read_only("none", root);
        assert!(report.is_success() && passed(&report) == cases, "{root}: {report}");
    }
}

#[test]
fn each_flaw_of_a_read_only_filesystem_fails_the_case_that_is_about_it() {
    for (flaw, case) in [
        ("ignores_the_offset", "ranged_reads_agree_with_whole_ones"),
        ("wraps_large_offsets", "ranged_reads_agree_with_whole_ones"),
        ("reads_past_the_end", "reads_stop_at_the_end"),
        ("ends_early", "whole_reads_agree_with_stat"),
        ("lists_wrong_sizes", "stat_agrees_with_listings"),
        ("lists_twice", "listings_have_each_name_once"),
        ("matches_prefixes", "missing_names_are_not_found"),
        ("lists_files", "files_and_directories_are_told_apart"),
        ("shares_a_reader", "concurrent_reads_agree_with_whole_ones"),
        ("shares_a_position", "concurrent_reads_agree_with_whole_ones"),
    ] {
        let report = report_on_read_only(flaw, "");
        assert!(report.failures().any(|failure| failure.name == case), "{flaw}: {report}");
    }
}

#[test]
fn a_read_only_root_without_a_file_fails() {
    for root in ["hollow", "missing"] {
        let report = report_on_read_only("none", root);
        assert_eq!(report.failures().map(|case| &*case.name).collect::<Vec<_>>(), ["the_root_has_a_file"]);
    }
}

#[test]
fn a_root_that_cannot_be_used_is_an_error() {
    let fixture = Fixture::new(&[]);
    assert_fails(run(&fixture.host, "mem://missing"), Code::NOT_FOUND, &["mem://missing"]);
    assert_fails(run(&fixture.host, "nope://"), Code::UNIMPLEMENTED, &["nope"]);
}

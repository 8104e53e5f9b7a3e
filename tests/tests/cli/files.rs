//! The verbs of `opdock fs` that work on one place.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use opdock_tests::{example_sqlar, succeed};
use serde_json::json;

use crate::shell::Shell;

/// Runs a scenario on a local directory and in an archive. It gets the URI of an empty directory.
fn on_each_scheme(scenario: impl Fn(&Shell, &str)) {
    for root in ["root", "sqlar://a.db!/root"] {
        let shell = Shell::with([example_sqlar()]);
        shell.output(&format!("fs mkdir {root}"));
        scenario(&shell, root);
    }
}

#[track_caller]
fn put(shell: &Shell, arguments: &str, text: &str) {
    let output = shell.feed(&format!("fs put {arguments}"), text);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn put_replaces_or_appends_and_cat_copies_ranges() {
    on_each_scheme(|shell, root| {
        put(shell, &format!("{root}/f"), "a longer, older text");
        put(shell, &format!("{root}/f"), "01234");
        put(shell, &format!("--append {root}/f"), "56789");
        assert_eq!(shell.output(&format!("fs cat {root}/f")), "0123456789");
        assert_eq!(shell.output(&format!("fs cat {root}/f {root}/f --offset 7")), "789789");
        assert_eq!(shell.output(&format!("fs cat {root}/f --offset 2 --length 3")), "234");
        assert_eq!(shell.output(&format!("fs cat {root}/f --offset {}", u64::MAX)), "");
        shell.fails(&format!("fs cat {root}"), 1, &["error[FAILED_PRECONDITION]", root]);
        shell.fails(&format!("fs put {root}"), 1, &["error[FAILED_PRECONDITION]", root]);
    });
}

#[test]
fn ls_stat_and_glob_describe_a_tree_in_order() {
    on_each_scheme(|shell, root| {
        let fs = |line: &str| shell.output(&format!("fs {}", line.replace('@', root))).replace(root, "@");
        fs("mkdir @/d");
        ["z", "d/inner", "a"].iter().for_each(|name| put(shell, &format!("{root}/{name}"), "0123456789"));
        assert_eq!(fs("ls @"), "a\nd/\nz\n");
        assert_eq!(fs("ls -r @"), "a\nd/\nd/inner\nz\n");
        assert_eq!(fs("ls @/z @/a @/d"), "@/z\n@/a\n\n@/d:\ninner\n");
        let long = fs("ls -l @/d");
        assert!(
            matches!(long.split_whitespace().collect::<Vec<_>>()[..], ["10", time, "inner"] if time.ends_with('Z'))
        );
        assert!(fs("ls -l @").contains("Z  d/\n"));
        assert_eq!(fs("glob @/? @/**/in* @/none*"), "@/a\n@/d\n@/z\n@/d/inner\n");
        assert!(fs("stat @/a").starts_with("@/a: file, 10 bytes, modified 2"));
        for (name, expected) in [("a", json!([10, false])), ("d", json!([0, true]))] {
            let report = shell.json(&format!("fs stat --json {root}/{name}"));
            assert_eq!(json!([report["size"], report["is_dir"]]), expected);
        }
    });
}

#[test]
fn a_directory_with_contents_is_deleted_only_with_r() {
    on_each_scheme(|shell, root| {
        shell.output(&format!("fs mkdir -p {root}/a/b {root}/a {root}/empty"));
        put(shell, &format!("{root}/f"), "");
        shell.fails(&format!("fs mkdir {root}/a"), 1, &["error[ALREADY_EXISTS]"]);
        shell.fails(&format!("fs rm {root}/a"), 1, &["error[FAILED_PRECONDITION]", "add -r"]);
        shell.fails(&format!("fs rmdir {root}/a"), 1, &["error[FAILED_PRECONDITION]"]);
        shell.fails(&format!("fs rm -r {root}/a/.."), 1, &["error[INVALID_ARGUMENT]"]);
        assert_eq!(shell.output(&format!("fs ls -r {root}")), "a/\na/b/\nempty/\nf\n");
        for (verb, name) in [("rm -r", "a"), ("rmdir", "empty"), ("rm", "f")] {
            shell.output(&format!("fs {verb} {root}/{name}"));
        }
        assert_eq!(shell.output(&format!("fs ls {root}")), "");
    });
}

#[test]
fn rm_deletes_a_link_and_not_what_it_leads_to() {
    let shell = Shell::with([]);
    shell.given(&[("kept/f", "")]);
    symlink("kept", shell.path("link")).unwrap();
    shell.output("fs rm -r link/");
    assert_eq!(shell.output("fs ls -r"), "kept/\nkept/f\n");
}

#[test]
fn each_failing_operand_is_reported_and_the_others_are_done() {
    let shell = Shell::with([]);
    shell.given(&[("f", "text")]);
    for (verb, printed) in [("cat", "text"), ("ls", "f\n"), ("stat", "f: file"), ("rm", "")] {
        let output = shell.command(&format!("fs {verb} first f last")).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && output.stdout.starts_with(printed.as_bytes()), "{verb}");
        assert!(errors.lines().count() == 2 && errors.contains("'first'") && errors.contains("'last'"), "{errors}");
    }
    assert_eq!(shell.output("fs ls"), "");
}

#[test]
fn put_keeps_the_old_contents_if_its_input_fails_or_it_is_killed() {
    on_each_scheme(|shell, root| {
        let command = || shell.command(&format!("fs put {root}/f"));
        put(shell, &format!("{root}/f"), "old");
        let output = command().stdin(File::open(shell.path(".")).unwrap()).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && message.contains("cannot read standard input"), "{message}");

        let mut child = command().stdin(Stdio::piped()).spawn().unwrap();
        // This is more than a pipe holds, so most of it has been written by the time that the call returns.
        child.stdin.as_mut().unwrap().write_all(&vec![b'x'; 4 << 20]).unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(shell.output(&format!("fs cat {root}/f")), "old");
    });
}

#[test]
fn a_file_is_never_appended_to_itself_without_end() {
    let shell = Shell::with([]);
    shell.given(&[("f", "text")]);
    let open = || File::options().read(true).append(true).open(shell.path("f")).unwrap();
    let cat = shell.command("fs cat f --length 100").stdout(open()).output().unwrap();
    let put = shell.command("fs put --append f").stdin(open()).output().unwrap();
    assert_eq!((cat.status.code(), put.status.code()), (Some(1), Some(1)));
    succeed(shell.command("fs put f").stdin(open()));
    assert_eq!(shell.output("fs cat f"), "text");
}

#[test]
fn cat_streams_a_file_larger_than_memory_and_keeps_an_earlier_failure_when_the_pipe_closes() {
    let shell = Shell::with([]);
    File::create(shell.path("sparse")).unwrap().set_len(1 << 40).unwrap();
    let mut child = shell.command("fs cat none sparse").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut vec![0; 8 << 20]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8(output.stderr).unwrap().lines().count()), (Some(1), 1));
}

#[test]
fn odd_names_pass_through_a_pipe_as_they_are() {
    let (shell, name) = (Shell::with([]), OsStr::from_bytes(b"\xff\x1b[2J\n"));
    fs::create_dir(shell.path("d")).unwrap();
    succeed(shell.command("fs put").arg(name));
    succeed(shell.command("fs mv").arg(name).arg("d"));
    assert_eq!(succeed(&mut shell.command("fs ls d")).stdout, b"\xff\x1b[2J\n\n");
    assert_eq!(succeed(&mut shell.command("fs glob d/*")).stdout, b"d/\xff\x1b[2J\n\n");
}

#[test]
fn a_name_like_a_negative_number_needs_two_dashes() {
    let shell = Shell::with([]);
    shell.fails("fs put -1", 2, &["-- -1"]);
    shell.output("fs put -- -1");
    assert_eq!(shell.output("fs ls"), "-1\n");
}

#[test]
fn cat_prints_several_ranges_in_their_order() {
    let shell = Shell::new();
    shell.given(&[("f", "0123456789"), ("g", "abc")]);
    assert_eq!(shell.output("fs cat --range 8:5,0:2 --range 1:0 f g"), "8901ab");
    shell.fails("fs cat --range 1-2 f", 2, &["such as 1024:512"]);
}

#[test]
fn jobs_stands_before_or_after_the_verb_and_has_limits() {
    on_each_scheme(|shell, root| {
        shell.given(&[("d/a", "1"), ("d/e/b", "2"), ("d/e/c", "3")]);
        shell.output(&format!("fs --jobs 4 cp -r d {root}"));
        assert_eq!(shell.output(&format!("fs ls -r -j4 {root}/d")), "a\ne/\ne/b\ne/c\n");
        shell.output(&format!("fs rm -r -j4 {root}/d/a {root}/d/e"));
        assert_eq!(shell.output(&format!("fs ls {root}/d")), "");
    });
    ["0", "257"].iter().for_each(|jobs| Shell::new().fails(&format!("fs ls --jobs {jobs}"), 2, &["1..=256"]));
}

#[test]
fn a_uri_is_printed_without_its_secrets() {
    let (shell, top) = (Shell::with([example_sqlar()]), "sqlar://me:hunter2@a.db!");
    put(&shell, &format!("{top}/d/f"), "1");
    for line in ["stat {}/d", "stat --json {}/d/f", "ls {}/d/f", "ls {}/d {}/"] {
        let output = shell.output(&format!("fs {}", line.replace("{}", top)));
        assert!(output.contains("sqlar://***@a.db!/d") && !output.contains("hunter2"), "{output}");
    }
    // Its matches are for another command to open.
    assert_eq!(shell.output(&format!("fs glob {top}/*/f")), format!("{top}/d/f\n"));
}

//! `opdock fs cp` and `opdock fs mv`.

use std::os::unix::fs::symlink;

use opdock_tests::{example_c, example_sqlar, rust_plugin};

use crate::shell::Shell;

/// Directories `<` and `>` on a pair of schemes. The first holds `f`, `d/x`, `d/e/y` and `other/x`, the second nothing.
struct Pair {
    shell: Shell,
    roots: [String; 2],
}

impl Pair {
    fn all() -> impl Iterator<Item = Pair> {
        let archive = "sqlar://a.db!/";
        [["", ""], ["", archive], [archive, ""], [archive, archive]].into_iter().map(|[from, to]| {
            let shell = Shell::with([example_sqlar()]);
            shell.given(&[("seed/f", "f"), ("seed/d/x", "x"), ("seed/d/e/y", "y"), ("seed/other/x", "other")]);
            let pair = Pair { shell, roots: [format!("{from}from"), format!("{to}to")] };
            pair.fs("cp -r seed <");
            pair.fs("mkdir >");
            pair
        })
    }

    fn expand(&self, line: &str) -> String {
        format!("fs {}", line.replace('<', &self.roots[0]).replace('>', &self.roots[1]))
    }

    /// What the command prints, on one line.
    #[track_caller]
    fn fs(&self, line: &str) -> String {
        self.shell.output(&self.expand(line)).trim_end().replace('\n', " ")
    }

    #[track_caller]
    fn fails(&self, line: &str, parts: &[&str]) {
        self.shell.fails(&self.expand(line), 1, parts);
    }
}

#[test]
fn sources_go_into_a_directory_or_take_a_new_name() {
    for (line, expected) in [
        ("cp </f >/g", "g"),
        ("cp </f </d/x >", "f x"),
        ("cp -r </d >/new", "new/ new/e/ new/e/y new/x"),
        ("cp -r </d/e/ </f >/", "e/ e/y f"),
        ("cp -r </d/. >", "e/ e/y x"),
        ("cp -r </d/e/.. >", "e/ e/y x"),
        ("mv </f >/g", "g"),
        ("mv </d/e/ </f >", "e/ e/y f"),
    ] {
        for pair in Pair::all() {
            pair.fs(line);
            assert_eq!(pair.fs("ls -r >"), expected, "{}", pair.expand(line));
            assert_eq!(pair.fs("ls <").contains('f'), line.starts_with("cp"), "{}", pair.expand(line));
        }
    }
}

#[test]
fn a_refusal_does_not_repeat_a_password() {
    Shell::new().fails("fs cp a b mem://user:secret@host/f", 1, &["must be a directory", "***@host"]);
}

#[test]
fn a_refused_transfer_changes_nothing() {
    for pair in Pair::all() {
        pair.fails("cp </d >", &["error[FAILED_PRECONDITION]", "add -r"]);
        pair.fails("cp </f </d/x >/g", &["error[FAILED_PRECONDITION]", "must be a directory"]);
        pair.fails("mv </d/. >", &["error[INVALID_ARGUMENT]"]);
        pair.fails("mv </d/e/.. >", &["error[INVALID_ARGUMENT]"]);
        pair.fails("mv </d </d/e", &["error[FAILED_PRECONDITION]"]);
        pair.fails("cp -r </d </d", &["error[FAILED_PRECONDITION]"]);
        pair.fs("cp </f <");
        pair.fs("mv </f </f");
        assert_eq!(pair.fs("ls -r <"), pair.fs("ls -r seed"));
        assert_eq!((pair.fs("ls >"), pair.fs("cat </f")), ("".into(), "f".into()));
    }
}

#[test]
fn one_source_never_overwrites_another() {
    for line in ["cp </d/x </other/x </f >", "mv </d/x </other/x </f >", "cp -r </d/. </other/. </f >"] {
        for pair in Pair::all() {
            pair.fails(line, &["error[ALREADY_EXISTS]", "/other/"]);
            assert_eq!(pair.fs("cat >/x >/f </other/x"), "xfother");
        }
    }
    for pair in Pair::all() {
        pair.fails("mv </other/x </d/x </d", &["error[ALREADY_EXISTS]"]);
        assert_eq!(pair.fs("cat </d/x </other/x"), "xother");
    }
}

#[test]
fn one_source_never_overwrites_another_through_a_link() {
    for (link, leads_to, line) in [("e/a", "../b", "cp a b e"), ("e/a", "b", "cp b a e"), ("l", "e/a", "cp a l e")] {
        let shell = Shell::with([]);
        shell.given(&[("a", "a"), ("b", "b"), (if link == "l" { "e/a" } else { "e/other" }, "b")]);
        symlink(leads_to, shell.path(link)).unwrap();
        shell.fails(&format!("fs {line}"), 1, &["error[ALREADY_EXISTS]", "'a' is left out"]);
        assert_eq!(shell.output("fs cat a b e/a"), "abb", "{line}");
    }
}

#[test]
fn mv_refuses_a_filesystem_that_ends_with_the_command() {
    let shell = Shell::with([example_c()]);
    shell.given(&[("f", "kept")]);
    for target in ["mem://f", "mem://", "scratch://f"] {
        shell.fails(&format!("fs mv f {target}"), 1, &["error[FAILED_PRECONDITION]", "when this process ends"]);
    }
    assert_eq!(shell.output("fs cat f"), "kept");
}

#[test]
fn a_missing_source_does_not_stop_the_others() {
    for pair in Pair::all() {
        pair.fails("mv </none/x </d/x </gone >", &["error[NOT_FOUND]", "none/x", "gone"]);
        assert_eq!(pair.fs("ls >"), "x");
    }
}

#[test]
fn a_slash_means_into_only_where_no_directory_has_to_be_made() {
    let shell = Shell::with([example_sqlar()]);
    shell.given(&[("f", ""), ("d/x", "")]);
    shell.output("fs cp -r f d sqlar://a.db!/new/");
    assert_eq!(shell.output("fs ls -r sqlar://a.db!/"), "new/\nnew/d/\nnew/d/x\nnew/f\n");
    shell.fails("fs mv f new/", 1, &["error[NOT_FOUND]", "no such directory"]);
    shell.output("fs mv d new/");
    assert_eq!(shell.output("fs ls -r"), "a.db\nf\nnew/\nnew/x\n");
}

#[test]
fn the_root_of_an_archive_stands_for_its_contents() {
    let shell = Shell::with([example_sqlar()]);
    shell.output("fs mkdir -p out sqlar://a.db!/d");
    shell.output("fs cp -r sqlar://a.db!/ out");
    shell.fails("fs mv sqlar://a.db!/ out", 1, &["error[INVALID_ARGUMENT]", "root"]);
    assert_eq!(shell.output("fs ls -r out"), "d/\n");
}

#[test]
fn mv_moves_a_dangling_link() {
    let shell = Shell::with([]);
    symlink("nowhere", shell.path("link")).unwrap();
    shell.output("fs mv link moved");
    assert!(shell.path("moved").is_symlink());
}

/// https://github.com/apache/arrow/issues/4078
#[test]
fn a_failure_at_close_fails_cp_put_and_mv_and_keeps_the_source() {
    let shell = Shell::with([rust_plugin("failing_close")]);
    shell.given(&[("d/f", "text")]);
    for line in ["cp d/f", "cp -r d", "put", "put --append", "mv d/f", "mv d"] {
        shell.fails(&format!("fs {line} lossy://x"), 1, &["error[UNAVAILABLE]", "lossy://x", "the upload failed"]);
    }
    shell.fails("fs mv d/f lossy://folder/", 1, &["lossy://folder/f"]);
    assert_eq!(shell.output("fs cat d/f"), "text");
}

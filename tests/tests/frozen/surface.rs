//! Each line of `tests/frozen/surface` still holds, and each public item has its line.

use std::collections::BTreeSet;

use opdock_host::Host;
use opdock_tests::{opdock, root, succeed};

use crate::rust_items;

#[track_caller]
fn assert_recorded(name: &str, current: BTreeSet<String>) {
    let path = root().join(format!("tests/frozen/surface/{name}.txt"));
    let recorded: BTreeSet<_> = std::fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    let (lost, new): (Vec<_>, Vec<_>) =
        (recorded.difference(&current).collect(), current.difference(&recorded).collect());
    assert!(lost.is_empty(), "these have been released, and are gone or changed: {lost:#?}\nThese are new: {new:#?}");
    if std::env::var_os("OPDOCK_RECORD").is_some() {
        return std::fs::write(path, current.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }
    assert!(new.is_empty(), "to promise these for good, run the test with OPDOCK_RECORD=1: {new:#?}");
}

#[test]
fn rust() {
    let crates =
        ["check", "cli", "cloud-fs", "cluster", "graph", "host", "plugin-api", "std-kernels", "tensorflow-proto"];
    for name in crates {
        let mut items = rust_items::of(&root().join("crates").join(name).join("src/lib.rs"));
        if name == "host" {
            // The host shows two types that the SDK has in a hidden module.
            let shared = rust_items::of(&root().join("crates/plugin-api/src/spec/args.rs"));
            let is_shown = |line: &String| {
                let item = line.trim_start_matches("struct ").trim_start_matches("enum ");
                item.starts_with("ArgSchema") || item.starts_with("ArgType")
            };
            items.extend(shared.into_iter().filter(is_shown));
        }
        assert_recorded(&format!("rust-{name}"), items);
    }
}

/// Adds a line for a command, for each of its flags and arguments, and for each command below it.
fn describe(command: &str, lines: &mut BTreeSet<String>) {
    let help = succeed(opdock().args(command.split_whitespace().skip(1)).arg("-h")).stdout;
    lines.insert(command.into());
    for section in String::from_utf8(help).unwrap().split("\n\n") {
        let items = section.lines().skip(1).filter_map(|line| line.trim_start().split("  ").next());
        match section.lines().next().unwrap() {
            "Commands:" => {
                items.filter(|name| *name != "help").for_each(|name| describe(&format!("{command} {name}"), lines))
            }
            "Global options:" if command != "opdock" => {}
            "Examples:" => {}
            _ => lines.extend(items.filter(|it| it.starts_with(['-', '<', '['])).map(|it| format!("{command} {it}"))),
        }
    }
}

#[test]
fn command_line() {
    let mut lines = BTreeSet::new();
    describe("opdock", &mut lines);
    assert_recorded("command-line", lines);
}

#[test]
fn standard_ops() {
    let host = Host::new();
    host.link("opdock_std", opdock_std_kernels::register).unwrap();
    let mut lines = BTreeSet::new();
    // Ops that start with an underscore belong to the rewrite pass.
    for op in host.ops().into_iter().filter(|op| !op.name.starts_with('_')) {
        lines.insert(op.to_string());
        // The values that an attr allows are left out, because they may grow.
        lines.extend(op.attrs.iter().map(|attr| match &attr.default {
            Some(default) => format!("{} {}: {} = {default}", op.name, attr.name, attr.type_name()),
            None => format!("{} {}: {}", op.name, attr.name, attr.type_name()),
        }));
    }
    assert_recorded("standard-ops", lines);
}

#[test]
fn c_library() {
    let page = std::fs::read_to_string(root().join("docs/c-library-functions.md")).unwrap();
    let lists = page.split("\n\n").filter(|paragraph| paragraph.starts_with("**Real:**"));
    let real = lists.flat_map(|list| list.split('`').skip(1).step_by(2)).map(String::from);
    let header = std::fs::read_to_string(root().join("include/opdock_tensorflow.h")).unwrap();
    let own = header.split(";\n").filter_map(|text| Some(&text[text.find("void opdock_")?..]));
    assert_recorded(
        "c-library",
        real.chain(own.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "))).collect(),
    );
}

//! The pages of the manual whose examples are sessions at a shell.

use std::os::unix::fs::symlink;

use opdock_tests::manual::{Session, blocks};
use opdock_tests::{build_dir, example_c, example_kernels, example_sqlar, root, rust_plugin};

use crate::shell::Shell;

/// Follows a page in a folder with the example plugins, and gives the number of its commands.
fn follow_with_example_plugins(page: &str) -> usize {
    let shell = Shell::with([]);
    shell.install(example_kernels(), "plugins/libopdock_example_kernels.so");
    shell.install(example_sqlar(), "plugins/libopdock_example_sqlar.so");
    shell.install(example_c(), "plugins/libopdock_example_c.so");
    let mut session = Session::new(&shell.path("."));
    blocks(page).iter().for_each(|block| session.follow(block));
    session.commands
}

#[test]
fn the_page_on_the_command_line_prints_what_it_says() {
    assert!(follow_with_example_plugins("cli.md") >= 15);
}

#[test]
fn the_script_of_the_page_on_installing_completes_a_flag() {
    assert_eq!(follow_with_example_plugins("install.md"), 2);
}

#[test]
fn the_page_on_the_example_plugins_prints_what_it_says() {
    assert!(follow_with_example_plugins("examples.md") >= 10);
}

#[test]
fn the_page_on_the_standard_ops_prints_what_it_says() {
    assert_eq!(follow_with_example_plugins("standard-ops.md"), 2);
}

#[test]
fn the_readme_has_a_whole_plugin_in_at_most_15_lines() {
    let [code, run, ..] = &blocks("../README.md")[..] else { panic!("the README has no example") };
    assert!(include_str!("../../plugins/rust/examples/leaky.rs").ends_with(&code.text));
    assert!(code.text.lines().count() <= 15);
    let shell = Shell::with([]);
    shell.install(rust_plugin("leaky"), "target/debug/libleaky.so");
    let mut session = Session::new(&shell.path("."));
    session.follow(run);
    assert_eq!(session.commands, 1);
}

#[test]
fn the_page_on_filesystems_leads_to_a_plugin_that_conforms() {
    let shell = Shell::with([]);
    symlink(root(), shell.path("opdock")).unwrap();
    // With this workspace's versions, profiles and build folder, little is compiled twice and nothing is downloaded.
    let manifest = std::fs::read_to_string(root().join("Cargo.toml")).unwrap();
    let profiles = &manifest[manifest.find("[profile.").unwrap()..];
    let workspace = format!("[workspace]\nresolver = '3'\nmembers = []\nexclude = ['opdock']\n{profiles}");
    shell.given(&[("Cargo.toml", &workspace)]);
    std::fs::copy(root().join("Cargo.lock"), shell.path("Cargo.lock")).unwrap();
    let target = build_dir().parent().unwrap().to_owned();

    let mut session = Session::new(&shell.path(".")).env("CARGO_TARGET_DIR", &target).env("CARGO_NET_OFFLINE", "true");
    let blocks = blocks("filesystems.md");
    let (cargo_new, rest) = blocks.split_first().unwrap();
    session.follow(cargo_new);
    symlink(&target, shell.path("checked/target")).unwrap();
    rest.iter().for_each(|block| session.follow(block));
    assert!(session.commands >= 10);
}

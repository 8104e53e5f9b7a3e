//! Isolation and traces from the command line and the config file.

use opdock_tests::manual::{Session, blocks};
use opdock_tests::{c_plugin, example_c, example_kernels, example_sqlar, root};
use serde_json::{Value, json};

use crate::crashy;

#[expect(dead_code, reason = "the tests of the command line use the rest")]
#[path = "../cli/shell.rs"]
mod shell;
use shell::Shell;

fn shell() -> Shell {
    let shell = Shell::with([]);
    shell.install(crashy(), "plugins/libcrashy.so");
    shell.install(example_kernels(), "plugins/libopdock_example_kernels.so");
    shell
}

/// The name of each loaded plugin that has a file, whether it is isolated, and its time-out.
fn choices(shell: &Shell, flags: &str) -> Value {
    let listing = shell.json(&format!("plugins --json {flags}"));
    let loaded = listing["loaded"].as_array().unwrap().iter().filter(|plugin| !plugin["path"].is_null());
    loaded.map(|plugin| json!([plugin["name"], plugin["isolated"], plugin["timeout"]])).collect()
}

#[test]
fn each_plugin_is_isolated_as_the_flags_and_the_file_say() {
    let (shell, kernels) = (shell(), "opdock_example_kernels");
    shell.given(&[(
        "opdock.toml",
        "plugins = ['plugins', { path = 'plugins/libcrashy.so', isolate = true, timeout = 9 }]",
    )]);
    for (flags, crashy, example) in [
        ("--plugin plugins", json!(["crashy", false, null]), json!([kernels, false, null])),
        ("--plugin plugins --isolate", json!(["crashy", true, 60.0]), json!([kernels, true, 60.0])),
        (
            "--plugin plugins --isolated-plugin plugins/libcrashy.so",
            json!(["crashy", true, 60.0]),
            json!([kernels, false, null]),
        ),
        ("--config opdock.toml", json!(["crashy", true, 9.0]), json!([kernels, false, null])),
        ("--config opdock.toml --isolate", json!(["crashy", true, 9.0]), json!([kernels, true, 60.0])),
        ("--config opdock.toml --isolate-timeout 0", json!(["crashy", true, null]), json!([kernels, false, null])),
    ] {
        assert_eq!(choices(&shell, flags), json!([crashy, example]), "{flags}");
    }
    assert_eq!(choices(&Shell::with([crashy()]), "--isolate"), json!([["crashy", true, 60.0]]));
}

#[test]
fn a_wrong_choice_is_named() {
    let shell = shell();
    shell.fails("plugins --isolate --isolate-timeout soon", 2, &["number of seconds"]);
    shell.fails("serve-isolated", 1, &["only a host starts this command"]);
    for (item, cause) in [
        ("{ path = 'plugins', isolated = true }", "unknown field `isolated`"),
        ("{ path = 'plugins', timeout = 1 }", "needs isolate = true"),
        ("{ path = 'plugins', isolate = true, timeout = -1 }", "it is -1"),
        ("7", "expected a path, or a table"),
    ] {
        shell.given(&[("bad.toml", &format!("plugins = [{item}]"))]);
        shell.fails("plugins --config bad.toml", 1, &["bad.toml", cause]);
    }
}

#[test]
fn a_library_in_a_folder_that_crashes_while_loading_is_listed_as_failed() {
    let output = shell().command("--isolate --plugin plugins plugins").env("CRASHY", "init:segfault").output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && listing.contains("with a time-out of 60s"), "{listing}");
    let failure = listing.lines().last().unwrap();
    assert!(["failed[INTERNAL]", "libcrashy.so", "SIGSEGV"].iter().all(|part| failure.contains(part)), "{failure}");
}

/// <https://github.com/tensorflow/io/issues/2039>
#[test]
fn a_plugin_with_a_thread_and_a_static_destructor_ends_quietly() {
    let output =
        Shell::with([c_plugin("background", &[])]).command("--isolate fs cat background://x").output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..], &output.stderr[..]), (Some(0), &b"busy"[..], &b""[..]));
}

/// Each span of a trace as `outer/inner`, with its arguments.
fn spans(events: &Value) -> Vec<(String, Value)> {
    let (mut open, mut spans, mut time) = (Vec::new(), Vec::new(), 0.0);
    for event in events.as_array().unwrap().iter().filter(|event| event["ph"] != "M") {
        assert!(event["pid"].is_u64() && event["tid"] == 1);
        assert!(std::mem::replace(&mut time, event["ts"].as_f64().unwrap()) <= time);
        if event["ph"] == "B" {
            open.push(event["name"].as_str().unwrap());
            spans.push((open.join("/"), event["args"].clone()));
        } else {
            assert!(event["ph"] == "E" && open.pop().is_some());
        }
    }
    assert!(open.is_empty());
    spans
}

#[test]
fn a_trace_has_nested_spans_for_loads_ops_and_files_even_after_a_failure() {
    let shell = shell();
    let trace = || spans(&serde_json::from_slice(&std::fs::read(shell.path("trace.json")).unwrap()).unwrap());
    let args = |name: &str| trace().into_iter().find(|span| span.0 == name).unwrap_or_else(|| panic!("{name}")).1;
    shell.output("--trace trace.json --plugin plugins run Affine [[1,2,3]] --output y.npy");
    assert!(args("load")["path"].as_str().unwrap().ends_with("libcrashy.so"));
    assert_eq!(args("prepare Affine")["plugin"], "opdock_example_kernels");
    assert_eq!((&args("Affine")["inputs"], &args("close")["uri"]), (&json!("[float[1, 3]]"), &json!("y.npy")));

    shell.output("run ReadFile \"y.npy\" --trace trace.json");
    assert_eq!(args("ReadFile/read bytes")["uri"], "y.npy");

    shell.fails("--trace trace.json --isolate --plugin plugins run Fail --attr how=abort", 1, &["SIGABRT"]);
    assert!(args("load/start child").is_object() && args("Fail").is_object());
    shell.fails("--trace absent/trace.json plugins", 1, &["cannot write the trace to 'absent/trace.json'"]);
}

#[test]
fn the_page_on_isolation_prints_what_it_says() {
    let shell = Shell::with([]);
    std::os::unix::fs::symlink(root().join("include"), shell.path("include")).unwrap();
    for plugin in [example_kernels(), example_sqlar(), example_c()] {
        shell.install(plugin.clone(), &format!("plugins/{}", plugin.file_name().unwrap().display()));
    }
    let mut session = Session::new(&shell.path("."));
    blocks("isolation.md").iter().for_each(|block| session.follow(block));
    assert!(session.commands >= 5);
}

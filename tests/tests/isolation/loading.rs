//! Loading a plugin into a child.

use opdock_host::{Code, DType, Device, Host, Isolation, PluginInfo};
use opdock_tests::{assert_fails, c_plugin, example_c, example_kernels, host_with, load, program, rust_plugin};

use crate::{SHORT, crashy, fail, floats, isolated, isolating};

#[test]
fn an_isolated_plugin_offers_just_what_it_does_in_process() {
    let plugins = || [rust_plugin("sampler"), example_kernels(), example_c()];
    let (apart, within) = (isolated(plugins()).0, host_with(plugins()));
    assert_eq!(apart.ops(), within.ops());
    for (apart, within) in apart.plugins().iter().zip(within.plugins()).skip(1) {
        let mut apart = PluginInfo::clone(apart);
        assert_eq!(apart.isolation.take(), Some(Isolation::new()));
        assert_eq!(apart, *within);
    }
    let launch = apart.prepare_on(Device::EXTENSION, "Launch", &[DType::F32, DType::I32], &[]);
    assert_fails(launch, Code::UNIMPLEMENTED, &["Launch", "cannot run isolated"]);
}

#[test]
fn an_isolated_kernel_can_serve_the_op_of_a_plugin_in_process() {
    let host = Host::builder().child_program([program("opdock")]).build();
    load(&host.isolating(Isolation::new()), rust_plugin("relay")).unwrap();
    load(&host, example_kernels()).unwrap();
    assert_eq!(host.call("Affine", &[&floats(&[1.0])], &[("scale", 3.into())]).unwrap()[0], floats(&[-3.0]));
    assert_eq!(
        host.plugins().iter().map(|plugin| plugin.isolation.is_some()).collect::<Vec<_>>(),
        [false, true, false]
    );
}

#[test]
fn a_crash_or_a_hang_while_loading_names_the_file_and_registers_nothing() {
    let ends = [
        ("segfault", Code::INTERNAL, "killed by SIGSEGV"),
        ("abort", Code::INTERNAL, "killed by SIGABRT"),
        ("throw", Code::INTERNAL, "killed by SIGABRT"),
        ("exit", Code::INTERNAL, "exited with status 3"),
        ("hang", Code::DEADLINE_EXCEEDED, "did not answer within 1.5s"),
    ];
    std::thread::scope(|scope| {
        for point in ["constructor", "init"] {
            scope.spawn(move || {
                for (how, code, cause) in ends {
                    let isolation = Isolation::new().with_timeout((how == "hang").then_some(SHORT));
                    let (host, _) = isolating(&["env", &format!("CRASHY={point}:{how}")], isolation);
                    assert_fails(load(&host, crashy()), code, &["cannot load", "libcrashy.so", cause]);
                    assert!(host.ops().is_empty() && host.plugins().len() == 1);
                }
            });
        }
    });
}

#[test]
fn a_crash_while_unloading_is_a_warning() {
    let (host, log) = isolating(&["env", "CRASHY=unload:abort"], Isolation::new());
    load(&host, crashy()).unwrap();
    drop(host);
    assert!(matches!(&log.lock().unwrap()[..], [line] if line.contains("plugin 'crashy' was killed by SIGABRT")));
}

/// <https://github.com/tensorflow/tensorflow/pull/126360>
#[test]
fn an_ordinary_failure_to_load_reads_as_it_does_in_process() {
    for library in
        [c_plugin("unresolved", &[]), c_plugin("no_entry", &[]), rust_plugin("panicky_init"), "/absent.so".into()]
    {
        let expected = load(&Host::new(), &library).unwrap_err();
        assert_eq!(load(&isolated([]).0, &library), Err(expected));
    }
}

/// <https://github.com/microsoft/tensorflow-directml-plugin/issues/324>
#[test]
fn loading_again_does_nothing_unless_that_would_leave_the_plugin_unisolated() {
    let host = Host::builder().child_program([program("opdock")]).build();
    let isolating = host.isolating(Isolation::new());
    [&isolating, &isolating, &host].into_iter().for_each(|host| load(host, crashy()).unwrap());
    assert!(matches!(&host.plugins()[1..], [plugin] if plugin.isolation.is_some()));
    load(&host, example_kernels()).unwrap();
    assert_fails(load(&isolating, example_kernels()), Code::FAILED_PRECONDITION, &["already loaded without isolation"]);
}

#[test]
fn a_library_that_has_changed_or_gone_is_not_restarted() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libcrashy.so");
    std::fs::copy(crashy(), &library).unwrap();
    let (host, _) = isolated([library.clone()]);
    std::fs::rename(&library, folder.path().join("old")).unwrap();
    fail(&host, "abort", "compute").unwrap_err();
    assert_fails(
        host.files().stat("crashy://"),
        Code::UNAVAILABLE,
        &["cannot restart plugin 'crashy'", "no such file"],
    );
    std::fs::copy(crashy(), &library).unwrap();
    assert_fails(fail(&host, "", ""), Code::UNAVAILABLE, &["cannot restart plugin 'crashy'", "has changed"]);
    assert_fails(load(&host, &library), Code::FAILED_PRECONDITION, &["has changed"]);
    std::fs::rename(folder.path().join("old"), &library).unwrap();
    fail(&host, "", "").unwrap();
}

#[test]
fn a_child_program_that_is_missing_or_wrong_is_named() {
    let with =
        |program: &str| load(&Host::builder().child_program([program]).build().isolating(Isolation::new()), crashy());
    assert_fails(with("no-such-opdock"), Code::FAILED_PRECONDITION, &["'no-such-opdock'", "PATH", "child_program"]);
    assert_fails(with("false"), Code::INTERNAL, &["'false' did not start as opdock does", "exited with status 1"]);
}

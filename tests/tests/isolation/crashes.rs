//! A plugin that ends or stalls its process in a call.

use opdock_host::{Argument, Code, Host, Isolation, Tensor};
use opdock_tests::{assert_fails, c_plugin, load, rust_plugin};

use crate::{SHORT, child_id, crashy, fail, is_running, isolated, isolating, text, vector};

#[test]
fn each_way_to_end_is_an_error_with_the_plugin_and_the_cause_and_the_next_call_works() {
    let (host, _) = isolated([crashy()]);
    let healthy = host.prepare("Fail", &[], &[]).unwrap();
    for (how, cause) in [
        ("segfault", "killed by SIGSEGV"),
        ("abort", "killed by SIGABRT"),
        ("throw", "killed by SIGABRT"),
        ("overflow", "killed by SIGABRT"),
        ("exit", "exited with status 3"),
        ("exit_well", "exited with status 0"),
        ("fork_and_segfault", "killed by SIGSEGV"),
        ("write_to_all", "bytes that are no message"),
        ("close_all", "its process"),
    ] {
        let before = child_id(&host);
        assert_fails(fail(&host, how, "compute"), Code::INTERNAL, &["op Fail in plugin 'crashy'", cause]);
        assert!(!is_running(before), "{how}");
        let after: i32 = healthy.call(&[]).unwrap()[0].scalar().unwrap();
        assert!(![before, std::process::id() as i32].contains(&after), "{how}");
    }
}

#[test]
fn a_crash_in_any_callback_is_contained() {
    let (host, log) = isolated([crashy()]);
    let report = ["plugin 'crashy'", "SIGSEGV"];
    assert_fails(fail(&host, "segfault", "create"), Code::INTERNAL, &report);
    let attrs = |within: &str| [("how", "segfault".into()), ("within", within.into())];
    assert_fails(host.infer_shapes("Fail", &[], &attrs("shape")), Code::INTERNAL, &report);
    assert_fails(host.files().stat("crashy://segfault"), Code::INTERNAL, &report);
    assert!(host.files().stat("crashy://").unwrap().is_dir());
    assert!(log.lock().unwrap().is_empty());

    drop(host.prepare("Fail", &[], &attrs("destroy")).unwrap());
    child_id(&host);
    let warning = "opdock: the process of plugin 'crashy' was killed by SIGSEGV (a segmentation fault) in a destructor";
    assert_eq!(*log.lock().unwrap(), [warning]);
}

#[test]
fn a_call_past_the_time_out_kills_the_child() {
    let times_out = |call: &(dyn Fn(&Host) -> opdock_host::Result<()> + Sync)| {
        let (host, _) = isolating(&[], Isolation::new().with_timeout(SHORT));
        load(&host, crashy()).unwrap();
        let before = child_id(&host);
        assert_fails(call(&host), Code::DEADLINE_EXCEEDED, &["plugin 'crashy'", "did not answer within 1.5s"]);
        assert!(!is_running(before) && child_id(&host) != before);
    };
    std::thread::scope(|scope| {
        for how in ["hang", "stop", "chatter"] {
            scope.spawn(move || times_out(&|host| fail(host, how, "compute").map(drop)));
        }
        times_out(&|host| host.files().stat("crashy://hang").map(drop));
    });
}

#[test]
fn threads_that_share_a_crashing_plugin_each_get_an_answer() {
    let (host, _) = isolated([crashy()]);
    std::thread::scope(|scope| {
        for thread in 0..6 {
            let host = &host;
            scope.spawn(move || {
                for round in 0..12 {
                    let how = if (thread + round) % 6 == 0 { "segfault" } else { "" };
                    match fail(host, how, "compute") {
                        Ok(_) => assert_eq!(how, ""),
                        failure => assert_fails(failure, Code::INTERNAL, &["plugin 'crashy'", "SIGSEGV"]),
                    }
                }
            });
        }
    });
    child_id(&host);
}

/// <https://github.com/pola-rs/polars/pull/13329>
#[test]
fn a_panic_is_an_error_that_costs_no_child() {
    let (host, log) = isolated([rust_plugin("panicky")]);
    for within in ["create", "compute", "task", "update"] {
        let error = host.call("Panic", &[], &[("within", within.into())]).unwrap_err();
        assert_eq!(error.message(), "op Panic in plugin 'panicky': panicked: boom");
    }
    assert_fails(host.files().stat("panic://stat"), Code::INTERNAL, &["plugin 'panicky'", "panicked: boom"]);
    assert!(log.lock().unwrap().is_empty());
}

#[test]
fn variables_outlive_a_crash_even_in_their_update() {
    let (host, _) = isolated([rust_plugin("sampler"), rust_plugin("relay")]);
    let variable = host.call("Open", &[], &[]).unwrap().one().unwrap();
    host.call("Assign", &[&variable, &vector(&[1, 2])], &[]).unwrap();
    assert_fails(host.call("UpdateAndAbort", &[&variable], &[]), Code::INTERNAL, &["plugin 'relay'", "SIGABRT"]);
    assert_eq!(host.call("Read", &[&variable], &[]).unwrap()[0], vector(&[1, 2]));
}

#[test]
fn a_plugins_object_is_lost_in_a_crash_and_says_so_until_it_is_cleared() {
    let (host, _) = isolated([rust_plugin("sampler"), rust_plugin("relay")]);
    let count = |counter: &Tensor| host.call("Use", &[counter], &[])?[0].scalar::<u32>();
    let counter = host.call("Open", &[], &[]).unwrap().one().unwrap();
    assert_eq!((count(&counter), count(&counter)), (Ok(0), Ok(1)));
    host.call("WriteAndAbort", &[&text("mem://x")], &[]).unwrap_err();
    assert_fails(count(&counter), Code::ABORTED, &["resource", "lost when the process of plugin 'relay'", "SIGABRT"]);
    host.call("Clear", &[&counter], &[]).unwrap();
    assert_eq!(count(&counter), Ok(0));
}

#[test]
fn a_crash_leaves_a_mut_input_as_it_was() {
    let (host, mut x) = (isolated([c_plugin("inputs", &[])]).0, vector(&[1.0_f32; 300_000]));
    let mut shift = |crash: bool| {
        let (gain, crash) = (Tensor::scalar(2.0), Tensor::scalar(crash));
        host.call_mut("Shift", &mut [Argument::Mut(&mut x), Argument::Read(&gain), Argument::Read(&crash)], &[])
    };
    assert!(shift(true).unwrap_err().message().contains("SIGKILL"));
    shift(false).unwrap();
    assert_eq!(x, vector(&[3.0_f32; 300_000]));
}

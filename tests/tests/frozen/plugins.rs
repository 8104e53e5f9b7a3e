//! The plugins of ABI 1.0 load and work, in the host's process and apart from it.

use opdock_host::{Host, Isolation, Tensor, f16};
use opdock_tests::{compile_plugin, load, package_plugin, program, root, rust_plugin};

fn hosts() -> Vec<Host> {
    let host = || Host::builder().option("fixed", "greeting", "hello").child_program([program("opdock")]).build();
    let isolating = cfg!(target_os = "linux").then(|| host().isolating(Isolation::new()));
    [host()].into_iter().chain(isolating).collect()
}

#[test]
fn the_c_plugin_works_as_it_was_built_and_rebuilt() {
    let folder = root().join("tests/frozen/abi-1.0");
    let sources = ["plugin.c", "hard_swish.c", "scratch.c"].map(|name| folder.join("c").join(name));
    // A header in quotes is looked for there first.
    let old_headers = format!("-iquote{}", folder.join("include").display());
    for flags in [&["-std=c99", &old_headers][..], &["-std=c99"]] {
        for host in hosts() {
            load(&host, compile_plugin("cc", "frozen_c", &sources, flags)).unwrap();
            let x = Tensor::from_slice(&[2], &[-4.0_f32, 1.5]).unwrap();
            assert_eq!(host.call("HardSwish", &[&x], &[]).unwrap()[0].as_slice::<f32>().unwrap(), [0.0, 1.125]);
            host.files().write("scratch://a", "text").unwrap();
            assert_eq!(host.files().read("scratch://a").unwrap(), b"text");
            if host.plugins().iter().all(|plugin| plugin.isolation.is_none()) {
                let report = opdock_check::filesystem::run(&host, "scratch://").unwrap();
                assert!(report.is_success(), "{report}");
            }
        }
    }
}

#[test]
fn the_rust_plugin_works_rebuilt() {
    for host in hosts() {
        load(&host, rust_plugin("frozen")).unwrap();
        let call = |op, inputs: &[&Tensor]| {
            host.call(op, &inputs.iter().map(|input| input.view()).collect::<Vec<_>>(), &[]).unwrap().one().unwrap()
        };
        assert_eq!(call("Scale", &[&Tensor::scalar(1.5_f64)]), Tensor::scalar(3.0_f64));
        let row = Tensor::from_slice(&[1, 2], &[f16::ONE; 2]).unwrap();
        assert_eq!(call("RowSums", &[&row]).as_slice::<f16>().unwrap(), [f16::from_f32(2.0)]);
        let word = |text: &str| Tensor::from_strings(&[], [text]).unwrap();
        assert_eq!(call("Join", &[&word("op"), &word("dock")]), word("opdock"));
        assert_eq!([call("Count", &[]), call("Count", &[])], [Tensor::scalar(1_i64), Tensor::scalar(2_i64)]);
        assert_eq!(host.files().read("fixed://hello").unwrap(), b"hello");
    }
}

#[test]
fn the_layout_of_a_built_rust_plugin_is_accepted() {
    let host = Host::new();
    load(&host, package_plugin("opdock-abi")).unwrap();
    assert!(host.plugins().iter().any(|plugin| plugin.name == "frozen_layout"));
}

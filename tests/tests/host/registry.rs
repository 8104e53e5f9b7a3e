//! Which op and which kernel a name leads to.

use std::sync::atomic::{AtomicBool, Ordering};

use opdock_host::fs::{Filesystem, FsPath, Listing, Metadata, ReadableFile};
use opdock_host::{Code, DType, Host, Result, Tensor};
use opdock_plugin_api::prelude::{Device, Input, KernelBuilder, Output, Plugin};
use opdock_tests::{assert_fails, example_c, example_kernels, example_sqlar, host_with, load, rust_plugin};

use crate::{floats, host};

/// A kernel for `Affine` on floats that answers `value`.
fn constant_affine(value: f32, priority: i32) -> impl Fn(&mut Plugin) -> Result<()> {
    move |plugin| {
        let kernel = KernelBuilder::new("Affine", Device::CPU).for_type::<f32>("T").priority(priority);
        plugin.kernel(kernel.compute(move |x: Input<f32>, y: Output<f32>| y.map(x, |_| value)))
    }
}

fn built_in_affine(host: &Host) {
    let declare = |plugin: &mut Plugin| {
        plugin.op("Affine").input("x: T").output("y: T").attr("T: {float, double}");
        Ok(())
    };
    host.link("declares", declare).unwrap();
}

fn affine(host: &Host) -> f32 {
    host.call("Affine", &[&Tensor::scalar(7.0_f32)], &[]).unwrap()[0].scalar().unwrap()
}

#[test]
fn an_unknown_op_suggests_near_names() {
    let host = host();
    assert_fails(host.call("Afine", &[], &[]), Code::NOT_FOUND, &["no op 'Afine'", "did you mean 'Affine'"]);
    assert_fails(host.op("rms_norm"), Code::NOT_FOUND, &["did you mean 'RmsNorm' or 'RmsNormGrad'?"]);
    assert_fails(host.op("Convolution"), Code::NOT_FOUND, &["load the plugin that declares it"]);
}

#[test]
fn no_matching_kernel_lists_those_that_exist() {
    let host = Host::new();
    built_in_affine(&host);
    assert_fails(host.prepare("Affine", &[DType::F64], &[]), Code::NOT_FOUND, &["its kernels are: none"]);
    host.link("floats", constant_affine(1.0, 0)).unwrap();
    assert_fails(
        host.prepare("Affine", &[DType::F64], &[]),
        Code::NOT_FOUND,
        &["(CPU, T=double)", "are: (CPU, T=float)"],
    );
}

#[test]
fn the_highest_priority_wins_in_any_order_and_a_prepared_op_keeps_its_kernel() {
    let host = Host::new();
    host.link("first", constant_affine(1.0, 0)).unwrap();
    assert_fails(host.op("Affine"), Code::NOT_FOUND, &["'first' has a kernel for it"]);
    built_in_affine(&host);
    let prepared = host.prepare("Affine", &[DType::F32], &[]).unwrap();
    assert_eq!(affine(&host), 1.0);

    host.link("higher", constant_affine(2.0, 5)).unwrap();
    host.link("lower", constant_affine(3.0, -5)).unwrap();
    assert_fails(host.link("tie", constant_affine(4.0, 5)), Code::ALREADY_EXISTS, &["'tie'", "'higher'", "priority 5"]);
    assert_eq!(affine(&host), 2.0);
    assert_eq!(
        host.kernels("Affine").iter().map(|kernel| &kernel.plugin).collect::<Vec<_>>(),
        ["higher", "first", "lower"]
    );
    assert_eq!(prepared.call(&[&floats(&[0.0])]).unwrap()[0], floats(&[1.0]));
}

#[test]
fn a_loaded_op_shadows_a_built_in_one_and_its_kernels_in_either_order() {
    for is_loaded_first in [false, true] {
        let host = host_with(is_loaded_first.then(example_kernels));
        built_in_affine(&host);
        host.link("built_in", constant_affine(1.0, i32::MAX)).unwrap();
        load(&host, example_kernels()).unwrap();
        assert_eq!((affine(&host), host.op("Affine").unwrap().plugin.as_str()), (7.0, "opdock_example_kernels"));
    }
}

#[test]
fn a_linked_op_shadows_a_standard_one_and_its_kernels_in_either_order() {
    let own = |plugin: &mut Plugin| {
        plugin.op("Softplus").input("x: float").output("y: float");
        plugin.kernel(
            KernelBuilder::new("Softplus", Device::CPU).compute(|x: Input<f32>, y: Output<f32>| y.map(x, |_| 7.0)),
        )
    };
    let mut plugins = [("own", own as fn(&mut Plugin) -> Result<()>), ("opdock_std", opdock_std_kernels::register)];
    for _ in 0..2 {
        let host = Host::new();
        for (name, register) in plugins {
            host.link(name, register).unwrap();
        }
        assert_eq!(host.call("Softplus", &[&Tensor::scalar(0.0_f32)], &[]).unwrap()[0], Tensor::scalar(7.0_f32));
        assert_fails(host.link("rival", own), Code::ALREADY_EXISTS, &["op 'Softplus'", "'own'"]);
        plugins.reverse();
    }
}

#[test]
fn a_constraint_on_an_attr_that_the_op_lacks_fails_the_load() {
    let host = Host::new();
    built_in_affine(&host);
    let typo = |plugin: &mut Plugin| {
        plugin.kernel(KernelBuilder::new("Affine", Device::CPU).for_type::<f32>("t").compute(|| Ok(())))
    };
    assert_fails(host.link("typo", typo), Code::INVALID_ARGUMENT, &["constrains 't'", "Affine"]);
    assert!(host.kernels("Affine").is_empty());
}

#[test]
fn calls_from_many_threads_go_on_while_plugins_load() {
    let (host, done) = (host_with([example_kernels()]), AtomicBool::new(false));
    let plugins = [example_c(), example_sqlar(), rust_plugin("sampler")];
    let prepared = host.prepare("Affine", &[DType::F32], &[("scale", 2.into())]).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4_u8 {
            let (host, prepared, done) = (&host, &prepared, &done);
            scope.spawn(move || {
                let (x, value) = (floats(&[thread.into(); 3]), f32::from(thread));
                for _ in (0..).take_while(|round| *round < 100 || !done.load(Ordering::Relaxed)) {
                    assert_eq!(prepared.call(&[&x]).unwrap()[0], floats(&[2.0 * value; 3]));
                    assert_eq!(
                        host.call("Affine", &[&x], &[("shift", value.into())]).unwrap()[0],
                        floats(&[2.0 * value; 3])
                    );
                }
            });
        }
        let loads = [(); 2].map(|()| scope.spawn(|| plugins.iter().try_for_each(|plugin| load(&host, plugin))));
        let loads = loads.map(|load| load.join());
        done.store(true, Ordering::Relaxed);
        loads.into_iter().for_each(|load| load.unwrap().unwrap());
    });
    assert_eq!(host.plugins().iter().filter(|plugin| plugin.path.is_some()).count(), 4);
}

#[test]
fn a_load_or_a_scheme_that_needs_itself_fails_and_does_not_hang() {
    let host = Host::new();
    let nested = host.link("outer", |_| host.link("inner", |_| Ok(())).map(drop));
    assert_fails(nested, Code::FAILED_PRECONDITION, &["from within the loading of another"]);

    let circular = |plugin: &mut Plugin| {
        let files = plugin.services().files()?;
        plugin.filesystem("loop", move |_| files.stat("loop://root").map(|_| Unreachable))
    };
    host.link("circular", circular).unwrap();
    assert_fails(host.files().stat("loop://x"), Code::FAILED_PRECONDITION, &["its own set-up"]);
}

struct Unreachable;

impl Filesystem for Unreachable {
    fn stat(&self, _: &FsPath) -> Result<Metadata> {
        unreachable!()
    }

    fn list(&self, _: &FsPath) -> Result<Listing> {
        unreachable!()
    }

    fn open_reader(&self, _: &FsPath) -> Result<Box<dyn ReadableFile>> {
        unreachable!()
    }
}

//! The cost of calling a plugin in a child process, and of its crashes.

use opdock_host::{Code, DType, Host, Isolation, Result, Tensor};

use crate::{median_ns, parse, unknown};

/// `program` is the child's, or `-` for no isolation.
#[allow(unsafe_code)]
fn host(program: &str, threads: usize) -> Result<Host> {
    let host = Host::builder().threads(threads).child_program([program]).build();
    let host = if program == "-" { host } else { host.isolating(Isolation::new()) };
    // SAFETY: the benchmark names the project's own plugins.
    unsafe { host.load_env() }.map(|()| host)
}

pub(crate) fn measure(case: &str, program: &str, args: &[&str]) -> Result<f64> {
    match (case, args) {
        ("small", []) => small_call(&host(program, 1)?),
        ("large", [threads]) => large_call(&host(program, parse(threads)?)?),
        ("crashes", [count]) => crashes(&host(program, 1)?, parse(count)?),
        _ => Err(unknown(case)),
    }
}

/// Nanoseconds for `Affine` on four floats.
fn small_call(host: &Host) -> Result<f64> {
    let op = host.prepare("Affine", &[DType::F32], &[("scale", 2.0.into()), ("shift", 1.0.into())])?;
    let x = Tensor::from_slice(&[4], &[1.0_f32, 2.0, 3.0, 4.0])?;
    assert_eq!(op.call(&[&x])?[0].as_slice::<f32>()?, [3.0, 5.0, 7.0, 9.0]);
    median_ns(200, || op.call(&[&x]).map(drop))
}

/// Nanoseconds for `RmsNorm` on 64 MiB. Each page of the result is read, so that no cost of mapping it is left out.
fn large_call(host: &Host) -> Result<f64> {
    const SIDE: usize = 4096;
    let op = host.prepare("RmsNorm", &[DType::F32; 2], &[("epsilon", 0.0.into())])?;
    let (mut x, weight) = (Tensor::zeros(DType::F32, &[SIDE, SIDE])?, Tensor::from_slice(&[SIDE], &[3.0_f32; SIDE])?);
    x.as_mut_slice::<f32>()?.fill(2.0);
    median_ns(1, || {
        let y = op.call(&[&x, &weight])?.one()?;
        assert!(y.as_slice::<f32>()?.iter().step_by(1024).all(|value| *value == 3.0));
        Ok(())
    })
}

/// Prints this process's memory in bytes, descriptors, threads and children, after `count` crashes, which fill the
/// allocator's caches, and after as many more. Gives the nanoseconds for a restart and a crash.
fn crashes(host: &Host, count: usize) -> Result<f64> {
    let (crash, healthy) = (host.prepare("Fail", &[], &[("how", "segfault".into())])?, host.prepare("Fail", &[], &[])?);
    let (mut time, mut held) = (0.0, [[0; 4]; 2]);
    for (count, held) in [count, count].into_iter().zip(&mut held) {
        let start = std::time::Instant::now();
        (0..count)
            .for_each(|_| assert_eq!(crash.call(&[]).map(drop).map_err(|error| error.code()), Err(Code::INTERNAL)));
        time = start.elapsed().as_nanos() as f64 / count as f64;
        healthy.call(&[])?;
        *held = holdings()?;
    }
    for [memory, descriptors, threads, children] in held {
        println!("{memory} {descriptors} {threads} {children}");
    }
    Ok(time)
}

fn holdings() -> Result<[usize; 4]> {
    let field = |file: &std::path::Path, name: &str| {
        let text = std::fs::read_to_string(file).ok()?;
        text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse::<usize>().ok()
    };
    let [descriptors, threads] =
        ["fd", "task"].map(|name| std::fs::read_dir(format!("/proc/self/{name}")).map(Iterator::count));
    let parents = std::fs::read_dir("/proc")?.filter_map(|entry| field(&entry.ok()?.path().join("status"), "PPid:"));
    let children = parents.filter(|parent| *parent == std::process::id() as usize).count();
    // Last, because counting takes memory too.
    let memory = field("/proc/self/smaps_rollup".as_ref(), "Anonymous:").ok_or_else(|| unknown("without /proc"))? << 10;
    Ok([memory, descriptors?, threads?, children])
}

//! `soak SECONDS`: many threads dispatch, load, fail and write, and check each result. It fails if one is wrong, or if
//! the memory or the descriptors of the process have grown between the second quarter of the time and the last.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use opdock_graph::{Context, Eager, Executor, Graph, Session, Value};
use opdock_host::{Code, DType, Host, Isolation, Result, Shape, Tensor};
use opdock_tests::{assert_fails, compile_plugin, example_c, load, root};

/// The allocator and the host's pool of buffers settle within this.
const MEMORY_SLACK: u64 = 8 << 20;

struct Setting {
    host: Host,
    plugins: [PathBuf; 3],
    folder: PathBuf,
}

type Work = fn(&Setting, u64) -> Result<()>;

const WORK: [(&str, Work); 10] = [
    ("dispatch", dispatch),
    ("dispatch", dispatch),
    ("graphs", graphs),
    ("loading", loading),
    ("failing", failing),
    ("crashing", crashing),
    ("file://", |setting, round| write(setting, &format!("file://{}/files", setting.folder.display()), round)),
    ("sqlar://", |setting, round| write(setting, &format!("sqlar://{}/a.db!/files", setting.folder.display()), round)),
    ("mem://", |setting, round| write(setting, "mem://files", round)),
    ("scratch://", |setting, round| write(setting, "scratch://files", round)),
];

/// Sizes from empty to past those that use the threads and the pool of buffers.
fn filled(round: u64, value: f32) -> Result<Tensor> {
    let len = [0, 1, 4, 1000, 70_000, 600_000][round as usize % 6];
    Tensor::from_vec(&[len], vec![value; len])
}

fn dispatch(Setting { host, .. }: &Setting, round: u64) -> Result<()> {
    // More values than the cache of prepared ops holds.
    let (x, shift) = (filled(round, 2.0)?, (round % 5000) as f32);
    let attrs = [("scale", 3.0.into()), ("shift", shift.into())];
    let y = host.call("Affine", &[&x], &attrs)?.one()?;
    assert!(
        y == filled(round, 6.0 + shift)? && y == host.prepare("Affine", &[DType::F32], &attrs)?.call(&[&x])?.one()?
    );
    assert!(host.call("HardSwish", &[&y], &[])?.one()? == y);
    let words = host.call("SplitWords", &[&*Tensor::from_strings(&[], [format!("round {round}")])?], &[])?.one()?;
    assert!(words == Tensor::from_strings(&[2], ["round".into(), round.to_string()])?);
    Ok(())
}

fn graphs(Setting { host, .. }: &Setting, round: u64) -> Result<()> {
    let graph = Graph::new(host);
    let x = graph.placeholder("x", DType::F32, Shape::unknown())?;
    let doubled = graph.op("Affine").inputs([x]).attr("scale", 2.0).output()?;
    let y = graph.op("Mul").inputs([x, doubled]).output()?;
    assert!(Session::new(&graph).run([(x, filled(round, 3.0)?)], &[y])? == [filled(round, 18.0)?]);

    let (eager, x) = (Eager::new(host).with_executor(Executor::asynchronous(4)), Value::from(filled(round, 1.0)?));
    let sum = (0..9).try_fold(x.clone(), |sum, _| eager.op("AddV2", &[&sum, &x], &[]))?;
    assert!(*sum.tensor()? == filled(round, 10.0)?);
    assert_fails(eager.op("MatMul", &[&x, &x], &[])?.wait(), Code::INVALID_ARGUMENT, &["MatMul"]);
    Ok(())
}

fn loading(Setting { host, plugins, folder }: &Setting, round: u64) -> Result<()> {
    let fresh = Host::new();
    plugins.iter().try_for_each(|plugin| load(&fresh, plugin).and(load(host, plugin)))?;
    assert!(load(host, folder.join("absent.so")).is_err());
    assert!(fresh.call("Affine", &[&*filled(round, 1.0)?], &[])?.one()? == filled(round, 1.0)?);
    Ok(())
}

fn failing(Setting { host, .. }: &Setting, round: u64) -> Result<()> {
    assert_fails(host.call(&format!("Absent{round}"), &[], &[]), Code::NOT_FOUND, &["Absent"]);
    let (x, weight) = (filled(3, 1.0)?, filled(2, 1.0)?);
    assert_fails(host.call("RmsNorm", &[&x, &weight], &[]), Code::INVALID_ARGUMENT, &["RmsNorm"]);
    assert_fails(host.files().read(format!("mem://absent/{round}")), Code::NOT_FOUND, &["absent"]);
    for callback in ["create", "compute"] {
        assert_fails(host.call("Panic", &[], &[("within", callback.into())]), Code::INTERNAL, &["boom"]);
    }
    Ok(())
}

fn crashing(Setting { host, .. }: &Setting, _: u64) -> Result<()> {
    let attrs = [("how", "segfault".into()), ("within", "compute".into())];
    assert_fails(host.call("Fail", &[], &attrs), Code::INTERNAL, &["SIGSEGV"]);
    host.call("Fail", &[], &[]).map(drop)
}

fn write(Setting { host, .. }: &Setting, folder: &str, round: u64) -> Result<()> {
    let (files, bytes) = (host.files(), round.to_le_bytes().repeat(round as usize % 20_000));
    let [first, second] = ["first", "second"].map(|name| format!("{folder}/{name}"));
    files.create_dirs(folder)?;
    files.write(&first, &bytes)?;
    files.copy(&first, &second)?;
    assert!(files.read(&second)? == bytes && files.list(folder)?.count() == 2);
    files.delete_tree(folder)
}

/// The resident bytes and the open descriptors.
fn usage() -> [u64; 2] {
    let pages: u64 = std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    [pages * 4096, Path::new("/proc/self/fd").read_dir().unwrap().count() as u64]
}

fn start(folder: &Path) -> Result<Setting> {
    let built = std::env::current_exe()?.parent().expect("a program is in a folder").to_owned();
    let [kernels, sqlar] = ["kernels", "sqlar"].map(|name| built.join(format!("libopdock_example_{name}.so")));
    let (host, plugins) =
        (Host::builder().child_program([built.join("opdock")]).build(), [kernels, sqlar, example_c()]);
    host.link("opdock_std", opdock_std_kernels::register)?;
    plugins.iter().chain([&built.join("examples/libpanicky.so")]).try_for_each(|plugin| load(&host, plugin))?;
    let crashy = compile_plugin("c++", "crashy", &[root().join("tests/plugins/c/crashy.cc")], &["-std=c++17"]);
    load(&host.isolating(Isolation::new()), crashy).map(|()| Setting { host, plugins, folder: folder.into() })
}

fn main() -> Result<()> {
    let seconds: u64 = std::env::args().nth(1).and_then(|text| text.parse().ok()).expect("usage: soak SECONDS");
    let folder = tempfile::tempdir()?;
    let (setting, is_over, rounds) = (start(folder.path())?, AtomicBool::new(false), WORK.map(|_| AtomicU64::new(0)));
    let samples: Vec<_> = std::thread::scope(|scope| {
        for ((name, work), rounds) in WORK.iter().zip(&rounds) {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    let round = rounds.fetch_add(1, Ordering::Relaxed);
                    work(&setting, round).unwrap_or_else(|error| panic!("{}, round {round}: {error}", *name));
                }
            });
        }
        let sample = |_| {
            std::thread::sleep(Duration::from_secs(seconds) / 400);
            usage()
        };
        let samples = (0..400).map(sample).collect();
        is_over.store(true, Ordering::Relaxed);
        samples
    });
    WORK.iter().zip(rounds).for_each(|((name, _), rounds)| println!("{name}: {} rounds", rounds.into_inner()));
    for (index, what, slack) in [(0, "resident bytes", MEMORY_SLACK), (1, "descriptors", 2)] {
        let [early, late] = [&samples[100..200], &samples[300..]].map(|quarter| {
            let mut values: Vec<_> = quarter.iter().map(|sample| sample[index]).collect();
            *values.select_nth_unstable(50).1
        });
        println!("{what}: {early}, and later {late}");
        assert!(late <= early + slack, "the {what} have grown");
    }
    Ok(())
}

//! Ops that use the host's threads, scratch memory, log, files and devices.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use opdock_plugin_api::prelude::*;

use crate::cpu;

/// Each of two tasks waits for the other to start, so this ends well only if two threads work at once.
fn meet(context: Context, met: Output<bool>) -> Result<()> {
    let (arrived, start) = (Mutex::new(0), Instant::now());
    context.workers().parallel_for(2, 1, |tasks| {
        *arrived.lock().unwrap() += tasks.len().min(1);
        while tasks.len() == 1 && *arrived.lock().unwrap() < 2 && start.elapsed() < Duration::from_secs(20) {
            std::thread::yield_now();
        }
        Ok(())
    })?;
    met.scalar(arrived.into_inner().unwrap() == 2 && start.elapsed() < Duration::from_secs(20))
}

/// Counts how often each cell of a square is visited by loops inside loops.
fn visit(context: Context, visits: Output<i32>) -> Result<()> {
    let (workers, cells) = (context.workers(), context.scratch::<i32>(101 * 101)?);
    workers.parallel_rows(cells, 101, 1, |_, rows| {
        workers.parallel_rows(rows, 1, 7, |_, cells| {
            cells.iter_mut().for_each(|cell| *cell += 1);
            Ok(())
        })
    })?;
    visits.copy_from(&[101, 101], cells)
}

/// Reports what a device kernel was given, in an output that it asked to have in host memory.
fn launch(context: Context, x: AnyInput, count: Input<i32>, y: AnyOutput, seen: Output<u64>) -> Result<()> {
    ensure!(x.as_slice::<f32>().is_err() && context.scratch::<u8>(1).is_err(), "device memory was given as a slice");
    let addresses =
        [context.stream().addr(), x.as_ptr().addr(), y.on_device(x.dims())?.addr(), context.device_scratch(8)?.addr()];
    seen.copy_from(
        &[6],
        &[&addresses.map(|a| a as u64)[..], &[context.device_index() as u64, count[0] as u64]].concat(),
    )
}

pub fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.op("Meet").output("met: bool");
    plugin.kernel(cpu("Meet").compute(meet))?;
    plugin.op("Visit").output("visits: int32");
    plugin.kernel(cpu("Visit").compute(visit))?;

    plugin.op("Spin").stateful();
    plugin.kernel(cpu("Spin").compute(|context: Context| {
        context.services().log(LogLevel::INFO, "spinning");
        loop {
            context.workers().check_cancelled()?;
        }
    }))?;

    plugin.op("Shout").input("uri: string").stateful();
    plugin.kernel(cpu("Shout").compute(|context: Context, uri: AnyInput| {
        let files = context.services().files()?;
        uri.strings()?.try_for_each(|uri| files.write(uri, files.read(uri)?.to_ascii_uppercase()))
    }))?;

    plugin.op("Launch").input("x: float").input("count: int32").output("y: float").output("seen: uint64");
    plugin.kernel(
        KernelBuilder::new("Launch", Device::EXTENSION).host_memory("count").host_memory("seen").compute(launch),
    )?;
    plugin.op("Upload").output("y: float");
    plugin.kernel(KernelBuilder::new("Upload", Device::EXTENSION).compute(|y: AnyOutput| y.on_device(&[4]).map(drop)))
}

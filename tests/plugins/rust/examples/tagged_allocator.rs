//! Has an allocator of its own, and hands the host tensors, error messages and listings from it.

#![forbid(unsafe_code)]

use opdock_plugin_api::fs::{Entry, Filesystem, FsPath, Listing, Metadata, ReadableFile};
use opdock_plugin_api::prelude::*;
use opdock_test_plugins::Tagging;

#[global_allocator]
static ALLOCATOR: Tagging = Tagging::new(0x706c_7567);

struct Numbers;

impl Filesystem for Numbers {
    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        Err(Error::not_found(format!("{path} is not a number")))
    }

    fn list(&self, _: &FsPath) -> Result<Listing> {
        Ok(Box::new((0..300).map(|n| Ok(Entry::new(n.to_string(), Metadata::file(0))))))
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        Ok(Box::new(path.to_string()))
    }
}

fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.op("Reversed").input("x: int32").output("y: int32");
    plugin.kernel(KernelBuilder::new("Reversed", Device::CPU).compute(|x: Input<i32>, y: Output<i32>| {
        ensure!(!x.is_empty(), "there is nothing to reverse in {:?}", x.view().retain()?);
        y.share(&*Tensor::from_vec(x.dims(), x.iter().rev().copied().collect())?, x.dims())
    }))?;
    plugin.op("LiveBlocks").output("count: int64");
    plugin.kernel(
        KernelBuilder::new("LiveBlocks", Device::CPU)
            .compute(|count: Output<i64>| count.scalar(ALLOCATOR.live_blocks())),
    )?;
    plugin.filesystem("numbers", |_| Ok(Numbers))
}
export_plugin!(register);

//! Panics with the text `boom` in whichever callback it is told to.

#![forbid(unsafe_code)]

use opdock_plugin_api::fs::{Entry, Filesystem, FsPath, Listing, Metadata, ReadableFile, WritableFile, WriteMode};
use opdock_plugin_api::prelude::*;

/// The name of the callback that panics.
#[derive(Clone)]
struct Fuse(String);

impl Fuse {
    fn pass(&self, callback: &str) -> Result<()> {
        assert!(self.0 != callback, "boom");
        Ok(())
    }

    fn lit_by(path: &FsPath) -> Fuse {
        Fuse(path.to_string())
    }
}

/// Panics again while the first panic's payload is being dropped.
struct Payload;

impl Drop for Payload {
    fn drop(&mut self) {
        std::panic::panic_any(Payload);
    }
}

struct State(Fuse);

impl Drop for State {
    fn drop(&mut self) {
        self.0.pass("destroy").unwrap();
    }
}

fn compute(State(fuse): &State, context: Context, y: Output<f32>) -> Result<()> {
    fuse.pass("compute")?;
    if fuse.0 == "payload" {
        std::panic::panic_any(Payload);
    }
    context.workers().parallel_for(64, 1, |_| fuse.pass("task"))?;
    let handle = context.open_resource("")?;
    context.resource(&handle).assign(&*Tensor::from_vec(&[], vec![0])?)?;
    context.update_variables::<i32, 1>([&handle], |_| fuse.pass("update"))?;
    y.scalar(1.0)
}

impl Filesystem for Fuse {
    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        Fuse::lit_by(path).pass("stat").map(|()| Metadata::directory())
    }

    fn list(&self, path: &FsPath) -> Result<Listing> {
        let fuse = Fuse::lit_by(path);
        fuse.pass("list")?;
        Ok(Box::new((0..1).map(move |_| fuse.pass("next").map(|()| Entry::new("x", Metadata::file(0))))))
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        Ok(Box::new(Fuse::lit_by(path)))
    }

    fn open_writer(&self, path: &FsPath, _: WriteMode) -> Result<Box<dyn WritableFile>> {
        Ok(Box::new(Fuse::lit_by(path)))
    }
}

impl ReadableFile for Fuse {
    fn read_at(&self, _: u64, _: &mut [u8]) -> Result<usize> {
        self.pass("read").map(|()| 0)
    }

    fn size(&self) -> Result<u64> {
        self.pass("size").map(|()| 0)
    }
}

impl WritableFile for Fuse {
    fn append(&mut self, _: &[u8]) -> Result<()> {
        self.pass("append")
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.pass("close")
    }
}

fn register(plugin: &mut Plugin) -> Result<()> {
    let fuse = |attrs: Attrs| attrs.get("within").map(Fuse);
    let op = plugin.op("Panic").output("y: float").attr("within: string = ''");
    op.shape(move |context| fuse(context.attrs())?.pass("shape").map(|()| vec![Shape::scalar()]));
    let create = move |attrs: Attrs| fuse(attrs)?.pass("create").and(fuse(attrs).map(State));
    plugin.kernel(KernelBuilder::new("Panic", Device::CPU).create(create).compute(compute))?;
    plugin.filesystem("panic", |_| Ok(Fuse(String::new())))?;
    plugin.filesystem::<Fuse, _>("stillborn", |_| panic!("boom"))
}
export_plugin!(register);

//! Does all of its work through the host's files, so that an isolated call goes back and forth.
//!
//! `relay://PATH` is `mem://PATH`. Each `again/` in front takes one more turn through `relay://`, `loop` never gets
//! further, and `abort` ends the process.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering};

use opdock_plugin_api::fs::{
    Capabilities, Entry, Files, Filesystem, FsPath, FsPathBuf, Listing, Metadata, ReadableFile, Versioned,
    WritableFile, WriteMode, WriteOptions,
};
use opdock_plugin_api::prelude::*;

struct Relay(Files);

fn uri(path: &FsPath) -> FsPathBuf {
    match path.as_bytes() {
        b"abort" => std::process::abort(),
        b"loop" => "relay://loop".into(),
        path => {
            path.strip_prefix(b"again/").map_or([b"mem://", path].concat(), |rest| [b"relay://", rest].concat()).into()
        }
    }
}

macro_rules! forward {
    ($($method:ident($($path:ident),+) -> $out:ty;)*) => {$(
        fn $method(&self, $($path: &FsPath),+) -> Result<$out> {
            self.0.$method($(uri($path)),+)
        }
    )*};
}

impl Filesystem for Relay {
    forward! {
        capabilities(path) -> Capabilities;
        stat(path) -> Metadata;
        list(path) -> Listing;
        walk(path) -> Listing;
        create_dir(path) -> ();
        create_dirs(path) -> ();
        delete_file(path) -> ();
        delete_dir(path) -> ();
        delete_tree(path) -> ();
        copy(from, to) -> ();
        rename(from, to) -> ();
        same_file(first, second) -> bool;
    }

    fn concurrency(&self, _: &FsPath) -> Result<u32> {
        Ok(4)
    }

    /// Under `hints`, the file says what it was opened for.
    fn open_reader_for(&self, path: &FsPath, offset: i64, length: u64) -> Result<Box<dyn ReadableFile>> {
        match path.as_bytes() {
            b"hints" => Ok(Box::new(format!("{offset} {length}"))),
            _ => self.open_reader(path),
        }
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        let reader = self.0.open_reader(uri(path))?;
        Ok(Box::new(Versioned::new(reader.read_all()?, reader.fingerprint()?)))
    }

    fn open_writer(&self, path: &FsPath, mode: WriteMode) -> Result<Box<dyn WritableFile>> {
        Ok(Box::new(self.0.open_writer(uri(path), mode)?))
    }

    fn open_writer_with(&self, path: &FsPath, options: &WriteOptions) -> Result<Box<dyn WritableFile>> {
        Ok(Box::new(self.0.open_writer_with(uri(path), options)?))
    }

    fn permissions(&self, path: &FsPath) -> Result<u32> {
        self.0.permissions(uri(path))?.ok_or_else(|| Error::unimplemented("it has none"))
    }

    fn set_permissions(&self, path: &FsPath, bits: u32) -> Result<()> {
        self.0.set_permissions(uri(path), bits)
    }

    fn glob(&self, pattern: &FsPath) -> Result<Listing> {
        let files = self.0.clone();
        let entry = move |uri: FsPathBuf| Ok(Entry::new(&uri.as_bytes()["mem://".len()..], files.stat(&uri)?));
        Ok(Box::new(self.0.glob(uri(pattern))?.into_iter().map(entry)))
    }
}

fn register(plugin: &mut Plugin) -> Result<()> {
    let files = plugin.services().files()?;
    files.write("mem://.loaded", "")?;
    files.delete_file("mem://.loaded")?;
    plugin.filesystem("relay", move |_| Ok(Relay(files.clone())))?;

    plugin.op("Sizes").doc("Reads each file on a thread of its own.").input("uris: string").output("sizes: uint64");
    plugin.kernel(KernelBuilder::new("Sizes", Device::CPU).compute(
        |context: Context, uris: AnyInput, sizes: Output<u64>| {
            let files = &context.services().files()?;
            let found = std::thread::scope(|scope| {
                let threads: Vec<_> = uris.strings()?.map(|uri| scope.spawn(move || files.read(uri))).collect();
                threads.into_iter().map(|thread| Ok(thread.join().unwrap()?.len() as u64)).collect::<Result<Vec<_>>>()
            })?;
            sizes.copy_from(uris.dims(), &found)
        },
    ))?;

    plugin.op("WriteAndAbort").input("uri: string").stateful();
    plugin.kernel(KernelBuilder::new("WriteAndAbort", Device::CPU).compute(|context: Context, uri: AnyInput| {
        let mut writer = context.services().files()?.open_writer(uri.strings()?.next().unwrap(), WriteMode::REPLACE)?;
        writer.append(b"half")?;
        writer.flush()?;
        std::process::abort()
    }))?;

    plugin.op("UpdateAndAbort").input("variable: resource").stateful();
    plugin.kernel(KernelBuilder::new("UpdateAndAbort", Device::CPU).compute(
        |context: Context, variable: AnyInput| {
            context.update_variables::<i32, 1>([&variable], |[(_, values)]| {
                values.fill(-1);
                std::process::abort()
            })
        },
    ))?;

    plugin.op("Use").input("counter: resource").output("uses: uint32").stateful();
    plugin.kernel(KernelBuilder::new("Use", Device::CPU).compute(
        |context: Context, counter: AnyInput, uses: Output<u32>| {
            uses.scalar(
                context.resource(&counter).get_or_create(|| Ok(AtomicU32::new(0)))?.fetch_add(1, Ordering::Relaxed),
            )
        },
    ))?;

    // A kernel for an op that the child does not have.
    plugin.kernel(
        KernelBuilder::new("Affine", Device::CPU)
            .for_type::<f32>("T")
            .priority(1)
            .create(|attrs| attrs.get::<f32>("scale"))
            .compute(|scale: &f32, x: Input<f32>, y: Output<f32>| y.map(x, |v| -scale * v)),
    )
}
export_plugin!(register);

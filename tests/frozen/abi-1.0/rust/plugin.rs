//! A plugin as one wrote it for the first release.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};

use opdock_plugin_api::fs::{Entry, Filesystem, FsPath, Listing, Metadata, ReadableFile};
use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    let op = plugin.op("Scale").doc("Multiplies.").input("x: T").output("y: T").attr("T: {float, double}");
    op.attr("factor: float = 2").shape(Shape::like("x")).gradient("Scale", &["grad(y)"], &["x"]);
    for_types!(T in [f32, f64] {
        let kernel = KernelBuilder::new("Scale", Device::CPU).for_type::<T>("T").priority(1);
        plugin.kernel(kernel.create(|attrs| attrs.get::<T>("factor")).compute(scale::<T>))?
    });

    let op = plugin.op("RowSums").input("x: half").output("sums: half").not_differentiable();
    op.shape(|context| Ok(vec![Shape::new([context.input("x")?.with_rank(2)?[0]])]));
    plugin.kernel(KernelBuilder::new("RowSums", Device::CPU).compute(row_sums::<f16>))?;

    plugin.op("Join").input("parts: N * string").output("text: string").attr("N: int >= 1").data_dependent_shape();
    plugin.kernel(KernelBuilder::new("Join", Device::CPU).compute(join))?;

    plugin.op("Count").output("count: int64").stateful();
    plugin.kernel(KernelBuilder::new("Count", Device::CPU).compute(count))?;

    plugin.filesystem("fixed", |options| {
        options.expect_only(&["greeting"])?;
        Ok(Fixed([("hello".into(), options.get("greeting").unwrap_or("hi").into())].into()))
    })
}

export_plugin!(register);

fn scale<T: Real>(&factor: &T, x: Input<T>, y: Output<T>) -> Result<()> {
    y.map(x, move |value| factor * value)
}

fn row_sums<T: Float>(x: Input<T>, sums: Output<T>) -> Result<()> {
    ensure!(x.dims().len() == 2, "x must be a matrix");
    let (height, width, values) = (x.dims()[0], x.dims()[1], &x[..]);
    sums.write_rows(&[height], 1, |rows, sums| {
        sums.extend(rows.map(|row| T::narrow(simd::sum(&values[row * width..][..width], T::widen))));
        Ok(())
    })
}

fn join(parts: Vec<AnyInput>, text: AnyOutput) -> Result<()> {
    let mut joined = Vec::new();
    for part in &parts {
        part.strings()?.for_each(|string| joined.extend_from_slice(string));
    }
    text.strings(&[], [joined])
}

fn count(context: Context, count: Output<i64>) -> Result<()> {
    let handle = context.open_resource("count")?;
    let counter = context.resource(&handle).get_or_create(|| Ok(AtomicI64::new(1)))?;
    count.scalar(counter.fetch_add(1, Ordering::Relaxed))
}

/// One read-only directory.
struct Fixed(BTreeMap<String, Vec<u8>>);

impl Fixed {
    fn contents(&self, path: &FsPath) -> Result<&Vec<u8>> {
        self.0.get(path.normalize()?.to_str()?).ok_or_else(|| Error::not_found("no such file"))
    }
}

impl Filesystem for Fixed {
    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        match path.normalize()?.to_str()? {
            "" => Ok(Metadata::directory()),
            _ => Ok(Metadata::file(self.contents(path)?.len() as u64)),
        }
    }

    fn list(&self, _: &FsPath) -> Result<Listing> {
        let entry = |(name, bytes): (String, Vec<u8>)| Ok(Entry::new(name, Metadata::file(bytes.len() as u64)));
        Ok(Box::new(self.0.clone().into_iter().map(entry)))
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        Ok(Box::new(self.contents(path)?.clone()))
    }
}

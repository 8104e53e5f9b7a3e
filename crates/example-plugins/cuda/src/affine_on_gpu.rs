//! `Affine` and `AffineGrad` on a GPU: one launch, with a thread for each pack of elements.

#![allow(unsafe_code)]

use opdock_plugin_api::prelude::*;

use crate::driver::Packed;

const THREADS: usize = 256;

struct Affine<T> {
    entries: Packed,
    scale: T,
    shift: T,
}

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    for_types!(T in [f32, f64] {
        let state = |scale: T, shift: T| Ok(Affine { entries: Packed::new::<T>("affine"), scale, shift });
        let kernel = |op| KernelBuilder::new(op, Device::CUDA).for_type::<T>("T").checks_shapes();
        let forward = kernel("Affine").create(move |attrs| state(attrs.get("scale")?, attrs.get("shift")?));
        plugin.kernel(forward.compute(affine::<T>))?;
        // Adding -0 changes no number, not even the sign of a zero.
        let backward = kernel("AffineGrad").create(move |attrs| state(attrs.get("scale")?, -0.0));
        plugin.kernel(backward.compute(affine::<T>))?
    });
    Ok(())
}

fn affine<T: Real>(state: &Affine<T>, context: Context, x: AnyInput, y: AnyOutput) -> Result<()> {
    let y = y.on_device(x.dims())?;
    let (entry, packs) = state.entries.choose(x.len(), &[x.as_ptr(), y]);
    // SAFETY: these are the parameters of `affine`, and x and y each have this many packs of T.
    unsafe {
        entry.launch(
            context,
            packs.div_ceil(THREADS),
            [THREADS, 1],
            [&x.as_ptr(), &y, &packs, &state.scale, &state.shift],
        )
    }
}

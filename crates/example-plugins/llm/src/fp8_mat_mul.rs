//! `Fp8MatMul`: weights of 8 bits, which are converted as they are read. With few rows in `x`, as in decoding, reading the
//! weights is what takes the time.

use std::iter::zip;

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use crate::shapes::{expect_dims, split_last, with_last};
use crate::{ANY_FLOAT, cpu_kernel};

/// How many rows of `x` share one pass over the weights. They stay in the cache meanwhile.
const TILE: usize = 16;

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("Fp8MatMul")
        .doc("Computes x @ weight.T * scale, with one scale for each row of weight.")
        .input("x: T")
        .input("weight: float8_e4m3fn")
        .input("scale: float")
        .output("y: T")
        .attr(ANY_FLOAT)
        .shape(|context| {
            let (leading, depth) = split_last(context, "x")?;
            let [width, _] = expect_dims(context, "weight", [None, depth], "rows as long as the last axis of x")?;
            let [width] = expect_dims(context, "scale", [width], "one for each row of weight")?;
            Ok(vec![with_last(&leading, width)])
        });
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("Fp8MatMul").compute(fp8_mat_mul::<T>))?
    });
    Ok(())
}

fn fp8_mat_mul<T: Float>(
    context: Context,
    x: Input<T>,
    weight: Input<f8e4m3fn>,
    scale: Input<f32>,
    y: Output<T>,
) -> Result<()> {
    let (depth, width, workers) = (x.row_len(), scale.len(), context.workers());
    let dims = [&x.dims()[..x.dims().len() - 1], &[width]].concat();
    if x.is_empty() {
        return y.fill(&dims, T::default()).map(drop);
    }
    let tile_height = TILE.min(x.row_count());
    let wide = context.scratch::<T::Wide>(tile_height * depth)?;
    let columns = context.scratch::<T::Wide>(tile_height * width)?;
    let write = |y: &mut Sink<T>| {
        for tile in x.chunks(tile_height * depth) {
            workers.check_cancelled()?;
            let height = tile.len() / depth;
            let (wide, columns) = (&mut wide[..tile.len()], &mut columns[..height * width]);
            simd::widen(tile, wide);
            // A thread takes whole columns of y, so each weight is read by one thread.
            workers.parallel_rows(columns, height, Workers::GRAIN.div_ceil(tile.len()), |first, columns| {
                for (index, column) in (first..).zip(columns.chunks_mut(height)) {
                    simd::dots(wide, weight.row(index), column);
                }
                Ok(())
            })?;
            for row in 0..height {
                y.extend(
                    zip(columns.chunks(height), &*scale)
                        .map(|(column, &scale)| T::narrow(column[row] * T::Wide::from_f64(scale.into()))),
                );
            }
        }
        Ok(())
    };
    y.write(&dims, write).map(drop)
}

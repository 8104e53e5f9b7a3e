//! Ops in which each element follows from the one before: `Range`, `Cumsum` and `Cumprod`.

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use super::cast::{converted, narrowed};
use super::{Convert, Number};
use crate::declare::{NUMBER, cpu, cpu_for, one, op};
use crate::index;

const BOUNDS: [&str; 3] = ["start", "limit", "delta"];

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = ["Tidx: {half, bfloat16, float, double, int8, int16, int32, int64, uint16, uint32, uint64} = DT_INT32"];
    let doc = "Counts from start towards limit, which is left out, in steps of delta.";
    op(plugin, "Range(start: Tidx, limit: Tidx, delta: Tidx) -> output: Tidx", &attrs, doc).shape(one(|context| {
        match BOUNDS.map(|name| context.value(name)) {
            [Some(start), Some(limit), Some(delta)] => Ok(Shape::new([range_len([start, limit, delta])?])),
            _ => Ok(Shape::new([None])),
        }
    }));
    let kernel = cpu("Range").type_constraint("Tidx", &[dtypes!(floats), &[DType::I32, DType::I64][..]].concat());
    plugin.kernel(kernel.compute(|start: AnyInput, limit: AnyInput, delta: AnyInput, output: AnyOutput| {
        let len = range_len([&start, &limit, &delta])?;
        by_type!(start.dtype(), T in [f16, bf16, f32, f64, i32, i64] => {
            range::<T>(start.as_slice()?[0], delta.as_slice()?[0], len, output.typed())
        })
    }))?;

    for (name, result, multiplies) in [("Cumsum", "sum", false), ("Cumprod", "product", true)] {
        let attrs = ["exclusive: bool = false", "reverse: bool = false", NUMBER, "Tidx: {int32, int64} = DT_INT32"];
        let doc = format!(
            "Gives the {result} so far along an axis: from its end with reverse, and before each element with exclusive."
        );
        op(plugin, &format!("{name}(x: T, axis: Tidx) -> out: T"), &attrs, &doc).shape(Shape::like("x"));
        let kernel = cpu_for(name, dtypes!(numbers)).create(move |attrs| {
            Ok(Scan { multiplies, is_exclusive: attrs.get("exclusive")?, is_reversed: attrs.get("reverse")? })
        });
        plugin.kernel(kernel.compute(scan))?;
    }
    Ok(())
}

fn range_len(bounds: [&TensorView; 3]) -> Result<usize> {
    for (name, bound) in BOUNDS.iter().zip(bounds) {
        ensure!(bound.rank() <= 1 && bound.len() == 1, "{name} must be a scalar, but its shape is {:?}", bound.dims());
    }
    let [start, limit, delta] = bounds;
    let len = if start.dtype().is_float() {
        by_type!(start.dtype(), T in floats => {
            let [start, limit, delta] = [start.as_slice::<T>()?[0], limit.as_slice()?[0], delta.as_slice()?[0]].map(T::widen);
            check_direction(start, limit, delta)?;
            let len = ((limit - start) / delta).abs().ceil().to_f64();
            ensure!(len < i64::MAX as f64, "the range from {start} to {limit} in steps of {delta} has no size that fits in int64");
            Ok(len as u64)
        })?
    } else {
        by_type!(start.dtype(), T in integers => {
            let [start, limit, delta] = [start.as_slice::<T>()?[0], limit.as_slice()?[0], delta.as_slice()?[0]].map(i128::from);
            check_direction(start, limit, delta)?;
            Ok(limit.abs_diff(start).div_ceil(delta.unsigned_abs()) as u64)
        })?
    };
    Ok(len as usize)
}

fn check_direction<T: PartialOrd + Default + std::fmt::Display>(start: T, limit: T, delta: T) -> Result<()> {
    ensure!(delta != T::default(), "delta must not be 0");
    let arrives = if delta > T::default() { start <= limit } else { start >= limit };
    ensure!(arrives, "steps of {delta} do not lead from {start} to {limit}");
    Ok(())
}

fn range<T: Number>(start: T, delta: T, len: usize, output: Output<T>) -> Result<()> {
    let [start, delta] = [start, delta].map(T::convert::<T::Sum>);
    output.write_rows(&[len], 1, |steps, output| {
        output.extend(steps.map(|step| start.add(delta.mul((step as u64).convert())).convert()));
        Ok(())
    })
}

struct Scan {
    multiplies: bool,
    is_exclusive: bool,
    is_reversed: bool,
}

fn scan(scan: &Scan, context: Context, x: AnyInput, axis: AnyInput, out: AnyOutput) -> Result<()> {
    let (_, size, inner) = index::split(x.dims(), index::axis(index::scalar("axis", &axis)?, x.rank())?);
    by_type!(x.dtype(), T in numbers => {
        let totals = scan.run(context, converted::<T, <T as Number>::Sum>(context, &x)?, size, inner)?;
        narrowed::<T>(totals, x.dims(), out.typed())
    })
}

impl Scan {
    #[inline(never)]
    fn run<'c, S: Number>(&self, context: Context<'c>, values: &[S], size: usize, inner: usize) -> Result<&'c [S]> {
        let (totals, block) = (context.scratch::<S>(values.len())?, (size * inner).max(1));
        context.workers().parallel_rows(totals, block, Workers::GRAIN.div_ceil(block), |first, totals| {
            let mut running = vec![S::default(); inner];
            for (totals, values) in totals.chunks_exact_mut(block).zip(values[first * block..].chunks_exact(block)) {
                running.fill(self.multiplies.convert());
                for step in 0..size {
                    let start = if self.is_reversed { size - 1 - step } else { step } * inner;
                    for ((running, total), value) in running.iter_mut().zip(&mut totals[start..]).zip(&values[start..])
                    {
                        let before = *running;
                        *running = if self.multiplies { before.mul(*value) } else { before.add(*value) };
                        *total = if self.is_exclusive { before } else { *running };
                    }
                }
            }
            Ok(())
        })?;
        Ok(totals)
    }
}

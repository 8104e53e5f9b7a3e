//! `opdock bench`: times a prepared call, with its outputs allocated and freed.

use std::hint::black_box;
use std::io::Write;
use std::time::{Duration, Instant};

use opdock_host::{Argument, Host, PreparedOp, Result, Tensor};

use crate::console::Outcome;
use crate::tensors::{Call, CallArgs};

/// A batch lasts at least this long, so that reading the clock costs next to nothing.
const BATCH_TIME: Duration = Duration::from_millis(2);
const TOTAL_TIME: Duration = Duration::from_millis(500);
const MIN_BATCHES: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Bench {
    #[command(flatten)]
    call: CallArgs,

    /// Print the times as JSON
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub(super) fn execute(self, host: &Host, out: &mut dyn Write) -> Outcome {
        let Call { op, inputs, .. } = self.call.prepare(host)?;
        let schema = op.schema();
        let (calls, times) = if schema.has_mut_inputs() {
            measure_in_place(&op, &inputs)?
        } else {
            let inputs: Vec<_> = inputs.iter().map(Tensor::view).collect();
            measure(|| op.call(black_box(&inputs)).map(|outputs| drop(black_box(outputs))))?
        };
        let (min, median, max) = (times[0], times[times.len() / 2], times[times.len() - 1]);
        if self.json {
            let json = serde_json::json!({
                "op": schema.name, "median_ns": median, "min_ns": min, "max_ns": max,
                "batches": times.len(), "calls_per_batch": calls,
            });
            return Ok(writeln!(out, "{json}")?);
        }
        let [min, median, max] = [min, median, max].map(readable);
        let method = format!("the median of {} batches of {calls}, which range from {min} to {max}", times.len());
        Ok(writeln!(out, "{}: {median} per call ({method})", schema.name)?)
    }
}

/// Each call goes on from what the one before it left in the `mut` inputs.
fn measure_in_place(op: &PreparedOp, inputs: &[Tensor]) -> Result<(u32, Vec<f64>)> {
    let is_mut = |index| op.schema().inputs[op.signature().input_arg(index)].is_mut;
    let own = |(index, input): (usize, &Tensor)| if is_mut(index) { Tensor::copy_of(input) } else { Ok(input.clone()) };
    let mut inputs = inputs.iter().enumerate().map(own).collect::<Result<Vec<_>>>()?;
    let mut arguments: Vec<_> = (inputs.iter_mut().enumerate())
        .map(|(index, input)| if is_mut(index) { Argument::Mut(input) } else { Argument::Read(input) })
        .collect();
    measure(|| op.call_mut(black_box(&mut arguments)).map(|outputs| drop(black_box(outputs))))
}

/// Gives the number of calls in a batch, and each batch's nanoseconds per call in ascending order.
fn measure(mut call: impl FnMut() -> Result<()>) -> Result<(u32, Vec<f64>)> {
    let mut batch = |calls: u32| {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call()).map(|()| start.elapsed())
    };
    // The first call may start threads and fault in memory.
    batch(1)?;
    let mut calls = 1;
    while batch(calls)? < BATCH_TIME {
        calls *= 2;
    }
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < MIN_BATCHES || start.elapsed() < TOTAL_TIME {
        times.push(batch(calls)?.as_nanos() as f64 / f64::from(calls));
    }
    times.sort_by(f64::total_cmp);
    Ok((calls, times))
}

fn readable(nanoseconds: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let (scale, unit) = units.into_iter().find(|unit| nanoseconds >= unit.0).unwrap_or((1.0, "ns"));
    format!("{:.2} {unit}", nanoseconds / scale)
}

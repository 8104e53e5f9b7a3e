//! `opdock bench`: times a prepared call, with its outputs allocated and freed.

use std::hint::black_box;
use std::io::Write;
use std::time::{Duration, Instant};

use opdock_host::{Host, Result, Tensor};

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
        let inputs: Vec<_> = inputs.iter().map(Tensor::view).collect();
        let (calls, times) = measure(|| op.call(black_box(&inputs)).map(|outputs| drop(black_box(outputs))))?;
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

/// Gives the number of calls in a batch, and each batch's nanoseconds per call in ascending order.
fn measure(call: impl Fn() -> Result<()>) -> Result<(u32, Vec<f64>)> {
    let batch = |calls: u32| {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call()).map(|()| start.elapsed())
    };
    // The first call may start threads and fault in memory.
    call()?;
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

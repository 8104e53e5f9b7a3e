//! Outputs that are runs of their inputs' elements. An op says where its runs lie, and the copying is compiled once for
//! all ops.

use std::ops::Range;

use opdock_plugin_api::Layout;
use opdock_plugin_api::prelude::*;

/// `len` elements of one source. A source that is not given stands for zeros, or for empty strings.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) source: usize,
    pub(crate) start: usize,
    pub(crate) len: usize,
    pub(crate) stride: isize,
}

impl Run {
    pub(crate) fn contiguous(source: usize, start: usize, len: usize) -> Run {
        Run { source, start, len, stride: 1 }
    }

    /// The first element of a source, `len` times.
    pub(crate) fn repeated(source: usize, len: usize) -> Run {
        Run { source, start: 0, len, stride: 0 }
    }

    pub(crate) fn zeros(len: usize) -> Run {
        Run::repeated(usize::MAX, len)
    }

    fn index(self, step: usize) -> usize {
        self.start.wrapping_add_signed((step as isize).wrapping_mul(self.stride))
    }
}

/// Gives the runs of some rows of the output, in order.
type Rows<'r> = &'r (dyn Fn(Range<usize>, &mut dyn FnMut(Run)) + Sync);

/// Writes an output of the type of `sources`, in rows of `row_len` elements. `rows` is not called if it is empty.
pub(crate) fn copy_runs(
    sources: &[&TensorView],
    dims: &[usize],
    row_len: usize,
    output: AnyOutput,
    rows: Rows,
) -> Result<()> {
    match sources[0].dtype() {
        DType::STRING => copy_strings(sources, dims, row_len, output, rows),
        dtype => by_type!(dtype, T in plain => copy_plain::<T>(sources, dims, row_len, output.typed(), rows)),
    }
}

/// Writes an output in which each row is a contiguous part of `input` from the index that `start` gives, or else zeros.
pub(crate) fn copy_rows(
    input: &TensorView,
    dims: &[usize],
    row_len: usize,
    output: AnyOutput,
    start: impl Fn(usize) -> Option<usize> + Sync,
) -> Result<()> {
    copy_runs(&[input], dims, row_len, output, &|rows, emit| {
        rows.for_each(|row| emit(start(row).map_or(Run::zeros(row_len), |start| Run::contiguous(0, start, row_len))));
    })
}

/// Gives a view of `input` as an output, without a copy if that is all of the input in its own order.
pub(crate) fn give_view(input: &TensorView, dims: &[usize], layout: &Layout, output: AnyOutput) -> Result<()> {
    if *layout == Layout::new(0, [(input.len(), 1)]) {
        return output.share(input, dims);
    }
    copy_runs(&[input], dims, 1, output, &|positions, emit| {
        layout.for_each_run(positions, |start, len, stride| emit(Run { source: 0, start, len, stride }));
    })
}

fn copy_plain<T: Element>(
    sources: &[&TensorView],
    dims: &[usize],
    row_len: usize,
    output: Output<T>,
    rows: Rows,
) -> Result<()> {
    let mut slices = Vec::with_capacity(sources.len());
    for source in sources {
        slices.push(source.as_slice::<T>()?);
    }
    output.write_rows(dims, row_len, |part, sink| {
        rows(part, &mut |run| {
            match (slices.get(run.source), run.stride) {
                _ if run.len == 0 => return,
                (None, _) => sink.repeat(T::default(), run.len),
                (Some(values), _) if run.stride == 0 || run.len == 1 => sink.repeat(values[run.start], run.len),
                (Some(values), 1) => sink.extend_from_slice(&values[run.start..][..run.len]),
                (Some(values), _) => sink.extend_with(run.len, |step| values[run.index(step)]),
            };
        });
        Ok(())
    })
}

fn copy_strings(sources: &[&TensorView], dims: &[usize], row_len: usize, output: AnyOutput, rows: Rows) -> Result<()> {
    let sources = sources.iter().map(|source| Ok(source.strings()?.collect())).collect::<Result<Vec<Vec<_>>>>()?;
    let runs = (0..opdock_plugin_api::element_count(dims)? / row_len.max(1)).flat_map(|row| {
        let mut runs = Vec::new();
        rows(row..row + 1, &mut |run| runs.push(run));
        runs
    });
    let string = |run: Run, step| sources.get(run.source).map_or(&[][..], |strings| strings[run.index(step)]);
    output.strings(dims, runs.flat_map(|run| (0..run.len).map(move |step| string(run, step))))
}

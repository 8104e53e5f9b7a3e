//! Ops that make masks and diagonals, apply them, or find what is set in them.

use opdock_plugin_api::element_count;
use opdock_plugin_api::prelude::*;

use super::runs::{Run, copy_runs};
use crate::declare::{ANY, cpu, cpu_for, known, moving, one, op};
use crate::index;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let signature = "OneHot(indices: TI, depth: int32, on_value: T, off_value: T) -> output: T";
    let attrs = ["axis: int = -1", ANY, "TI: {uint8, int8, int32, int64} = DT_INT64"];
    op(plugin, signature, &attrs, "Adds an axis of size depth, with on_value at each index and off_value elsewhere.")
        .shape(one(|context| {
            Ok(with_depth(&context.input("indices")?, context.value("depth"), context.attrs().get("axis")?)?.1)
        }));
    plugin.kernel(moving("OneHot").create(|attrs| attrs.get("axis")).compute(one_hot))?;

    let signature = "MatrixBandPart(input: T, num_lower: Tindex, num_upper: Tindex) -> band: T";
    let doc = "Keeps as many diagonals below and above the main one of each matrix, or all for a negative number.";
    op(plugin, signature, &[ANY, "Tindex: {int32, int64} = DT_INT64"], doc).shape(Shape::like("input"));
    plugin.kernel(cpu_for("MatrixBandPart", dtypes!(plain)).compute(band_part))?;

    let signature =
        "MatrixDiagV3(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T) -> output: T";
    let attrs = [ANY, "align: {'LEFT_RIGHT', 'RIGHT_LEFT', 'LEFT_LEFT', 'RIGHT_RIGHT'} = 'RIGHT_LEFT'"];
    let doc = "Makes matrices with each row of diagonal k places above the main diagonal. A size of -1 is found from the rest.";
    op(plugin, signature, &attrs, doc).shape(one(|context| {
        match (context.input("diagonal")?.known_dims(), ["k", "num_rows", "num_cols"].map(|name| context.value(name))) {
            (Some(dims), [Some(k), Some(rows), Some(columns)]) => {
                Ok(Shape::new(around_diagonal(&dims, [k, rows, columns])?.1))
            }
            _ => Ok(Shape::unknown()),
        }
    }));
    plugin.kernel(cpu_for("MatrixDiagV3", dtypes!(plain)).compute(matrix_diag))?;

    let doc = "Gives the coordinates of the elements that are not zero, one in each row.";
    op(plugin, "Where(input: T) -> index: int64", &["T: {numbertype, bool} = DT_BOOL"], doc)
        .not_differentiable()
        .data_dependent_shape()
        .shape(one(|context| Ok(Shape::new([None, context.input("input")?.rank()]))));
    plugin.kernel(cpu("Where").compute(nonzero))
}

/// The new axis, and the shape with it.
fn with_depth(indices: &Shape, depth: Option<&TensorView>, axis: i64) -> Result<(usize, Shape)> {
    let depth = depth.map(|depth| index::count("depth", depth)).transpose()?;
    let Some(dims) = indices.dims() else { return Ok((0, Shape::unknown())) };
    ensure!((-1..=dims.len() as i64).contains(&axis), "axis must be in [-1, {}], but it is {axis}", dims.len());
    let axis = usize::try_from(axis).unwrap_or(dims.len());
    Ok((axis, Shape::new([&dims[..axis], &[depth], &dims[axis..]].concat())))
}

fn one_hot(
    axis: &i64,
    indices: AnyInput,
    depth: AnyInput,
    on: AnyInput,
    off: AnyInput,
    output: AnyOutput,
) -> Result<()> {
    index::check_scalar("on_value", &on)?;
    index::check_scalar("off_value", &off)?;
    let (axis, shape) = with_depth(&indices.dims().into(), Some(&depth), *axis)?;
    let (dims, indices) = (known(shape)?, index::ints(&indices)?);
    element_count(&dims)?;
    let (_, depth, inner) = index::split(&dims, axis);
    copy_runs(&[&off, &on], &dims, depth * inner, output, &|rows, emit| {
        let mut places = Vec::new();
        for row in rows {
            let inside =
                indices[row * inner..][..inner].iter().zip(0..).filter(|(index, _)| (0..depth as i64).contains(index));
            places.extend(inside.map(|(index, column)| *index as usize * inner + column));
            places.sort_unstable();
            let mut written = 0;
            for place in places.drain(..) {
                emit(Run::repeated(0, place - written));
                emit(Run::repeated(1, 1));
                written = place + 1;
            }
            emit(Run::repeated(0, depth * inner - written));
        }
    })
}

fn band_part(input: AnyInput, lower: AnyInput, upper: AnyInput, band: AnyOutput) -> Result<()> {
    let &[.., height, width] = input.dims() else {
        return Err(Error::invalid_argument(format!("a tensor of shape {:?} is not a matrix", input.dims())));
    };
    let reach = |name: &str, count: &TensorView, limit: usize| {
        let count = index::scalar(name, count)?;
        ensure!(count <= limit as i64, "{name} must be at most {limit}, but it is {count}");
        Ok(usize::try_from(count).unwrap_or(limit))
    };
    let (lower, upper) = (reach("num_lower", &lower, height)?, reach("num_upper", &upper, width)?);
    copy_runs(&[&input], input.dims(), width, band, &|rows, emit| {
        for row in rows {
            let (first, end) = ((row % height).saturating_sub(lower).min(width), (row % height + upper + 1).min(width));
            emit(Run::zeros(first));
            emit(Run::contiguous(0, row * width + first, end - first));
            emit(Run::zeros(width - end));
        }
    })
}

/// The row and the column at which the diagonal starts, and the dims of the matrices.
fn around_diagonal(dims: &[usize], [k, rows, columns]: [&TensorView; 3]) -> Result<([usize; 2], Vec<usize>)> {
    let Some((len, batch)) = dims.split_last() else {
        return Err(Error::invalid_argument("diagonal must have at least one dimension"));
    };
    let offset = match index::ints(k)?[..] {
        [offset] => offset,
        [low, high] if low == high => low,
        [low, high] if low < high => return Err(Error::unimplemented("k must name one diagonal, and not a band")),
        ref other => return Err(Error::invalid_argument(format!("k must name a diagonal, but it is {other:?}"))),
    };
    let corner = [-offset, offset].map(|start| start.max(0) as usize);
    let (least, given) =
        (corner.map(|start| start + len), [index::scalar("num_rows", rows)?, index::scalar("num_cols", columns)?]);
    let size = [0, 1].map(|axis| match given[axis] {
        -1 if given == [-1; 2] => least[0].max(least[1]),
        -1 => least[axis],
        size => size.max(0) as usize,
    });
    let fits = size[0] >= least[0] && size[1] >= least[1] && (size[0] == least[0] || size[1] == least[1]);
    ensure!(
        fits && given.iter().all(|size| *size >= -1),
        "diagonal {offset} of a matrix of the shape {given:?} does not have {len} elements"
    );
    Ok((corner, [batch, &size].concat()))
}

fn matrix_diag(
    diagonal: AnyInput,
    k: AnyInput,
    rows: AnyInput,
    columns: AnyInput,
    padding: AnyInput,
    output: AnyOutput,
) -> Result<()> {
    index::check_scalar("padding_value", &padding)?;
    let ([top, left], dims) = around_diagonal(diagonal.dims(), [&k, &rows, &columns])?;
    let (height, width, len) = (dims[dims.len() - 2], dims[dims.len() - 1], diagonal.dims()[dims.len() - 2]);
    copy_runs(&[&padding, &diagonal], &dims, width, output, &|rows, emit| {
        for row in rows {
            let Some(step) = (row % height).checked_sub(top).filter(|step| *step < len) else {
                emit(Run::repeated(0, width));
                continue;
            };
            emit(Run::repeated(0, left + step));
            emit(Run::contiguous(1, row / height * len + step, 1));
            emit(Run::repeated(0, width - left - step - 1));
        }
    })
}

fn nonzero(input: AnyInput, coordinates: Output<i64>) -> Result<()> {
    fn positions<T: Element>(values: &[T]) -> Vec<usize> {
        (0..values.len()).filter(|position| values[*position] != T::default()).collect()
    }
    let positions = by_type!(input.dtype(), T in plain => input.as_slice::<T>().map(positions))?;
    let (dims, strides) = (input.dims(), index::strides(input.dims()));
    coordinates.write_rows(&[positions.len(), dims.len()], dims.len(), |rows, sink| {
        for position in &positions[rows] {
            sink.extend(dims.iter().zip(&strides).map(|(size, stride)| (position / *stride as usize % size) as i64));
        }
        Ok(())
    })
}

//! `MatMul` and `BatchMatMulV2`.

use opdock_plugin_api::Layout;
use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use crate::declare::{NUMBER, cpu_for, known, one, op};
use crate::product::{Accumulator, Finish, Left, Matrix, Product, Right, Stacking, Target, produce, widened};

/// Which of the two operands are transposed, and whether they may have batch dimensions.
#[derive(Clone, Copy)]
struct Form {
    transposed: [bool; 2],
    is_batched: bool,
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    for (name, flag, [a, b, output], doc) in [
        (
            "MatMul",
            "transpose",
            ["a", "b", "product"],
            "Multiplies two matrices, either of which may be transposed first.",
        ),
        (
            "BatchMatMulV2",
            "adj",
            ["x", "y", "output"],
            "Multiplies the matrices in the last two axes. The other axes broadcast.",
        ),
    ] {
        let form = move |attrs: Attrs| {
            let transposed = [attrs.get(&format!("{flag}_{a}"))?, attrs.get(&format!("{flag}_{b}"))?];
            Ok(Form { transposed, is_batched: name != "MatMul" })
        };
        // TensorFlow marks the products in a gradient with the last two, which change nothing here.
        let [first, second, third, fourth] =
            [(flag, a), (flag, b), ("grad", a), ("grad", b)].map(|(x, y)| format!("{x}_{y}: bool = false"));
        op(plugin, &format!("{name}({a}: T, {b}: T) -> {output}: T"), &[&first, &second, NUMBER, &third, &fourth], doc)
            .shape(one(move |context| form(context.attrs())?.product(&context.input(a)?, &context.input(b)?)));
        plugin.kernel(cpu_for(name, dtypes!(numbers)).create(form).compute(matmul))?;
    }
    Ok(())
}

impl Form {
    fn product(self, a: &Shape, b: &Shape) -> Result<Shape> {
        let split = |shape: &Shape, is_transposed: bool| match shape.dims() {
            None => Ok((if self.is_batched { Shape::unknown() } else { Shape::scalar() }, None, None)),
            Some([batch @ .., height, width]) if self.is_batched || batch.is_empty() => {
                let batch = Shape::new(batch.to_vec());
                Ok(if is_transposed { (batch, *width, *height) } else { (batch, *height, *width) })
            }
            _ => Err(Error::invalid_argument(format!("a tensor of shape {shape} is not a matrix"))),
        };
        let ((a_batch, height, a_depth), (b_batch, b_depth, width)) =
            (split(a, self.transposed[0])?, split(b, self.transposed[1])?);
        ensure!(
            a_depth.zip(b_depth).is_none_or(|(a, b)| a == b),
            "the inner dimensions of the shapes {a} and {b} differ"
        );
        Ok(a_batch
            .broadcast(&b_batch)?
            .dims()
            .map_or_else(Shape::unknown, |batch| Shape::new([batch, &[height, width]].concat())))
    }
}

fn matmul(form: &Form, context: Context, a: AnyInput, b: AnyInput, output: AnyOutput) -> Result<()> {
    let dims = known(form.product(&a.dims().into(), &b.dims().into())?)?;
    by_type!(a.dtype(), T in numbers => {
        let operands = [(widened::<T>(context, &a)?, a.dims()), (widened::<T>(context, &b)?, b.dims())];
        produce::<T>(context, output.typed(), &dims, &|target| {
            multiply_stacks(context.workers(), operands, form.transposed, &dims, target)
        })
    })
}

/// Multiplies two stacks of matrices, each given by its values and dims, whose other axes broadcast to those of `dims`.
pub(super) fn multiply_stacks<'t, T: Accumulator>(
    workers: Workers,
    operands: [(&[T], &[usize]); 2],
    transposed: [bool; 2],
    dims: &[usize],
    target: Target<'t, T>,
) -> Result<&'t mut [T]> {
    let (batch, mut height) = (&dims[..dims.len() - 2], dims[dims.len() - 2]);
    let mut count = batch.iter().product();
    let mut stacks = operands.map(|(values, dims)| {
        let (own_batch, size) = dims.split_at(dims.len() - 2);
        (values, Layout::broadcast(own_batch, batch), size[0], size[1])
    });
    // A stack times one matrix is one product of a taller matrix.
    if !transposed[0] && operands[1].1.iter().rev().skip(2).all(|size| *size == 1) {
        (count, height) = (1, count * height);
        stacks[0].2 = height;
    }
    let matrix = |side: usize, item: usize| {
        let (values, ref layout, height, width) = stacks[side];
        let matrix = Matrix::new(&values[layout.index(item) * height * width..], height, width);
        if transposed[side] { matrix.transposed() } else { matrix }
    };
    let operands = |item| (Left::Matrix(matrix(0, item)), Right::Matrix(matrix(1, item)));
    let (stacking, finish) = (Stacking::OneBelowAnother, Finish::default());
    Product { count, stacking, height, operands: &operands, finish }.run(workers, target)
}

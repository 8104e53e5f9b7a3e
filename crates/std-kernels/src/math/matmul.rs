//! `MatMul` and the three versions of `BatchMatMul`.

use opdock_plugin_api::Layout;
use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;

use super::{Number, converted};
use crate::declare::{cpu, known, one, op};
use crate::product::{Accumulator, Finish, Left, Matrix, Product, Right, Stacking, Target, produce};

/// Which of the two operands are transposed, and what their other axes may be.
#[derive(Clone, Copy)]
struct Form {
    transposed: [bool; 2],
    batch: Batch,
}

#[derive(Clone, Copy, PartialEq)]
enum Batch {
    None,
    Equal,
    Broadcast,
}

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let stacks = "Multiplies the matrices in the last two axes. The other axes";
    for (name, batch, doc) in [
        ("MatMul", Batch::None, "Multiplies two matrices, either of which may be transposed first.".into()),
        ("BatchMatMul", Batch::Equal, format!("{stacks} have to be equal.")),
        ("BatchMatMulV2", Batch::Broadcast, format!("{stacks} broadcast.")),
        ("BatchMatMulV3", Batch::Broadcast, format!("{stacks} broadcast, and the three types may differ.")),
    ] {
        let (flag, [a, b, output]) =
            if batch == Batch::None { ("transpose", ["a", "b", "product"]) } else { ("adj", ["x", "y", "output"]) };
        let types = if name == "BatchMatMulV3" { ["Ta", "Tb", "Tout"] } else { ["T"; 3] };
        let form = move |attrs: Attrs| {
            let transposed = [attrs.get(&format!("{flag}_{a}"))?, attrs.get(&format!("{flag}_{b}"))?];
            Ok((Form { transposed, batch }, attrs.get::<DType>(types[2])?))
        };
        let mut type_attrs = types.to_vec();
        type_attrs.dedup();
        let flags = |flag| [a, b].map(|side| format!("{flag}_{side}: bool = false"));
        // TensorFlow marks the products in a gradient with the last two, which change nothing here.
        let attrs: Vec<_> = flags(flag)
            .into_iter()
            .chain(type_attrs.iter().map(|name| format!("{name}: numbertype")))
            .chain(flags("grad"))
            .collect();
        let signature = format!("{name}({a}: {}, {b}: {}) -> {output}: {}", types[0], types[1], types[2]);
        op(plugin, &signature, &attrs.iter().map(String::as_str).collect::<Vec<_>>(), &doc)
            .shape(one(move |context| form(context.attrs())?.0.product(&context.input(a)?, &context.input(b)?)));
        let kernel = type_attrs.iter().fold(cpu(name), |kernel, attr| kernel.type_constraint(attr, dtypes!(numbers)));
        plugin.kernel(kernel.create(form).compute(matmul))?;
    }
    Ok(())
}

impl Form {
    fn product(self, a: &Shape, b: &Shape) -> Result<Shape> {
        let split = |shape: &Shape, is_transposed: bool| match shape.dims() {
            None => Ok((if self.batch != Batch::None { Shape::unknown() } else { Shape::scalar() }, None, None)),
            Some([batch @ .., height, width]) if self.batch != Batch::None || batch.is_empty() => {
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
        let batch = if self.batch == Batch::Equal { a_batch.merge(&b_batch) } else { a_batch.broadcast(&b_batch) }?;
        Ok(batch.dims().map_or_else(Shape::unknown, |batch| Shape::new([batch, &[height, width]].concat())))
    }
}

fn matmul((form, dtype): &(Form, DType), context: Context, a: AnyInput, b: AnyInput, output: AnyOutput) -> Result<()> {
    fn operand<'a, S: Number>(context: Context<'a>, x: &'a TensorView) -> Result<(&'a [S], &'a [usize])> {
        Ok((by_type!(x.dtype(), T in numbers => converted::<T, S>(context, x))?, x.dims()))
    }
    let dims = known(form.product(&a.dims().into(), &b.dims().into())?)?;
    by_type!(*dtype, T in numbers => {
        let operands = [operand(context, &a)?, operand(context, &b)?];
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

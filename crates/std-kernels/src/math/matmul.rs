//! `MatMul` and `BatchMatMulV2`.

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Layout, element_count};

use super::gemm::{Matrix, multiply};
use super::{Convert, Number};
use crate::declare::{NUMBER, cpu_for, known, one, op};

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
    let product = Product {
        transposed: form.transposed,
        operands: [a.dims(), b.dims()],
        dims: &dims,
        workers: context.workers(),
    };
    match a.dtype() {
        DType::F32 => product.run::<f32>(a.as_slice()?, b.as_slice()?, output.typed().fill(&dims, 0.0)?),
        DType::F64 => product.run::<f64>(a.as_slice()?, b.as_slice()?, output.typed().fill(&dims, 0.0)?),
        dtype => by_type!(dtype, T in [f16, bf16, i8, i16, i32, i64, u8, u16, u32, u64] => {
            product.run_widened::<T>(context, a.as_slice()?, b.as_slice()?, output.typed())
        }),
    }
}

pub(super) struct Product<'a> {
    pub(super) transposed: [bool; 2],
    pub(super) operands: [&'a [usize]; 2],
    pub(super) dims: &'a [usize],
    pub(super) workers: Workers<'a>,
}

impl Product<'_> {
    fn run_widened<T: Number>(&self, context: Context, a: &[T], b: &[T], output: Output<T>) -> Result<()> {
        let widen = |values: &[T]| {
            let wide = context.scratch::<T::Sum>(values.len())?;
            wide.iter_mut().zip(values).for_each(|(wide, value)| *wide = value.convert());
            Ok::<_, Error>(&*wide)
        };
        let wide = context.scratch::<T::Sum>(element_count(self.dims)?)?;
        self.run(widen(a)?, widen(b)?, wide)?;
        output.write_rows(self.dims, 1, |part, output| {
            output.extend(wide[part].iter().map(|total| total.convert()));
            Ok(())
        })
    }

    /// `output` starts as zeros.
    pub(super) fn run<T: Number>(&self, a: &[T], b: &[T], output: &mut [T]) -> Result<()> {
        if output.is_empty() || a.is_empty() {
            return Ok(());
        }
        let (batch, size) = self.dims.split_at(self.dims.len() - 2);
        let [a, b] = [(0, a), (1, b)].map(|(side, values)| {
            let (own_batch, own) = self.operands[side].split_at(self.operands[side].len() - 2);
            let (layout, is_transposed) = (Layout::broadcast(own_batch, batch), self.transposed[side]);
            move |item: usize| {
                let matrix = Matrix::new(&values[layout.index(item) * own[0] * own[1]..], own[0], own[1]);
                if is_transposed { matrix.transposed() } else { matrix }
            }
        });
        let (len, count) = (size[0] * size[1], batch.iter().product::<usize>());
        let cost = len.saturating_mul(a(0).width);
        // With few matrices, the threads share each of them. With many, each thread takes whole ones.
        if count < 2 * self.workers.threads() {
            return (0..)
                .zip(output.chunks_exact_mut(len))
                .try_for_each(|(item, output)| multiply(a(item), b(item), output, Some(self.workers)));
        }
        self.workers.parallel_rows(output, len, super::gemm::GRAIN.div_ceil(cost), |first, outputs| {
            (first..)
                .zip(outputs.chunks_exact_mut(len))
                .try_for_each(|(item, output)| multiply(a(item), b(item), output, None))
        })
    }
}

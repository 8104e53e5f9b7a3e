//! `Einsum`, as one batched matrix product. An operand or the result is rearranged only if its own order does not serve.

mod equation;

use opdock_plugin_api::kernel::Workers;
use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Layout, element_count};

use self::equation::{Axes, Equation, Label};
use super::Number;
use super::cast::{converted, narrowed};
use super::matmul::multiply_stacks;
use super::reduce::{Add, reduce};
use crate::declare::{ANY, cpu_for, known, one, op};
use crate::index;
use crate::product::{Accumulator, Target};

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let doc = "Multiplies one or two tensors by Einstein's convention, as in 'ab,bc->ac'. An ellipsis broadcasts.";
    op(plugin, "Einsum(inputs: N * T) -> output: T", &["equation: string", "N: int >= 1", ANY], doc).shape(one(
        |context| {
            let axes = Equation::read(context.attrs())?.apply(&context.inputs("inputs")?)?;
            Ok(axes.map_or_else(Shape::unknown, |axes| axes.shape()))
        },
    ));
    let kernel = cpu_for("Einsum", &[dtypes!(floats), &[DType::I32, DType::I64][..]].concat());
    plugin.kernel(kernel.create(Equation::read).compute(einsum))
}

fn einsum(equation: &Equation, context: Context, inputs: Vec<AnyInput>, output: AnyOutput) -> Result<()> {
    let shapes: Vec<_> = inputs.iter().map(|input| input.dims().into()).collect();
    let axes = equation.apply(&shapes)?.ok_or_else(|| Error::internal("a rank is not known at run time"))?;
    let (dims, contraction) = (known(axes.shape())?, Contraction { context, axes });
    by_type!(inputs[0].dtype(), T in [f16, bf16, f32, f64, i32, i64] => {
        type S = <T as Number>::Sum;
        let operand = |index: usize| Ok(Operand::new(converted::<T, S>(context, &inputs[index])?, &contraction.axes.inputs[index], inputs[index].dims()));
        let operands = (0..inputs.len()).map(operand).collect::<Result<Vec<_>>>()?;
        if T::DTYPE == S::DTYPE {
            return contraction.run(&operands, output.typed().fill(&dims, S::default())?);
        }
        let wide = context.scratch(element_count(&dims)?)?;
        contraction.run(&operands, wide)?;
        narrowed::<T>(wide, &dims, output.typed())
    })
}

/// A dense tensor with a stride for each label. A label that occurs twice runs along the diagonal. Axes of size 1 are
/// left out, which is all that broadcasting takes.
struct Operand<'a, S> {
    values: &'a [S],
    strides: Vec<(Label, isize)>,
}

impl<'a, S> Operand<'a, S> {
    fn new(values: &'a [S], labels: &[Label], dims: &[usize]) -> Operand<'a, S> {
        let mut strides: Vec<(Label, isize)> = Vec::new();
        for ((&label, _), stride) in labels.iter().zip(dims).zip(index::strides(dims)).filter(|axis| *axis.0.1 != 1) {
            match strides.iter_mut().find(|known| known.0 == label) {
                Some(known) => known.1 += stride,
                None => strides.push((label, stride)),
            }
        }
        Operand { values, strides }
    }

    fn labels(&self) -> impl DoubleEndedIterator<Item = Label> {
        self.strides.iter().map(|axis| axis.0)
    }

    fn has(&self, label: Label) -> bool {
        self.labels().any(|own| own == label)
    }
}

struct Contraction<'a> {
    context: Context<'a>,
    axes: Axes,
}

impl<'a> Contraction<'a> {
    fn dims(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.axes.sizes[*label]).collect()
    }

    fn len(&self, labels: &[Label]) -> usize {
        self.dims(labels).iter().product()
    }

    fn view<S>(&self, operand: &Operand<S>, labels: &[Label]) -> Layout {
        let stride = |label: &Label| operand.strides.iter().find(|axis| axis.0 == *label).map_or(0, |axis| axis.1);
        Layout::new(0, self.dims(labels).into_iter().zip(labels.iter().map(stride)))
    }

    /// `target` starts as zeros.
    #[inline(never)]
    fn run<S: Accumulator<Sum = S>>(&self, operands: &[Operand<'a, S>], target: &mut [S]) -> Result<()> {
        if target.is_empty() || operands.iter().any(|operand| operand.values.is_empty()) {
            return Ok(());
        }
        let result = Operand::<S>::new(&[], &self.axes.output, &self.dims(&self.axes.output));
        let kept: Vec<_> = result.labels().collect();
        let [a, b] = operands else { return self.finish(self.arrange(&operands[0], &kept)?, &kept, target) };
        // The operand that has the output's last axis goes second, so that the product's rows are the output's.
        let (a, b) = if kept.last().is_some_and(|last| !b.has(*last)) { (b, a) } else { (a, b) };
        let of_output =
            |wanted| kept.iter().copied().filter(|label| (a.has(*label), b.has(*label)) == wanted).collect::<Vec<_>>();
        let [batch, rows, columns] = [(true, true), (true, false), (false, true)].map(of_output);
        let larger = if a.values.len() > b.values.len() { a } else { b };
        let depth: Vec<_> =
            larger.labels().filter(|label| a.has(*label) && b.has(*label) && !result.has(*label)).collect();

        // An operand is taken as transposed if its own last axis is then still the last.
        let matrices = |operand: &Operand<'a, S>, first: &[Label], second: &[Label]| {
            let is_transposed = operand.labels().next_back().is_some_and(|last| first.contains(&last));
            let (first, second) = if is_transposed { (second, first) } else { (first, second) };
            let values = self.arrange(operand, &[&batch, first, second].concat())?;
            Ok::<_, Error>((values, [&batch, first, second].map(|labels| self.len(labels)), is_transposed))
        };
        let (left, right) = (matrices(a, &rows, &depth)?, matrices(b, &depth, &columns)?);
        let dims = [&batch, &rows, &columns].map(|labels| self.len(labels));
        let multiply = |target: &mut [S]| {
            let operands = [(left.0, &left.1[..]), (right.0, &right.1[..])];
            multiply_stacks(self.context.workers(), operands, [left.2, right.2], &dims, Target::over(target)).map(drop)
        };
        let order = [batch, rows, columns].concat();
        if order == kept && self.len(&kept) == target.len() {
            return multiply(target);
        }
        let unordered = self.context.scratch(self.len(&order))?;
        multiply(unordered)?;
        self.finish(unordered, &order, target)
    }

    /// The operand as a dense tensor with these axes, summed over its others.
    fn arrange<S: Number<Sum = S>>(&self, operand: &Operand<'a, S>, labels: &[Label]) -> Result<&'a [S]> {
        let summed: Vec<_> = operand.labels().filter(|label| !labels.contains(label)).collect();
        let all = [labels, &summed].concat();
        let (view, mut values) = (self.view(operand, &all), operand.values);
        if view != Layout::new(0, [(values.len(), 1)]) {
            let copy = self.context.scratch(self.len(&all))?;
            self.copy(values, &view, copy)?;
            values = copy;
        }
        if summed.is_empty() { Ok(values) } else { reduce::<Add, S>(self.context, values, self.len(&summed), 1) }
    }

    /// Writes a dense tensor with these axes to the output.
    fn finish<S: Number>(&self, values: &[S], labels: &[Label], target: &mut [S]) -> Result<()> {
        let output = &self.axes.output;
        if values.len() == target.len() {
            return self.copy(values, &self.view(&Operand::new(values, labels, &self.dims(labels)), output), target);
        }
        // A label occurs twice in the output, which is zero off that diagonal.
        let diagonal = self.view(&Operand::new(values, output, &self.dims(output)), labels);
        values.iter().enumerate().for_each(|(position, value)| target[diagonal.index(position)] = *value);
        Ok(())
    }

    fn copy<S: Number>(&self, values: &[S], view: &Layout, target: &mut [S]) -> Result<()> {
        self.context.workers().parallel_rows(target, 1, Workers::GRAIN, |first, part| {
            view.copy_to(values, first, part);
            Ok(())
        })
    }
}

//! Recognises a matrix product or a convolution of `float`s whose weights are constant.

use opdock_host::{AttrValue, DType, Tensor};

use super::standard::{Attrs, Standard};
use crate::plan::program::{Instruction, Program, Source};

/// A matrix with fewer elements stays in the first cache however it is laid out.
const MIN_MATRIX: usize = 1024;

pub(super) struct Product {
    pub(super) input: Source,
    pub(super) weights: Tensor,
    /// The rank of the result.
    pub(super) rank: usize,
    /// The size of the result's last axis.
    pub(super) channels: usize,
    /// The op that packs the weights, with its attrs.
    pub(super) pack: (&'static str, Attrs),
    /// The op that runs on the packed weights, with all attrs but the activation.
    pub(super) packed: (&'static str, Attrs),
}

fn ints(values: impl IntoIterator<Item = usize>) -> AttrValue {
    values.into_iter().map(|value| value as i64).collect::<Vec<_>>().into()
}

impl Product {
    pub(super) fn of(instruction: &Instruction, program: &Program, standard: &Standard) -> Option<Product> {
        let [input, Source::Constant(weights)] = &instruction.inputs[..] else { return None };
        let node = &instruction.origin.node;
        let is_set = |name| node.attr(name) == Some(&true.into());
        if weights.dtype() != DType::F32 || weights.is_empty() {
            return None;
        }
        let (input, weights) = (input.clone(), weights.clone());
        let convolution = |pack, packed, channels| {
            node.attr("data_format").filter(|format| **format == "NHWC".into())?;
            let copy = |names: &[&'static str]| -> Attrs {
                names.iter().filter_map(|name| Some((*name, node.attr(name)?.clone()))).collect()
            };
            let mut attrs = copy(&["strides", "dilations", "padding", "explicit_paddings"]);
            attrs.push(("filter_shape", ints(weights.dims().iter().copied())));
            let (pack, packed) = ((pack, copy(&["strides", "dilations"])), (packed, attrs));
            Some(Product { input: input.clone(), weights: weights.clone(), rank: 4, channels, pack, packed })
        };
        let matrix = |rank, [rows, columns]: [usize; 2], transposes_input, transposes: bool| {
            let (depth, channels) = if transposes { (columns, rows) } else { (rows, columns) };
            let pack = ("_PackMatrix", vec![("transpose", transposes.into())]);
            let packed = ("_PackedMatMul", vec![("matrix_shape", ints([depth, channels]))]);
            let is_float = node.specs()[0].dtype == DType::F32;
            let is_worth_it = is_float && !is_set(transposes_input) && weights.len() >= MIN_MATRIX;
            is_worth_it.then(|| Product {
                input: input.clone(),
                weights: weights.clone(),
                rank,
                channels,
                pack,
                packed,
            })
        };
        // The packed product takes any rank, so it stands only where the plain one is known to take the input.
        match (standard.op(instruction), weights.dims(), program.shape(&input).rank()) {
            ("Conv2D", &[.., channels], _) => convolution("_PackFilter", "_PackedConv2D", channels),
            ("DepthwiseConv2dNative", &[.., inputs, multiplier], _) => {
                convolution("_PackDepthwiseFilter", "_PackedDepthwiseConv2D", inputs * multiplier)
            }
            ("MatMul", &[rows, columns], Some(2)) => matrix(2, [rows, columns], "transpose_a", is_set("transpose_b")),
            ("BatchMatMulV2" | "BatchMatMulV3", &[rows, columns], Some(rank @ 2..)) => {
                matrix(rank, [rows, columns], "adj_x", is_set("adj_y"))
            }
            _ => None,
        }
    }

    /// Takes over the work of the `Pad` that gives its input, if it is a convolution that can. Says whether it did.
    pub(super) fn absorb_padding(&mut self, pad: &Instruction) -> bool {
        let attrs = &mut self.packed.1;
        let [input, Source::Constant(paddings)] = &pad.inputs[..] else { return false };
        let narrow = || paddings.as_slice::<i32>().map(|sizes| sizes.iter().copied().map(i64::from).collect());
        let sizes: Vec<i64> = paddings.as_slice::<i64>().map(Vec::from).or_else(|_| narrow()).unwrap_or_default();
        let is_spatial = paddings.dims() == [4, 2] && matches!(sizes[..], [0, 0, .., 0, 0]);
        if !is_spatial || sizes.iter().any(|size| *size < 0) || !attrs.contains(&("padding", "VALID".into())) {
            return false;
        }
        attrs.retain(|attr| !["padding", "explicit_paddings"].contains(&attr.0));
        attrs.extend([("padding", "EXPLICIT".into()), ("explicit_paddings", sizes.into())]);
        self.input = input.clone();
        true
    }
}

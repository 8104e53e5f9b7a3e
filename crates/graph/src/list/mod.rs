//! TensorFlow's ops on tensor lists. They belong to the executor, because a list is a variant, which no kernel takes.

mod call;
mod kernels;
mod rows;
mod slots;
mod tensor_list;

use std::sync::{Arc, LazyLock};

use opdock_host::schema::ArgType;
use opdock_host::{AttrValue, DType, OpSchema, Result, Shape, Tensor, TensorSpec};
use smallvec::SmallVec;

use self::call::{Call, shape_in};
use self::kernels::{with_rows, without_rows};
use crate::Node;

pub(crate) struct ListOp {
    name: &'static str,
    inputs: &'static [&'static str],
    outputs: &'static [&'static str],
    attrs: &'static [&'static str],
    kernel: Kernel,
    shapes: ShapeFn,
}

type Kernel = fn(Call) -> Result<Vec<Tensor>>;
/// Gets the node, its inputs and what is known of its `element_shape`. Outputs past those that it gives are scalars.
type ShapeFn = fn(&Node, &[TensorSpec], Shape) -> Result<Vec<Shape>>;

const LIST: &str = "input_handle: variant";
const NEW: &str = "handle: variant";
const CHANGED: &str = "output_handle: variant";
const TENSOR: &str = "tensor: element_dtype";
const INDEX: &str = "index: int32";
const INDICES: &str = "indices: int32";
const LENGTHS: &str = "lengths: int64";
const COUNT: &str = "num_elements: int32";
const SHAPE: &str = "element_shape: shape_type";
const SHAPE32: &str = "element_shape: int32";
const DTYPE: &str = "element_dtype: type";
const SHAPE_TYPE: &str = "shape_type: {int32, int64}";

const fn op(
    name: &'static str,
    inputs: &'static [&'static str],
    outputs: &'static [&'static str],
    attrs: &'static [&'static str],
    kernel: Kernel,
) -> ListOp {
    ListOp { name, inputs, outputs, attrs, kernel, shapes: |_, _, _| Ok(Vec::new()) }
}

#[rustfmt::skip]
static OPS: [ListOp; 19] = [
    op("EmptyTensorList", &[SHAPE, "max_num_elements: int32"], &[NEW], &[DTYPE, SHAPE_TYPE], kernels::empty),
    op("TensorListReserve", &[SHAPE, COUNT], &[NEW], &[DTYPE, SHAPE_TYPE], kernels::reserve),
    op("TensorListFromTensor", &[TENSOR, SHAPE], &[CHANGED], &[DTYPE, SHAPE_TYPE], kernels::from_tensor),
    op("TensorListSplit", &[TENSOR, SHAPE, LENGTHS], &[CHANGED], &[DTYPE, SHAPE_TYPE], kernels::split),
    op("TensorListScatter", &[TENSOR, INDICES, SHAPE], &[CHANGED], &[DTYPE, SHAPE_TYPE], kernels::scatter),
    op("TensorListScatterV2", &[TENSOR, INDICES, SHAPE, COUNT], &[CHANGED], &[DTYPE, SHAPE_TYPE], kernels::scatter),
    op("TensorListScatterIntoExistingList", &[LIST, TENSOR, INDICES], &[CHANGED], &[DTYPE], kernels::scatter_into),
    op("TensorListSetItem", &[LIST, INDEX, "item: element_dtype"], &[CHANGED],
        &[DTYPE, "resize_if_index_out_of_bounds: bool = false"], kernels::set_item),
    op("TensorListPushBack", &[LIST, TENSOR], &[CHANGED], &[DTYPE], kernels::push_back),
    op("TensorListResize", &[LIST, "size: int32"], &[CHANGED], &[], kernels::resize),
    op("TensorListConcatLists", &["input_a: variant", "input_b: variant"], &["output: variant"], &[DTYPE],
        kernels::concat_lists),
    op("TensorListLength", &[LIST], &["length: int32"], &[], kernels::length),
    op("TensorListElementShape", &[LIST], &[SHAPE], &[SHAPE_TYPE], kernels::element_shape)
        .shapes(|_, _, _| Ok(vec![Shape::unknown()])),
    op("TensorListPopBack", &[LIST, SHAPE32], &[CHANGED, TENSOR], &[DTYPE], kernels::pop_back)
        .shapes(|_, _, item| Ok(vec![Shape::scalar(), item])),
    op("TensorListGetItem", &[LIST, INDEX, "element_shape: Tshape"], &["item: element_dtype"],
        &[DTYPE, "Tshape: {int32, int64} = int32"], kernels::get_item)
        .shapes(|_, _, item| Ok(vec![item])),
    op("TensorListStack", &[LIST, SHAPE32], &[TENSOR], &[DTYPE, "num_elements: int = -1"], kernels::stack)
        .shapes(stacked),
    op("TensorListGather", &[LIST, INDICES, SHAPE32], &["values: element_dtype"], &[DTYPE], kernels::gather)
        .shapes(gathered),
    op("TensorListConcat", &[LIST], &[TENSOR, LENGTHS], &[DTYPE, "element_shape: shape = { unknown_rank: true }"],
        kernels::concat)
        .shapes(concatenated),
    op("TensorListConcatV2", &[LIST, SHAPE, "leading_dims: int64"], &[TENSOR, LENGTHS], &[DTYPE, SHAPE_TYPE],
        kernels::concat)
        .shapes(concatenated),
];

static SCHEMAS: LazyLock<Vec<Arc<OpSchema>>> = LazyLock::new(|| OPS.iter().map(ListOp::parse).map(Arc::new).collect());

pub(crate) fn find(name: &str) -> Option<(&'static ListOp, &'static Arc<OpSchema>)> {
    OPS.iter().position(|op| op.name == name).map(|index| (&OPS[index], &SCHEMAS[index]))
}

pub(crate) fn schemas() -> impl Iterator<Item = &'static Arc<OpSchema>> {
    SCHEMAS.iter()
}

/// Whether an op gives its inputs as they are, and there is a list among them.
#[inline]
pub(crate) fn is_forwarded(op: &str, mut input_types: impl Iterator<Item = DType>) -> bool {
    matches!(op, "Identity" | "IdentityN" | "StopGradient") && input_types.any(|dtype| dtype == DType::VARIANT)
}

impl ListOp {
    const fn shapes(self, shapes: ShapeFn) -> ListOp {
        ListOp { shapes, ..self }
    }

    /// The parser is that of plugins' schemas, and refuses variants. So it gets resources in their place.
    fn parse(&self) -> OpSchema {
        let specs = [self.inputs, self.outputs].map(|specs| specs.iter().map(|it| it.replace("variant", "resource")));
        let specs = specs.map(Vec::from_iter);
        let [inputs, outputs] = specs.each_ref().map(|specs| specs.iter().map(String::as_str).collect::<Vec<_>>());
        let mut schema =
            OpSchema::parse(self.name, &inputs, &outputs, self.attrs).expect("the executor's schemas are valid");
        let args = schema.inputs.iter_mut().chain(&mut schema.outputs).chain(&mut schema.results);
        args.filter(|arg| arg.dtype == ArgType::Fixed(DType::RESOURCE))
            .for_each(|arg| arg.dtype = ArgType::Fixed(DType::VARIANT));
        schema
    }

    pub(crate) fn infer(&self, node: &Node, inputs: &[TensorSpec]) -> Result<Vec<TensorSpec>> {
        let given = node.input_ranges().find(|input| input.0 == "element_shape");
        let item = match (given.and_then(|input| inputs[input.1.start].value.as_ref()), node.attr("element_shape")) {
            (Some(value), _) => shape_in(value)?,
            (None, Some(AttrValue::Shape(shape))) => shape.clone(),
            _ => Shape::unknown(),
        };
        let mut shapes = (self.shapes)(node, inputs, item)?.into_iter();
        Ok(node
            .output_types()
            .map(|dtype| TensorSpec::new(dtype, shapes.next().unwrap_or_else(Shape::scalar)))
            .collect())
    }

    /// A list that nothing else holds is changed in place.
    pub(crate) fn run(&self, node: &Node, inputs: SmallVec<[Tensor; 4]>) -> Result<Vec<Tensor>> {
        (self.kernel)(Call { node, inputs })
    }
}

fn stacked(node: &Node, _: &[TensorSpec], item: Shape) -> Result<Vec<Shape>> {
    let count = if let Some(AttrValue::Int(count)) = node.attr("num_elements") { *count } else { -1 };
    Ok(vec![with_rows(count.try_into().ok(), &item)])
}

fn gathered(_: &Node, inputs: &[TensorSpec], item: Shape) -> Result<Vec<Shape>> {
    let count = if let Some([count]) = inputs[1].shape.dims() { *count } else { None };
    Ok(vec![with_rows(count, &item)])
}

fn concatenated(_: &Node, _: &[TensorSpec], item: Shape) -> Result<Vec<Shape>> {
    Ok(vec![with_rows(None, &without_rows(&item)?), Shape::new([None])])
}

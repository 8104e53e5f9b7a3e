//! Declaring an op: its schema, its shape function and its rules.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use crate::abi::{self, OpFlags};
use crate::boundary::{StringList, array, c_bytes, c_string, guard, invoke, read_table, slot};
use crate::spec::{ArgSpec, Tokens};
use crate::{Attrs, Code, Error, Result, Shape, TensorView};

type ShapeFn = Box<dyn Fn(&ShapeContext) -> Result<Vec<Shape>> + Send + Sync>;

/// The declaration of an op, from [`Plugin::op`](crate::Plugin::op). The host checks it when the plugin loads.
#[derive(Default)]
pub struct OpBuilder {
    name: String,
    doc: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    attrs: Vec<String>,
    flags: OpFlags,
    shape: Option<ShapeFn>,
    gradient: Rule,
    tangent: Rule,
    batch: Vec<String>,
}

/// The op that computes a derivative, and what its inputs and outputs are.
#[derive(Default)]
struct Rule {
    op: Option<String>,
    inputs: Vec<String>,
    outputs: Vec<String>,
}

impl Rule {
    fn new(op: &str, inputs: &[&str], outputs: &[&str]) -> Rule {
        let [inputs, outputs] = [inputs, outputs].map(|names| names.iter().map(|name| name.to_string()).collect());
        Rule { op: Some(op.into()), inputs, outputs }
    }
}

impl OpBuilder {
    pub(crate) fn new(name: &str) -> OpBuilder {
        OpBuilder { name: name.into(), ..OpBuilder::default() }
    }

    /// Says what the op does. Listings show the first line.
    pub fn doc(&mut self, doc: &str) -> &mut Self {
        self.doc = doc.into();
        self
    }

    /// Adds an input, such as `x: float`, `x: T` or `items: N * T`.
    ///
    /// The words `optional`, `mut`, `strided` and `scalar` may come before the type, in that order.
    pub fn input(&mut self, spec: &str) -> &mut Self {
        self.inputs.push(spec.into());
        self
    }

    /// Adds an output, written like an input without those words.
    pub fn output(&mut self, spec: &str) -> &mut Self {
        self.outputs.push(spec.into());
        self
    }

    /// Adds an attribute, such as `T: {float, double}`, `N: int >= 1` or `epsilon: float = 1e-6`.
    pub fn attr(&mut self, spec: &str) -> &mut Self {
        self.attrs.push(spec.into());
        self
    }

    /// Sets the function that gives the shape of each output tensor. [`Shape::like`] is the usual one.
    ///
    /// Inputs that it refuses do not reach a kernel. It gives no shape for a `mut` input, which keeps its own.
    pub fn shape(
        &mut self,
        function: impl Fn(&ShapeContext) -> Result<Vec<Shape>> + Send + Sync + 'static,
    ) -> &mut Self {
        self.shape = Some(Box::new(function));
        self
    }

    /// Says that the shape of an output depends on the values in the inputs.
    pub fn data_dependent_shape(&mut self) -> &mut Self {
        self.flag(OpFlags::DATA_DEPENDENT_SHAPE)
    }

    /// Says that the op has effects or changing results, so that it is never folded, merged or dropped.
    pub fn stateful(&mut self) -> &mut Self {
        self.flag(OpFlags::STATEFUL)
    }

    /// Says that no gradient flows through the op.
    pub fn not_differentiable(&mut self) -> &mut Self {
        self.flag(OpFlags::NOT_DIFFERENTIABLE)
    }

    /// Names the op that computes the gradient. It receives this op's attributes of the same names.
    ///
    /// Each of its `inputs` is an input or output of this op, or `grad(NAME)` for the gradient of an output. Each of
    /// its `outputs` names the input that it differentiates. The name of a `mut` input is its value before the call,
    /// `changed(NAME)` is its value afterwards, and `grad(NAME)` is the gradient of that.
    pub fn gradient(&mut self, op: &str, inputs: &[&str], outputs: &[&str]) -> &mut Self {
        self.gradient = Rule::new(op, inputs, outputs);
        self
    }

    /// Names the op that computes the Jacobian-vector product, for forward mode.
    ///
    /// Its `inputs` are written as in [`gradient`](Self::gradient), with `tangent(NAME)` for the tangent of an input. Each
    /// of its `outputs` names the output or `mut` input whose tangent it is.
    pub fn tangent(&mut self, op: &str, inputs: &[&str], outputs: &[&str]) -> &mut Self {
        self.tangent = Rule::new(op, inputs, outputs);
        self
    }

    /// Gives the batch rule: for some inputs, how many trailing axes are one item.
    ///
    /// The axes before those are the same in each of these inputs, come first in every output, and are independent. So
    /// `vmap` is one call, and a tensor that is sharded along them stays sharded.
    pub fn batch(&mut self, item_ranks: &[(&str, usize)]) -> &mut Self {
        self.batch = item_ranks.iter().map(|(input, rank)| format!("{input}: {rank}")).collect();
        self
    }

    /// What a host of ABI 1.0 would not understand, if there is such a thing.
    pub(crate) fn use_of_abi_1_1(&self) -> Option<String> {
        let has_words = |spec: &&String| Tokens::parse_all(spec, ArgSpec::parse).is_ok_and(|arg| arg.flags.0 != 0);
        let names_float8 = |spec: &&String| {
            spec.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .skip(1)
                .any(|word| word.parse().is_ok_and(crate::DType::is_float8))
        };
        let specs = || self.inputs.iter().chain(&self.outputs).chain(&self.attrs);
        let what = match self.inputs.iter().find(has_words).or_else(|| specs().find(names_float8)) {
            Some(spec) => format!("'{spec}'"),
            None if self.tangent.op.is_some() => "the tangent rule".into(),
            None if !self.batch.is_empty() => "the batch rule".into(),
            None => return None,
        };
        Some(format!("{what} of op {}", self.name))
    }

    fn flag(&mut self, flag: OpFlags) -> &mut Self {
        self.flags.0 |= flag.0;
        self
    }

    /// Lends the definition to `add`. Its `data` points into `self`.
    pub(crate) fn with_def(&self, add: impl FnOnce(&abi::OpDef) -> Result<()>) -> Result<()> {
        let (name, doc) = (c_string(&self.name)?, c_string(&self.doc)?);
        let gradient_op = self.gradient.op.as_ref().map(c_string).transpose()?;
        let tangent_op = self.tangent.op.as_ref().map(c_string).transpose()?;
        add(&abi::OpDef {
            struct_size: size_of::<abi::OpDef>(),
            name: name.as_ptr(),
            doc: doc.as_ptr(),
            inputs: StringList::new(&self.inputs)?.as_abi(),
            outputs: StringList::new(&self.outputs)?.as_abi(),
            attrs: StringList::new(&self.attrs)?.as_abi(),
            flags: self.flags,
            reserved: 0,
            data: self.shape.as_ref().map_or(ptr::null_mut(), |function| ptr::from_ref(function).cast_mut().cast()),
            shape: self.shape.is_some().then_some(infer_shapes),
            gradient_op: gradient_op.as_ref().map_or(ptr::null(), |name| name.as_ptr()),
            gradient_inputs: StringList::new(&self.gradient.inputs)?.as_abi(),
            gradient_outputs: StringList::new(&self.gradient.outputs)?.as_abi(),
            tangent_op: tangent_op.as_ref().map_or(ptr::null(), |name| name.as_ptr()),
            tangent_inputs: StringList::new(&self.tangent.inputs)?.as_abi(),
            tangent_outputs: StringList::new(&self.tangent.outputs)?.as_abi(),
            batch: StringList::new(&self.batch)?.as_abi(),
        })
    }
}

unsafe extern "C" fn infer_shapes(data: *mut c_void, call: *mut abi::ShapeCall) -> Code {
    // SAFETY: `data` is the `ShapeFn` that the instance keeps alive, and the host lends `call` until we return.
    unsafe {
        let context = ShapeContext(read_table(call), Cell::new(false));
        guard(context.0.error, || {
            let shapes = (*data.cast::<ShapeFn>())(&context)?;
            if shapes.len() != context.output_count() {
                let (given, wanted) = (shapes.len(), context.output_count());
                return Err(Error::internal(format!("the shape function gave {given} shapes for {wanted} outputs")));
            }
            if context.0.struct_size > std::mem::offset_of!(abi::ShapeCall, ignored_values) {
                (*call).ignored_values = usize::from(!context.1.get());
            }
            let set_output = slot(context.0.set_output, "set_output")?;
            shapes.iter().enumerate().try_for_each(|(index, shape)| {
                let (shape, _dims) = shape.to_abi();
                invoke(|error| set_output(call, index, shape, error))
            })
        })
    }
}

/// What a shape function can see.
pub struct ShapeContext(
    abi::ShapeCall,
    /// Whether the function has asked for a value.
    Cell<bool>,
);

impl ShapeContext {
    /// The op's attributes.
    pub fn attrs(&self) -> Attrs<'_> {
        // SAFETY: a context exists only while the host lends the call.
        unsafe { Attrs::from_raw(self.0.attrs) }
    }

    /// The shape of an input.
    pub fn input(&self, name: &str) -> Result<Shape> {
        self.inputs(name)?.into_iter().next().ok_or_else(|| Error::internal(format!("the op has no input '{name}'")))
    }

    /// The shape of an `optional` input, if it is present.
    pub fn optional_input(&self, name: &str) -> Result<Option<Shape>> {
        Ok(self.inputs(name)?.pop())
    }

    /// The shapes of the tensors in a list input.
    pub fn inputs(&self, name: &str) -> Result<Vec<Shape>> {
        // SAFETY: the host's shapes are valid.
        self.named(name).map(|input| unsafe { Shape::from_abi(input.shape) }).collect()
    }

    /// The contents of an input, if it is a small constant.
    pub fn value(&self, name: &str) -> Option<&TensorView> {
        self.1.set(true);
        let value = self.named(name).next()?.value;
        // SAFETY: the host lends the value with the call.
        (!value.is_null()).then(|| unsafe { TensorView::from_raw(value) })
    }

    /// How many shapes the function has to give: one per output tensor.
    pub fn output_count(&self) -> usize {
        self.0.output_count
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &abi::ShapeInput> {
        // SAFETY: the host lends the inputs and their names with the call.
        unsafe { array(self.0.inputs, self.0.input_count).iter().filter(move |i| c_bytes(i.name) == name.as_bytes()) }
    }
}

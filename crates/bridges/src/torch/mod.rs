//! Ops as operators of PyTorch, through its stable C interface.
//!
//! One kernel serves an operator on every device. Autograd, tracing and the transforms have no C interface, so they are in
//! the Python package.

#![allow(unsafe_code)]

mod api;
mod call;
mod device;
mod kernels;
mod schema;
mod sizes;
mod stack;
mod tensor;

use std::sync::Arc;

use opdock_host::schema::AttrSchema;
use opdock_host::{Host, OpSchema, Result};
use opdock_plugin_api::boundary::c_string;

use self::api::{Api, fetch, torch};
pub use self::kernels::take_error;
use crate::{Framework, library};

/// The namespace of the ops of a plugin that has none.
const NAMESPACE: &str = "opdock";

/// How an overload takes `scalar` inputs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scalars {
    Numbers,
    Tensors,
}

/// One overload of the operator for an op.
#[derive(Clone)]
pub struct Operator {
    api: &'static Api,
    host: Host,
    op: Arc<OpSchema>,
    scalars: Scalars,
    /// The index of the attr for each parameter after the inputs.
    attrs: Vec<usize>,
    /// Whether the number of tensors varies from call to call.
    has_lengths: bool,
}

impl Operator {
    /// The overloads of an op, in the order in which PyTorch has to try them: `Tensor` if the op has `scalar` inputs, and
    /// then the default one, which takes them as numbers.
    pub fn overloads(host: &Host, op: &Arc<OpSchema>) -> Result<Vec<Operator>> {
        Framework::PyTorch.check(op)?;
        let api = Api::get()?;
        let overload = |scalars| Operator {
            api,
            host: host.clone(),
            op: op.clone(),
            scalars,
            attrs: schema::attr_parameters(op),
            has_lengths: op.inputs.iter().any(|arg| arg.is_list() || arg.is_optional),
        };
        let for_tensors = op.inputs.iter().any(|arg| arg.is_scalar).then_some(Scalars::Tensors);
        Ok(for_tensors.into_iter().chain([Scalars::Numbers]).map(overload).collect())
    }

    /// The part of `torch.ops` that has it.
    pub fn namespace(&self) -> &str {
        self.op.namespace().unwrap_or(NAMESPACE)
    }

    /// What follows the operator's name in that of the overload.
    pub fn suffix(&self) -> &'static str {
        if self.scalars == Scalars::Tensors { ".Tensor" } else { "" }
    }

    /// The schema after the name.
    pub fn signature(&self) -> String {
        schema::signature(&self.op, self.scalars)
    }

    /// The attrs that follow the inputs among its parameters.
    pub fn attrs(&self) -> impl Iterator<Item = &AttrSchema> {
        self.attrs.iter().map(|&index| &self.op.attrs[index])
    }

    /// Registers the kernel of this overload of the operator `name`.
    ///
    /// # Safety
    /// It has been defined with [`signature`](Self::signature).
    pub unsafe fn implement(&self, name: &str) -> Result<()> {
        let (file, kernel) = (library::pin()?.as_ptr(), kernels::assign(self.clone())?);
        let (namespace, name) = (c_string(self.namespace())?, c_string(format!("{name}{}", self.suffix()))?);
        // This key stands for every device and layout, so the kernel can say what is wrong with an input.
        let key = c"CompositeExplicitAutograd".as_ptr();
        // SAFETY: PyTorch keeps only the name of the file, which lives for good. So does the library, and so the kernel.
        unsafe {
            let library = fetch!(self.api, aoti_torch_library_init_impl(namespace.as_ptr(), key, file, 0))?;
            torch!(self.api, torch_library_impl(library, name.as_ptr(), kernel, api::VERSION))
        }
    }
}

/// Defines the operator for an op, and registers its kernel.
pub fn register(host: &Host, op: &Arc<OpSchema>) -> Result<()> {
    for overload in Operator::overloads(host, op)? {
        let (api, name, file) = (overload.api, op.bare_name(), library::pin()?.as_ptr());
        let namespace = c_string(overload.namespace())?;
        let schema = c_string(format!("{name}{}{}", overload.suffix(), overload.signature()))?;
        let taken = |_| Framework::PyTorch.refuse(op, format_args!("{}::{name} is taken", overload.namespace()));
        // SAFETY: the strings are valid, and the kernel is registered only for the definition that is made here.
        unsafe {
            let library = fetch!(api, aoti_torch_library_init_fragment(namespace.as_ptr(), file, 0))?;
            torch!(api, aoti_torch_library_def(library, schema.as_ptr())).map_err(taken)?;
            overload.implement(name)?;
        }
    }
    Ok(())
}

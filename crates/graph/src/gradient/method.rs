//! Finds how a recorded op is differentiated.

use std::sync::Arc;

use opdock_host::schema::Gradient;
use opdock_host::{Error, Host, OpSchema, Result};

use super::pass::Record;
use super::rules::{self, Rule};
use super::{Backward, GradientFn, call, declared};
use crate::graph::control_op;
use crate::{Function, Library, Value};

/// In order of precedence.
pub(super) enum Method {
    Custom(GradientFn),
    /// The function that the library notes as the gradient of another.
    Noted(Function),
    Call(Function),
    Declared(Arc<OpSchema>),
    Standard(&'static Rule),
    /// No gradient flows through the op.
    Blocked,
    /// An error, but only once a gradient reaches the op.
    Missing,
}

impl Method {
    pub(super) fn of(library: &Library, record: &Record) -> Result<Method> {
        if let Some(rule) = record.custom.clone() {
            return Ok(Method::Custom(rule));
        }
        Method::find(library, &record.op, record.function.as_ref(), record.schema.as_ref())
    }

    fn find(
        library: &Library,
        op: &str,
        function: Option<&Function>,
        schema: Option<&Arc<OpSchema>>,
    ) -> Result<Method> {
        Ok(match (library.gradient_fn(op), function, schema) {
            (Some(rule), ..) => Method::Custom(rule),
            (None, Some(function), _) => match library.gradient(op) {
                Some(gradient) => Method::Noted(library.get(&gradient)?),
                None => Method::Call(function.clone()),
            },
            (None, None, Some(schema)) => match &schema.gradient {
                Gradient::NotDifferentiable => Method::Blocked,
                Gradient::Op { .. } => Method::Declared(schema.clone()),
                _ => rules::find(op)
                    .filter(|_| is_standard(library.host(), schema))
                    .map_or(Method::Missing, Method::Standard),
            },
            (None, None, None) => Method::Missing,
        })
    }

    pub(super) fn apply(&self, step: &Backward) -> Result<Vec<Option<Value>>> {
        match self {
            Method::Custom(rule) => rule(step),
            Method::Noted(gradient) => call::apply_noted(step, gradient),
            Method::Call(function) => call::apply(step, function),
            Method::Declared(schema) => declared::apply(step, schema),
            Method::Standard(rule) => rule.apply(step),
            Method::Blocked => Ok(vec![None; step.inputs.len()]),
            Method::Missing if control_op(step.op).is_some() && !step.context.host().has_op(step.op) => {
                Err(Error::unimplemented("no gradient can be taken through a loop, a conditional or a tensor list"))
            }
            Method::Missing => Err(Error::not_found(format!(
                "op {} has no gradient; its plugin can declare one, or Library::set_gradient_fn can give it one",
                step.op
            ))),
        }
    }
}

/// Another plugin's op may mean something else than the standard op whose name it has taken. The standard ops are
/// linked under any name, and `Const` tells which.
fn is_standard(host: &Host, schema: &OpSchema) -> bool {
    host.plugins().iter().any(|plugin| {
        plugin.name == schema.plugin && plugin.path.is_none() && plugin.ops.iter().any(|op| op == "Const")
    })
}

impl Library {
    /// Whether a gradient can be taken through an op: it has a rule of any kind, or says that no gradient flows through
    /// it.
    pub fn knows_gradient(&self, op: &str) -> Result<bool> {
        let schema = self.host().op(op)?;
        Ok(!matches!(Method::find(self, &schema.name, None, Some(&schema))?, Method::Missing))
    }
}

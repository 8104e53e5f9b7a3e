//! What a node does: run a kernel, or one of the few things that belong to the executor.

use std::sync::{Arc, LazyLock};

use opdock_host::{AttrValue, Code, Error, Host, OpSchema, Result};

use crate::{Function, collective};

pub(crate) const PLACEHOLDER: &str = "Placeholder";
const WITH_DEFAULT: &str = "PlaceholderWithDefault";

pub(crate) static EXECUTOR_OPS: LazyLock<[Arc<OpSchema>; 5]> = LazyLock::new(|| {
    let call = [
        "Tin: list(type) >= 0",
        "Tout: list(type) >= 0",
        "f: func",
        "config: string = ''",
        "config_proto: string = ''",
        "executor_type: string = ''",
    ];
    let placeholder = ["dtype: type", "shape: shape = { unknown_rank: true }"];
    [
        OpSchema::parse(PLACEHOLDER, &[], &["output: dtype"], &placeholder),
        OpSchema::parse(WITH_DEFAULT, &["input: dtype"], &["output: dtype"], &["dtype: type", "shape: shape"]),
        OpSchema::parse("PartitionedCall", &["args: Tin"], &["output: Tout"], &call),
        OpSchema::parse("StatefulPartitionedCall", &["args: Tin"], &["output: Tout"], &call),
        Ok(collective::schema()),
    ]
    .map(|schema| Arc::new(schema.expect("the executor's schemas are valid")))
});

#[derive(Clone)]
pub(crate) enum Operator {
    Kernel(Arc<OpSchema>),
    Placeholder(Arc<OpSchema>),
    /// Gives its input unless it is fed.
    WithDefault(Arc<OpSchema>),
    Collective(Arc<OpSchema>),
    /// With the schema of `PartitionedCall` or its like, unless the function is called by its own name.
    Call(Function, Option<Arc<OpSchema>>),
}

impl Operator {
    /// `function` finds a function by name, or says that there is none.
    pub(crate) fn find(
        host: &Host,
        op: &str,
        attrs: &[(String, AttrValue)],
        mut function: impl FnMut(&str) -> Result<Option<Function>>,
    ) -> Result<Operator> {
        let Some(schema) = executor_op(op).cloned() else {
            return match function(op)? {
                Some(function) => Ok(Operator::Call(function, None)),
                None => host.op(op).map(Operator::Kernel),
            };
        };
        let name = match (op, attrs.iter().find(|(name, _)| name == "f")) {
            (PLACEHOLDER, _) => return Ok(Operator::Placeholder(schema)),
            (WITH_DEFAULT, _) => return Ok(Operator::WithDefault(schema)),
            (collective::REDUCE, _) => return Ok(Operator::Collective(schema)),
            (_, Some((_, AttrValue::Function(name)))) => name.into(),
            (_, Some((_, AttrValue::String(name)))) => String::from_utf8_lossy(name),
            _ => return Err(Error::invalid_argument(format!("op {op} needs the attr 'f: func'"))),
        };
        let missing = || Error::new(Code::NOT_FOUND, format!("there is no function '{name}'"));
        Ok(Operator::Call(function(&name)?.ok_or_else(missing)?, Some(schema)))
    }

    pub(crate) fn schema(&self) -> Option<&Arc<OpSchema>> {
        match self {
            Operator::Kernel(schema)
            | Operator::Placeholder(schema)
            | Operator::WithDefault(schema)
            | Operator::Collective(schema) => Some(schema),
            Operator::Call(_, schema) => schema.as_ref(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Operator::Call(function, None) => function.name(),
            _ => self.schema().map_or("", |schema| &schema.name),
        }
    }
}

/// The schema of an op that belongs to the executor.
pub(crate) fn executor_op(name: &str) -> Option<&'static Arc<OpSchema>> {
    EXECUTOR_OPS.iter().find(|schema| schema.name == name)
}

/// Whether the host or the executor has an op of this name.
pub(crate) fn is_op(host: &Host, name: &str) -> bool {
    executor_op(name).is_some() || host.has_op(name)
}

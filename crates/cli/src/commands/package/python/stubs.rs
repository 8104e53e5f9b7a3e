//! The typed stub of each op, for NumPy and for each framework.
//!
//! A function's name has no capital letter. All that a stub imports has one, so that no op can hide it.

use opdock_bridges::Framework;
use opdock_bridges::python::{docstring, keywords, numpy_parameter_names, parameter_names, takes_out, type_name};
use opdock_host::schema::{ArgSchema, ArgType, AttrKind, AttrSchema};
use opdock_host::{DType, OpSchema};

use super::literal;

/// The types of one library of arrays.
pub(super) struct Dialect {
    /// `None` for NumPy.
    pub(super) framework: Option<Framework>,
    imports: &'static str,
    /// What an op gives.
    tensor: &'static str,
    /// What it takes.
    input: &'static str,
    dtype: &'static str,
}

const IMPORTS: &str = "\
import builtins as _Builtins
from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal

from numpy.typing import ArrayLike, DTypeLike
";

pub(super) const NUMPY: Dialect = Dialect {
    framework: None,
    imports: "import numpy as _NumPy\nfrom numpy.typing import NDArray\n",
    tensor: "NDArray[Any]",
    input: "ArrayLike",
    dtype: "DTypeLike",
};

/// Each framework that has functions, by the name of its module.
pub(super) const FRAMEWORKS: [(&str, Dialect); 3] = [
    (
        "jax",
        Dialect {
            framework: Some(Framework::Jax),
            imports: "from jax import Array\n",
            tensor: "Array",
            input: "Array | ArrayLike",
            dtype: "DTypeLike",
        },
    ),
    (
        "tensorflow",
        Dialect {
            framework: Some(Framework::TensorFlow),
            imports: "from tensorflow import DType, Tensor, Variable\n",
            tensor: "Tensor",
            input: "Tensor | Variable | ArrayLike",
            dtype: "DType | DTypeLike",
        },
    ),
    (
        "torch",
        Dialect {
            framework: Some(Framework::PyTorch),
            imports: "from torch import Tensor\nfrom torch import dtype as DType\n",
            tensor: "Tensor",
            input: "Tensor",
            dtype: "DType | DTypeLike",
        },
    ),
];

/// A module of stubs.
pub(super) struct Stubs<'a> {
    pub(super) dialect: &'a Dialect,
    /// Each op with the name of its function.
    pub(super) functions: &'a [(String, &'a OpSchema)],
}

impl Stubs<'_> {
    pub(super) fn imports(&self) -> String {
        [IMPORTS, self.dialect.imports].concat()
    }

    pub(super) fn definitions(&self) -> String {
        self.functions.iter().map(|(name, op)| self.definition(name, op)).collect()
    }

    /// The name of a built-in type, which an op such as `Float` may have taken.
    pub(super) fn builtin(&self, name: &str) -> String {
        if self.functions.iter().any(|own| own.0 == name) { format!("_Builtins.{name}") } else { name.into() }
    }

    fn is_numpy(&self) -> bool {
        self.dialect.framework.is_none()
    }

    fn definition(&self, name: &str, op: &OpSchema) -> String {
        let required = op.inputs.iter().rposition(|input| !input.is_optional).map_or(0, |last| last + 1);
        let input = |(index, arg)| self.input(arg) + if index < required { "" } else { " = None" };
        let mut types: Vec<_> = op.inputs.iter().enumerate().map(input).collect();
        types.extend(keywords(op).map(|attr| self.attr(attr)));
        if self.is_numpy() && takes_out(op) {
            let array = |arg: &ArgSchema| self.each(arg, "Sequence", self.dialect.tensor.into());
            types.push(format!("{} | None = None", self.grouped(op.outputs.iter().map(array).collect())));
        }
        let names = if self.is_numpy() { numpy_parameter_names(op) } else { parameter_names(op) };
        let mut parameters: Vec<_> = names.iter().zip(types).map(|(name, own)| format!("{name}: {own}")).collect();
        if parameters.len() > op.inputs.len() {
            parameters.insert(op.inputs.len(), "*".into());
        }

        let results = self.grouped(op.results.iter().map(|arg| self.result(arg)).collect());
        let refusal = self.dialect.framework.and_then(|framework| framework.check(op).err());
        let doc = docstring(op) + &refusal.map(|error| format!("\n\nThe {error}.")).unwrap_or_default();
        format!("\ndef {name}({}) -> {results}:\n{}", parameters.join(", "), literal::docstring(&doc, "    "))
    }

    /// A function gives nothing, one value, or a tuple.
    fn grouped(&self, mut types: Vec<String>) -> String {
        match types.len() {
            0 => "None".into(),
            1 => types.remove(0),
            _ => format!("{}[{}]", self.builtin("tuple"), types.join(", ")),
        }
    }

    /// The type of an argument whose tensors have the type `item`.
    fn each(&self, arg: &ArgSchema, list: &str, item: String) -> String {
        match (arg.is_optional, arg.is_list()) {
            (true, _) => format!("{item} | None"),
            (_, true) => format!("{list}[{item}]"),
            _ => item,
        }
    }

    fn input(&self, arg: &ArgSchema) -> String {
        let Dialect { tensor, input, .. } = *self.dialect;
        let item = match arg.dtype {
            ArgType::Fixed(DType::RESOURCE) => "Any".into(),
            ArgType::Fixed(DType::STRING) if self.is_numpy() => format!("{input} | PathLike[Any]"),
            ArgType::Fixed(dtype) if arg.is_scalar && !input.contains("ArrayLike") => {
                let number = [(DType::BOOL, "bool"), (DType::I64, "int")].into_iter().find(|own| own.0 == dtype);
                format!("{} | {input}", self.builtin(number.map_or("float", |own| own.1)))
            }
            _ if arg.is_mut && self.is_numpy() => tensor.into(),
            _ => input.into(),
        };
        self.each(arg, "Sequence", item)
    }

    fn result(&self, arg: &ArgSchema) -> String {
        let item = match arg.dtype {
            ArgType::Fixed(DType::RESOURCE) => "Any".into(),
            ArgType::Fixed(dtype) if self.is_numpy() => match type_name(dtype).as_str() {
                "bool" => "NDArray[_NumPy.bool_]".into(),
                "string" => "NDArray[_NumPy.object_]".into(),
                // They are ml_dtypes', and not NumPy's.
                name if name.starts_with("bfloat") || name.starts_with("float8") => self.dialect.tensor.into(),
                name => format!("NDArray[_NumPy.{name}]"),
            },
            _ => self.dialect.tensor.into(),
        };
        self.each(arg, &self.builtin("list"), item)
    }

    /// Its type, and its default.
    fn attr(&self, attr: &AttrSchema) -> String {
        let choices = attr.allowed.iter().map(literal::value).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
        let item = match (attr.kind, choices) {
            (AttrKind::INT | AttrKind::FLOAT | AttrKind::BOOL, _) => self.builtin(&attr.kind.to_string()),
            (AttrKind::STRING, Some(choices)) => format!("Literal[{}]", choices.join(", ")),
            (AttrKind::STRING | AttrKind::FUNCTION, _) => {
                format!("{} | {}", self.builtin("str"), self.builtin("bytes"))
            }
            (AttrKind::TYPE, _) => self.dialect.dtype.into(),
            (AttrKind::SHAPE, _) => format!("Sequence[{} | None] | None", self.builtin("int")),
            _ => "ArrayLike".into(),
        };
        let own = if attr.is_list { format!("Sequence[{item}]") } else { item };
        match &attr.default {
            Some(default) => format!("{own} = {}", literal::value(default).unwrap_or("...".into())),
            None => own,
        }
    }
}

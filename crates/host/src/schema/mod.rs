//! Op schemas: what an op takes and gives, parsed from TensorFlow's spec language.
//!
//! | Spec | Meaning |
//! |---|---|
//! | `x: float`, `x: T` | one tensor of a fixed type, or of the type in attr `T` |
//! | `items: N * T` | `N` tensors of one type |
//! | `items: Types` | one tensor for each type in a `list(type)` attr |
//! | `key: optional mut strided T`, `seed: scalar int64` | an input with words before its type |
//! | `n: int >= 1 = 2` | an attr with a minimum and a default |
//! | `T: {float, double}`, `mode: {'a', 'b'}` | a type or a string from a set |
//! | `axes: list(int) = []` | a list; its minimum is a length |

mod literal;
mod parse;
mod resolve;
mod rules;
mod value;

use std::fmt;

pub use opdock_plugin_api::abi::AttrKind;
use opdock_plugin_api::ensure;
pub use opdock_plugin_api::spec::{ArgSchema, ArgType};

pub(crate) use self::parse::{Declaration, RuleDeclaration, check_namespace, check_op_name};
pub use self::resolve::{Signature, length_value};
pub use self::rules::{Gradient, GradientInput, Rule, RuleKind, Source, Wiring};
pub use self::value::AttrValue;
use crate::suggest::{counted, did_you_mean, list};
use crate::{DType, Error, Result};

/// The declaration of an op. It prints as `Affine(x: T) -> (y: T)`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OpSchema {
    /// The op's name, after its namespace and a dot if it has one: `llm.RmsNorm`.
    pub name: String,
    /// What it does. May be empty.
    pub doc: String,
    /// Its inputs.
    pub inputs: Vec<ArgSchema>,
    /// Its outputs.
    pub outputs: Vec<ArgSchema>,
    /// What a call gives: its `mut` inputs, and then its outputs.
    pub results: Vec<ArgSchema>,
    /// Its attributes. Those that say whether an optional input is present come last.
    pub attrs: Vec<AttrSchema>,
    /// Whether it has effects or changing results.
    pub is_stateful: bool,
    /// Whether its plugin gives it a shape function.
    pub has_shape_function: bool,
    /// Whether the shape of an output depends on the values in the inputs.
    pub has_data_dependent_shape: bool,
    /// How it is differentiated.
    pub gradient: Gradient,
    /// The op that computes its Jacobian-vector product, if it names one.
    pub tangent: Option<Rule>,
    /// The name of the plugin that declares it.
    pub plugin: String,
}

/// An attribute. It prints as its spec.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AttrSchema {
    /// Its name.
    pub name: String,
    /// The kind of its value, or of its items.
    pub kind: AttrKind,
    /// Whether it is a list.
    pub is_list: bool,
    /// The types or strings that it may have. If empty, any.
    pub allowed: Vec<AttrValue>,
    /// The least value of an int, or the least length of a list.
    pub minimum: Option<i64>,
    /// Its value unless one is given.
    pub default: Option<AttrValue>,
}

impl OpSchema {
    /// Parses the schema of an op that no plugin declares.
    pub fn parse(name: &str, inputs: &[&str], outputs: &[&str], attrs: &[&str]) -> Result<OpSchema> {
        let [inputs, outputs, attrs] = [inputs, outputs, attrs].map(|specs| specs.iter().map(|&s| s.into()).collect());
        Declaration { name: name.into(), inputs, outputs, attrs, ..Declaration::default() }.parse("")
    }

    /// The value of each attribute in a call with inputs of these types: given, inferred or the default.
    pub fn resolve_attrs(&self, input_types: &[DType], given: &[(&str, AttrValue)]) -> Result<Vec<AttrValue>> {
        self.resolve(input_types, given).map(|signature| signature.attrs)
    }

    /// [`resolve_attrs`](Self::resolve_attrs), and the type of each result, with lists flattened.
    pub fn resolve_call(
        &self,
        input_types: &[DType],
        given: &[(&str, AttrValue)],
    ) -> Result<(Vec<AttrValue>, Vec<DType>)> {
        self.resolve(input_types, given).map(|signature| (signature.attrs, signature.results.concat()))
    }

    /// The `llm` of `llm.RmsNorm`.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.name.split_once('.')?.0)
    }

    /// The `RmsNorm` of `llm.RmsNorm`.
    pub fn bare_name(&self) -> &str {
        self.name.split_once('.').map_or(&self.name, |parts| parts.1)
    }

    /// The name in TensorFlow and in a `GraphDef`: `MyOps>RmsNorm` for `my_ops.RmsNorm`.
    pub fn tensorflow_name(&self) -> String {
        let Some(namespace) = self.namespace() else { return self.name.clone() };
        let words = namespace.split('_').filter_map(|word| word.split_at_checked(1));
        let camel_case: String = words.map(|(first, rest)| first.to_ascii_uppercase() + rest).collect();
        format!("{camel_case}>{}", self.bare_name())
    }

    /// Whether a kernel may change one of its inputs.
    #[inline]
    pub fn has_mut_inputs(&self) -> bool {
        self.results.len() > self.outputs.len()
    }

    /// Whether it says which axes are independent, in the [`item_rank`](ArgSchema::item_rank) of some inputs.
    pub fn has_batch_rule(&self) -> bool {
        self.inputs.iter().any(|input| input.item_rank.is_some())
    }

    /// The attributes that its author wrote.
    pub fn declared_attrs(&self) -> &[AttrSchema] {
        &self.attrs[..self.attrs.len() - self.inputs.iter().filter(|input| input.is_optional).count()]
    }

    /// Whether an attribute follows from the inputs, as their type or their number.
    pub fn is_inferred(&self, attr: &str) -> bool {
        self.inputs.iter().any(|input| input.length_attr() == Some(attr) || type_attr(input) == Some(attr))
    }

    /// The attribute of this name.
    pub fn attr(&self, name: &str) -> Option<&AttrSchema> {
        self.attrs.iter().find(|attr| attr.name == name)
    }

    /// Reads a value for an attribute from text such as `1e-5`, `float`, `[1, 2]` or `[?, 3]`. A string needs no quotes.
    pub fn parse_attr(&self, name: &str, text: &str) -> Result<AttrValue> {
        let attr = &self.attrs[self.find_attr(name)?];
        let value = literal::parse(attr, text).and_then(|value| attr.check(value));
        value.map_err(|error| error.context(format_args!("attr '{name}' of op {}", self.name)))
    }

    pub(crate) fn attr_index(&self, name: &str) -> Option<usize> {
        self.attrs.iter().position(|attr| attr.name == name)
    }

    fn find_attr(&self, name: &str) -> Result<usize> {
        self.attr_index(name).ok_or_else(|| {
            if self.inputs.iter().any(|input| input.name == name) {
                return Error::invalid_argument(format!("'{name}' is an input of op {}, not an attr", self.name));
            }
            let names = || self.declared_attrs().iter().map(|attr| attr.name.as_str());
            let mut hint = did_you_mean(name, names());
            if hint.is_empty() && !self.inputs.is_empty() {
                hint = format!("; its inputs are ({})", list(&self.inputs));
            }
            Error::invalid_argument(format!("op {} has no attr '{name}' (it has: {}){hint}", self.name, list(names())))
        })
    }
}

fn type_attr(arg: &ArgSchema) -> Option<&str> {
    if let ArgType::Attr(attr) = &arg.dtype { Some(attr) } else { None }
}

impl AttrSchema {
    /// The type as a schema writes it, without constraints: `float`, `list(int)`.
    pub fn type_name(&self) -> String {
        if self.is_list { format!("list({})", self.kind) } else { self.kind.to_string() }
    }

    /// Checks a value against the attribute. Ints stand for floats, and strings for the names of functions.
    fn check(&self, value: AttrValue) -> Result<AttrValue> {
        let wrong_type =
            || Error::invalid_argument(format!("expected {}, but got {} {value}", self.type_name(), value.type_name()));
        if matches!(value, AttrValue::List(_)) != self.is_list {
            return Err(wrong_type());
        }
        let mut items = Vec::new();
        for item in value.items() {
            let item = item.convert(self.kind).ok_or_else(wrong_type)?;
            ensure!(
                self.allowed.is_empty() || self.allowed.contains(&item),
                "{item} is not one of {{{}}}",
                list(&self.allowed)
            );
            item.check_range()?;
            items.push(item);
        }
        let minimum = self.minimum.unwrap_or(i64::MIN);
        if self.is_list {
            ensure!(
                items.len() as i64 >= minimum,
                "expected at least {}, but got {}",
                counted(minimum, "item"),
                items.len()
            );
            return Ok(AttrValue::List(items));
        }
        ensure!(!matches!(value, AttrValue::Int(n) if n < minimum), "{value} is less than the minimum of {minimum}");
        Ok(items.remove(0))
    }
}

impl fmt::Display for OpSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |args: &[ArgSchema]| args.iter().map(ArgSchema::to_string).collect::<Vec<_>>().join(", ");
        write!(f, "{}({}) -> ({})", self.name, join(&self.inputs), join(&self.outputs))
    }
}

impl fmt::Display for AttrSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item = if self.allowed.is_empty() { self.kind.to_string() } else { format!("{{{}}}", list(&self.allowed)) };
        if self.is_list { write!(f, "{}: list({item})", self.name) } else { write!(f, "{}: {item}", self.name) }?;
        self.minimum.iter().try_for_each(|minimum| write!(f, " >= {minimum}"))?;
        self.default.iter().try_for_each(|default| write!(f, " = {default}"))
    }
}

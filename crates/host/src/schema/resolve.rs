//! One resolved call: every attribute and type, from the inputs, the attributes given and the defaults.

use std::ops::Range;

use opdock_plugin_api::ensure;
use opdock_plugin_api::spec::{Args, CallAttrs, Implied};

use super::{ArgSchema, ArgType, AttrValue, OpSchema};
use crate::{DType, Error, Result};

/// A call of an op with nothing left open. Its lists are in the order of the schema's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Signature {
    /// The value of each attribute.
    pub attrs: Vec<AttrValue>,
    /// For each input, the type of each of its tensors. An optional input that is absent has none.
    pub inputs: Vec<Vec<DType>>,
    /// The same for each of the [`results`](OpSchema::results).
    pub results: Vec<Vec<DType>>,
}

impl Signature {
    /// Where the tensors of an input lie among all input tensors.
    pub fn input_span(&self, input: usize) -> Range<usize> {
        span(&self.inputs, input)
    }

    /// Where the tensors of a result lie among all result tensors.
    pub fn result_span(&self, result: usize) -> Range<usize> {
        span(&self.results, result)
    }

    /// The input that a tensor belongs to, given its place among all input tensors.
    pub fn input_arg(&self, tensor: usize) -> usize {
        (0..self.inputs.len()).take_while(|input| self.input_span(*input).end <= tensor).count()
    }

    /// The types of the outputs, which follow the `mut` inputs among the results.
    pub(crate) fn outputs(&self, schema: &OpSchema) -> &[Vec<DType>] {
        &self.results[self.results.len() - schema.outputs.len()..]
    }

    /// Keeps variants, which only a graph's executor understands, from kernels and shape functions.
    pub(crate) fn check_no_variant(&self, op: &str) -> Result<()> {
        let has_one = self.attrs.iter().flat_map(AttrValue::items).any(|item| match item {
            AttrValue::Type(dtype) => *dtype == DType::VARIANT,
            AttrValue::Tensor(tensor) => tensor.dtype() == DType::VARIANT,
            _ => false,
        });
        if has_one {
            return Err(Error::unimplemented(format!("op {op} cannot take or give a variant, such as a tensor list")));
        }
        Ok(())
    }

    /// Whether a plugin that was built before there were floats of 8 bits would meet one.
    pub(crate) fn has_float8(&self) -> bool {
        let mut items = self.attrs.iter().flat_map(AttrValue::items);
        self.inputs.iter().chain(&self.results).flatten().any(|dtype| dtype.is_float8())
            || items.any(|item| match item {
                AttrValue::Type(dtype) => dtype.is_float8(),
                AttrValue::Tensor(tensor) => tensor.dtype().is_float8(),
                _ => false,
            })
    }
}

fn span(args: &[Vec<DType>], arg: usize) -> Range<usize> {
    let start = args[..arg].iter().map(Vec::len).sum();
    start..start + args[arg].len()
}

impl OpSchema {
    /// Resolves a call on input tensors of these types, with lists flattened. Unless `given` has their lengths, optional
    /// inputs are filled from the first on.
    pub fn resolve(&self, input_types: &[DType], given: &[(&str, AttrValue)]) -> Result<Signature> {
        let mut values = self.check_attrs(given)?;
        let [inputs, results] = self.args().resolve(input_types, &mut values)?;
        Ok(Signature { attrs: values.values.into_iter().flatten().collect(), inputs, results })
    }

    /// The types of the input tensors of a node that has these attributes, among them those that follow from inputs.
    pub fn input_types(&self, given: &[(&str, AttrValue)]) -> Result<Vec<DType>> {
        Ok(self.args().complete(&mut self.check_attrs(given)?)?[0].concat())
    }

    fn check_attrs(&self, given: &[(&str, AttrValue)]) -> Result<Values<'_>> {
        let mut values = Values { schema: self, values: vec![None; self.attrs.len()] };
        for (name, value) in given {
            let index = self.find_attr(name)?;
            ensure!(values.values[index].is_none(), "attr '{name}' of op {} is given twice", self.name);
            if let Some(arg) = self.inputs.iter().find(|arg| arg.length_attr() == Some(name)) {
                match (value, &arg.number_attr) {
                    (AttrValue::Int(len @ 0..), Some(_)) => self.args().check_length(arg, *len as usize, &values)?,
                    (AttrValue::List(types), None) => self.args().check_length(arg, types.len(), &values)?,
                    _ => {}
                }
            }
            let in_attr = |error: Error| error.context(format_args!("attr '{name}' of op {}", self.name));
            values.set(index, value.clone()).map_err(in_attr)?;
        }
        Ok(values)
    }

    /// Resolves a call from the types of each input's tensors. An optional input that is absent has none.
    pub fn resolve_grouped(&self, inputs: &[impl AsRef<[DType]>], given: &[(&str, AttrValue)]) -> Result<Signature> {
        let lengths: Vec<_> = inputs.iter().map(|types| types.as_ref().len()).collect();
        let types: Vec<_> = inputs.iter().flat_map(AsRef::as_ref).copied().collect();
        self.resolve(&types, &self.with_lengths(&types, &lengths, given.to_vec())?)
    }

    /// Adds the attributes that say where each input ends among tensors of these types, given the length of each input.
    pub fn with_lengths<'s>(
        &'s self,
        mut types: &[DType],
        lengths: &[usize],
        mut attrs: Vec<(&'s str, AttrValue)>,
    ) -> Result<Vec<(&'s str, AttrValue)>> {
        let (op, wanted, given) = (&self.name, self.inputs.len(), lengths.len());
        ensure!(wanted == given, "op {op} has {wanted} inputs, but got {given}");
        for (arg, &length) in self.inputs.iter().zip(lengths) {
            let own = types.split_off(..length).unwrap_or_default();
            let Some(name) = arg.length_attr() else {
                ensure!(length == 1, "input '{}' of op {op} takes one tensor, but got {length}", arg.name);
                continue;
            };
            let value = length_value(arg, own);
            match attrs.iter().find(|attr| attr.0 == name) {
                None => attrs.push((name, value)),
                Some((_, known)) => ensure!(
                    *known == value,
                    "input '{}' of op {op}: it makes {name} {value}, but an earlier input makes it {known}",
                    arg.name
                ),
            }
        }
        Ok(attrs)
    }

    /// Every attribute of a resolved call by its name. With the flattened inputs, they resolve to the same call.
    pub fn named_attrs(&self, signature: &Signature) -> Vec<(&str, AttrValue)> {
        self.attrs.iter().map(|attr| attr.name.as_str()).zip(signature.attrs.iter().cloned()).collect()
    }

    fn args(&self) -> Args<'_> {
        Args { op: &self.name, inputs: &self.inputs, results: &self.results }
    }
}

/// The value of the [`length_attr`](ArgSchema::length_attr) of an input that has tensors of these types.
pub fn length_value(arg: &ArgSchema, types: &[DType]) -> AttrValue {
    if matches!(arg.dtype, ArgType::ListAttr(_)) { types.to_vec().into() } else { AttrValue::Int(types.len() as i64) }
}

/// The attributes of a call so far.
struct Values<'a> {
    schema: &'a OpSchema,
    values: Vec<Option<AttrValue>>,
}

impl Values<'_> {
    fn get(&self, name: &str) -> Option<&AttrValue> {
        self.values[self.schema.attr_index(name)?].as_ref()
    }

    fn set(&mut self, index: usize, value: AttrValue) -> Result<()> {
        self.values[index] = Some(self.schema.attrs[index].check(value)?);
        Ok(())
    }
}

impl CallAttrs for Values<'_> {
    fn length(&self, attr: &str) -> Option<usize> {
        Some(match self.get(attr)? {
            AttrValue::Int(len) => usize::try_from(*len).unwrap_or(usize::MAX),
            types => types.items().len(),
        })
    }

    fn least_length(&self, attr: &str) -> usize {
        self.schema.attr(attr).and_then(|attr| attr.minimum).map_or(0, |minimum| minimum.max(0) as usize)
    }

    fn types(&self, attr: &str) -> Vec<DType> {
        let items = self.get(attr).map(AttrValue::items).unwrap_or_default().iter();
        items.filter_map(|item| if let AttrValue::Type(dtype) = item { Some(*dtype) } else { None }).collect()
    }

    fn unify(&mut self, name: &str, value: Implied) -> Result<()> {
        let value = match value {
            Implied::Length(len) => AttrValue::Int(len as i64),
            Implied::Type(dtype) => dtype.into(),
            Implied::Types(types) => types.to_vec().into(),
        };
        if let Some(known) = self.get(name) {
            ensure!(*known == value, "it is {value}, but {name} is {known}");
            return Ok(());
        }
        self.set(self.schema.find_attr(name)?, value).map_err(|error| error.context(format_args!("attr '{name}'")))
    }

    fn fill_in_defaults(&mut self) -> Result<()> {
        for (attr, value) in self.schema.attrs.iter().zip(&mut self.values).filter(|(_, value)| value.is_none()) {
            let missing = || Error::invalid_argument(format!("op {} needs the attr '{attr}'", self.schema.name));
            *value = Some(attr.default.clone().ok_or_else(missing)?);
        }
        Ok(())
    }
}

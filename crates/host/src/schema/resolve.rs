//! Works out every attribute and type of a call from its inputs, the attributes given and the defaults.

use opdock_plugin_api::ensure;

use super::{ArgSchema, ArgType, AttrValue, OpSchema};
use crate::suggest::{counted, list};
use crate::{DType, Error, Result};

/// The most tensors in one list.
const MAX_LIST: usize = 1 << 20;

/// An op with nothing left open.
pub(crate) struct Signature {
    /// In the order of the schema.
    pub(crate) attrs: Vec<AttrValue>,
    /// For each input in the schema, the type of each of its tensors.
    pub(crate) inputs: Vec<Vec<DType>>,
    pub(crate) outputs: Vec<Vec<DType>>,
}

struct Resolver<'a> {
    schema: &'a OpSchema,
    values: Vec<Option<AttrValue>>,
}

impl OpSchema {
    pub(crate) fn resolve(&self, input_types: &[DType], given: &[(&str, AttrValue)]) -> Result<Signature> {
        let mut resolver = Resolver { schema: self, values: vec![None; self.attrs.len()] };
        for (name, value) in given {
            let index = self.find_attr(name)?;
            ensure!(resolver.values[index].is_none(), "attr '{name}' of op {} is given twice", self.name);
            if let Some(arg) = self.inputs.iter().find(|arg| arg.length_attr() == Some(name)) {
                match value {
                    AttrValue::Int(len @ 0..) if arg.number_attr.is_some() => self.check_length(arg, *len)?,
                    AttrValue::List(types) if arg.number_attr.is_none() => {
                        self.check_length(arg, types.len() as i64)?
                    }
                    _ => {}
                }
            }
            resolver.set(index, value.clone()).map_err(|error| self.in_attr(name, error))?;
        }
        let mut rest = input_types;
        for (arg, len) in self.inputs.iter().zip(resolver.input_lengths(input_types.len())?) {
            self.check_length(arg, len as i64)?;
            let types = rest.split_off(..len).unwrap_or_default();
            resolver
                .infer(arg, types)
                .map_err(|error| error.context(format_args!("input '{}' of op {}", arg.name, self.name)))?;
        }
        for (index, attr) in self.attrs.iter().enumerate() {
            if resolver.values[index].is_none() {
                let missing = || Error::invalid_argument(format!("op {} needs the attr '{attr}'", self.name));
                resolver.values[index] = Some(attr.default.clone().ok_or_else(missing)?);
            }
        }
        let types = |args: &[ArgSchema]| args.iter().map(|arg| resolver.types(arg)).collect::<Result<Vec<_>>>();
        let (inputs, outputs) = (types(&self.inputs)?, types(&self.outputs)?);
        Ok(Signature { attrs: resolver.values.into_iter().flatten().collect(), inputs, outputs })
    }

    /// The minimum is an attr's, but a caller thinks of the input whose length that attr is.
    fn check_length(&self, arg: &ArgSchema, len: i64) -> Result<()> {
        let minimum = arg.length_attr().and_then(|attr| self.attr(attr)?.minimum).unwrap_or(0);
        ensure!(
            len >= minimum,
            "input '{}' of op {} takes at least {}, but got {len}; the inputs are ({})",
            arg.name,
            self.name,
            counted(minimum, "tensor"),
            list(&self.inputs)
        );
        Ok(())
    }

    fn in_attr(&self, name: &str, error: Error) -> Error {
        error.context(format_args!("attr '{name}' of op {}", self.name))
    }
}

impl Resolver<'_> {
    fn get(&self, name: &str) -> Option<&AttrValue> {
        self.values[self.schema.attr_index(name)?].as_ref()
    }

    fn set(&mut self, index: usize, value: AttrValue) -> Result<()> {
        self.values[index] = Some(self.schema.attrs[index].check(value)?);
        Ok(())
    }

    /// Sets an attribute, or checks it if it has a value.
    fn unify(&mut self, name: &str, value: AttrValue) -> Result<()> {
        match self.get(name) {
            Some(known) => {
                ensure!(*known == value, "it is {value}, but {name} is {known}");
                Ok(())
            }
            None => self
                .set(self.schema.find_attr(name)?, value)
                .map_err(|error| error.context(format_args!("attr '{name}'"))),
        }
    }

    /// How many tensors an argument has, if that is known yet.
    fn length(&self, arg: &ArgSchema) -> Result<Option<usize>> {
        let Some(attr) = arg.length_attr() else { return Ok(Some(1)) };
        let len = match self.get(attr) {
            None => return Ok(None),
            Some(AttrValue::Int(len)) => usize::try_from(*len).unwrap_or(usize::MAX),
            Some(types) => types.items().len(),
        };
        ensure!(len <= MAX_LIST, "'{}' of op {} would have more than {MAX_LIST} tensors", arg.name, self.schema.name);
        Ok(Some(len))
    }

    /// Shares `count` tensors out among the inputs. That works if the lists of unknown length all have the same attr.
    fn input_lengths(&self, count: usize) -> Result<Vec<usize>> {
        let OpSchema { name, inputs, .. } = self.schema;
        let known = inputs.iter().map(|arg| self.length(arg)).collect::<Result<Vec<_>>>()?;
        let open: Vec<_> = inputs
            .iter()
            .zip(&known)
            .filter(|(_, len)| len.is_none())
            .filter_map(|(arg, _)| arg.length_attr())
            .collect();
        if let Some(other) = open.iter().find(|attr| **attr != open[0]) {
            return Err(Error::invalid_argument(format!(
                "op {name} has several lists, so give attr '{}' or '{other}'",
                open[0]
            )));
        }
        let fixed: usize = known.iter().flatten().sum();
        let each = count.saturating_sub(fixed).checked_div(open.len()).unwrap_or(0);
        let plural = if count == 1 { "was" } else { "were" };
        ensure!(
            fixed + each * open.len() == count,
            "op {name} takes the inputs ({}), but {count} {plural} given",
            list(inputs)
        );
        Ok(known.into_iter().map(|len| len.unwrap_or(each)).collect())
    }

    fn infer(&mut self, arg: &ArgSchema, types: &[DType]) -> Result<()> {
        if let Some(number) = &arg.number_attr {
            self.unify(number, AttrValue::Int(types.len() as i64))?;
        }
        match &arg.dtype {
            ArgType::ListAttr(attr) => self.unify(attr, types.to_vec().into()),
            ArgType::Attr(attr) => types.iter().try_for_each(|dtype| self.unify(attr, (*dtype).into())),
            ArgType::Fixed(fixed) => types.iter().try_for_each(|dtype| {
                ensure!(dtype == fixed, "it is {dtype}, but has to be {fixed}");
                Ok(())
            }),
        }
    }

    /// The type of each of an argument's tensors, once all attributes have values.
    fn types(&self, arg: &ArgSchema) -> Result<Vec<DType>> {
        let in_attr = |attr: &str| {
            let items = self.get(attr).map(AttrValue::items).unwrap_or_default().iter();
            items
                .filter_map(|item| if let AttrValue::Type(dtype) = item { Some(*dtype) } else { None })
                .collect::<Vec<_>>()
        };
        let len = self.length(arg)?.unwrap_or(0);
        Ok(match &arg.dtype {
            ArgType::Fixed(dtype) => vec![*dtype; len],
            ArgType::Attr(attr) => in_attr(attr).repeat(len),
            ArgType::ListAttr(attr) => in_attr(attr),
        })
    }
}

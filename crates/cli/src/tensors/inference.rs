//! Reads the inputs of a call, and works out the element type of each literal among them.

use opdock_host::fs::FsPath;
use opdock_host::schema::{ArgSchema, ArgType};
use opdock_host::{AttrValue, Code, DType, Device, Error, Host, KernelInfo, OpSchema, Result, Tensor, formats};

use super::literal::{Kind, Literal};

enum Source<'a> {
    File(Tensor),
    Literal(Literal<'a>),
}

/// A type attribute, with a position if it is a list. Inputs that have the same one have the same type.
type Variable<'a> = (&'a str, Option<usize>);

struct Input<'a> {
    arg: &'a ArgSchema,
    variable: Option<Variable<'a>>,
    source: Source<'a>,
}

pub(super) struct Inputs<'a> {
    schema: &'a OpSchema,
    kernels: Vec<KernelInfo>,
    inputs: Vec<Input<'a>>,
}

impl<'a> Inputs<'a> {
    /// `bound` has the values of each of the schema's inputs.
    pub(super) fn read(host: &Host, schema: &'a OpSchema, bound: &[Vec<&'a FsPath>]) -> Result<Inputs<'a>> {
        let mut inputs = Vec::new();
        for (arg, values) in schema.inputs.iter().zip(bound) {
            for (position, value) in values.iter().enumerate() {
                let variable = match &arg.dtype {
                    ArgType::Attr(name) => Some((name.as_str(), None)),
                    ArgType::ListAttr(name) => Some((name.as_str(), Some(position))),
                    _ => None,
                };
                inputs.push(Input {
                    arg,
                    variable,
                    source: read_input(host, &arg.dtype, value).map_err(|error| in_input(arg, error))?,
                });
            }
        }
        Ok(Inputs { schema, kernels: host.kernels(&schema.name), inputs })
    }

    pub(super) fn into_tensors(mut self, attrs: &[(&str, AttrValue)]) -> Result<Vec<Tensor>> {
        let mut tensors = Vec::new();
        for index in 0..self.inputs.len() {
            let input = &self.inputs[index];
            let dtype = match (&input.arg.dtype, input.variable) {
                (ArgType::Fixed(dtype), _) => *dtype,
                (_, variable) => variable.map_or(DType::F32, |variable| self.infer(variable, attrs, Vec::new())),
            };
            tensors.push(match &input.source {
                Source::File(tensor) => tensor.clone(),
                Source::Literal(literal) => literal.to_tensor(dtype).map_err(|error| in_input(input.arg, error))?,
            });
            // From here on it settles the type of the others, as a file does.
            self.inputs[index].source = Source::File(tensors[index].clone());
        }
        Ok(tensors)
    }

    /// Reads the value of a tensor attr as an input's. A literal's type is that of the attr `variable`.
    pub(super) fn tensor_attr(
        &self,
        host: &Host,
        text: &str,
        variable: &str,
        attrs: &[(&str, AttrValue)],
    ) -> Result<Tensor> {
        match read(host, FsPath::new(text))? {
            Source::File(tensor) => Ok(tensor),
            Source::Literal(literal) => literal.to_tensor(self.infer((variable, None), attrs, vec![&literal])),
        }
    }

    /// The type for the literals among the inputs that have this variable, and for `literals` besides.
    fn infer<'s>(
        &'s self,
        variable: Variable,
        attrs: &[(&str, AttrValue)],
        mut literals: Vec<&'s Literal<'s>>,
    ) -> DType {
        let (name, position) = variable;
        if let Some(given) = attrs.iter().find(|attr| attr.0 == name).and_then(|attr| type_in(&attr.1, position)) {
            return given;
        }
        for input in self.inputs.iter().filter(|input| input.variable == Some(variable)) {
            match &input.source {
                Source::File(tensor) => return tensor.dtype(),
                Source::Literal(literal) => literals.push(literal),
            }
        }
        let natural = natural_types(literals.iter().map(|literal| literal.kind()).max().unwrap_or(Kind::Empty));
        let default = self.schema.attr(name).and_then(|attr| type_in(attr.default.as_ref()?, position));
        let mut usable: Vec<_> =
            default.iter().chain(&natural).filter(|dtype| self.has_kernel(name, **dtype)).collect();
        if usable.contains(&&DType::F64) && literals.iter().any(|literal| literal.outgrows_float()) {
            usable.retain(|dtype| **dtype != DType::F32);
        }
        let fitting = usable.iter().find(|dtype| literals.iter().all(|literal| literal.to_tensor(***dtype).is_ok()));
        // If nothing fits, the first choice gives the most telling error.
        fitting.or(usable.first()).map_or(natural[0], |dtype| **dtype)
    }

    fn has_kernel(&self, attr: &str, dtype: DType) -> bool {
        let allowed = self.schema.attr(attr).map_or(&[][..], |attr| &attr.allowed);
        let handles = |kernel: &KernelInfo| {
            let mut constraints = kernel.constraints.iter();
            kernel.device == Device::CPU && constraints.all(|(name, types)| name != attr || types.contains(&dtype))
        };
        (allowed.is_empty() || allowed.contains(&AttrValue::Type(dtype))) && self.kernels.iter().any(handles)
    }
}

/// Reads a tensor file, or a literal of this type.
pub(crate) fn read_as(host: &Host, dtype: DType, value: &FsPath) -> Result<Tensor> {
    match read_input(host, &ArgType::Fixed(dtype), value)? {
        Source::File(tensor) => Ok(tensor),
        Source::Literal(literal) => literal.to_tensor(dtype),
    }
}

fn read_input<'a>(host: &Host, dtype: &ArgType, value: &'a FsPath) -> Result<Source<'a>> {
    match dtype {
        ArgType::Fixed(DType::RESOURCE) => Err(Error::invalid_argument(
            "it is a resource, which no literal or file can stand for; call this op from a program that embeds the host",
        )),
        // The shell has most likely taken the quotes off a string, which may look like anything.
        ArgType::Fixed(DType::STRING) if !matches!(value.as_bytes().trim_ascii_start(), [b'"' | b'[', ..]) => {
            let (code, cause) = match read(host, value) {
                Ok(Source::File(tensor)) if tensor.dtype() == DType::STRING => return Ok(Source::File(tensor)),
                Ok(Source::File(tensor)) => (Code::INVALID_ARGUMENT, format!("the file holds {}", tensor.dtype())),
                Err(error) if formats::is_archive(value).is_ok() => (error.code(), error.to_string()),
                _ => (Code::INVALID_ARGUMENT, "a string needs double quotes that the shell leaves on".into()),
            };
            let quoted = serde_json::Value::from(value.without_secrets().trim_start()).to_string();
            let quoted = quoted.replace('\'', r"'\''");
            Err(Error::new(code, format!("{cause}; to give this text, write '{quoted}'")))
        }
        _ => read(host, value),
    }
}

fn read<'a>(host: &Host, value: &'a FsPath) -> Result<Source<'a>> {
    let text = value.to_str().unwrap_or_default().trim();
    let is_enclosed = |(open, close)| text.starts_with(open) && text.ends_with(close);
    // A string may look like the name of a file, and the name of a file may start with a bracket.
    if ![('[', ']'), ('"', '"')].into_iter().any(is_enclosed) && formats::is_archive(value).is_ok() {
        return formats::read(host.files(), value).map(Source::File);
    }
    match Literal::parse(text) {
        // This is a file with a bad #NAME, of which the formats know the cause.
        Err(_) if !text.starts_with(['[', '"']) && text.contains('#') => {
            formats::read(host.files(), value).map(Source::File)
        }
        Err(_) if !text.starts_with(['[', '"']) => Err(Error::invalid_argument(format!(
            "'{value}' is neither a tensor file (FILE.npy, FILE.npz#NAME, FILE.safetensors#NAME) nor a literal \
             (2.5, [1,2], true, '\"a string\"')"
        ))),
        literal => literal.map(Source::Literal),
    }
}

/// The types that a kind of literal can have, the most natural first.
fn natural_types(kind: Kind) -> Vec<DType> {
    let first: &[DType] = match kind {
        Kind::Bools => return vec![DType::BOOL],
        Kind::Strings => return vec![DType::STRING],
        Kind::Integers => &[DType::I32, DType::I64, DType::F32, DType::F64],
        Kind::Reals | Kind::Empty => &[DType::F32, DType::F64, DType::F16, DType::BF16, DType::I32, DType::I64],
    };
    let is_possible = |dtype: &DType| kind == Kind::Empty || (dtype.is_plain() && *dtype != DType::BOOL);
    first.iter().copied().chain(DType::all().filter(|dtype| is_possible(dtype) && !first.contains(dtype))).collect()
}

fn type_in(value: &AttrValue, position: Option<usize>) -> Option<DType> {
    match (value, position) {
        (AttrValue::Type(dtype), None) => Some(*dtype),
        (AttrValue::List(items), Some(position)) => type_in(items.get(position)?, None),
        _ => None,
    }
}

fn in_input(arg: &ArgSchema, error: Error) -> Error {
    error.context(format_args!("input '{}'", arg.name))
}

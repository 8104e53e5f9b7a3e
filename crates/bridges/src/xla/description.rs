//! A call as text: the op, the types of its inputs, and then an attr a line.
//!
//! It is part of the compiled program. Unlike a handle it means the same in every process, so programs can be exported
//! and cached on disk. One that starts with `!` is the message of an error, for a result that may turn out to be unused.

use std::fmt::Write;

use opdock_host::schema::{AttrKind, Signature};
use opdock_host::{AttrValue, DType, Device, Error, Host, OpSchema, PreparedOp, Result, Tensor};

use crate::Framework;

pub(super) fn write(op: &OpSchema, signature: &Signature) -> Result<String> {
    for (arg, types) in op.inputs.iter().zip(&signature.inputs).chain(op.results.iter().zip(&signature.results)) {
        if let Some(dtype) = types.iter().find(|dtype| !Framework::Jax.carries(**dtype)) {
            return Err(Error::unimplemented(format!("'{}' would be a {dtype} tensor", arg.name)));
        }
    }
    let types: Vec<_> = signature.inputs.iter().flatten().map(DType::to_string).collect();
    let mut lines = vec![op.name.clone(), types.join(" ")];
    for (name, value) in &op.named_attrs(signature) {
        lines.push(match value {
            AttrValue::Tensor(_) => format!("{name}={}", write_tensor(value)?),
            AttrValue::List(items) if matches!(items[..], [AttrValue::Tensor(_), ..]) => {
                format!("{name}={}", items.iter().map(write_tensor).collect::<Result<Vec<_>>>()?.join(";"))
            }
            _ => format!("{name}={value}"),
        });
    }
    Ok(lines.join("\n"))
}

/// The type, the dims and the bytes in hexadecimal, with spaces between them.
fn write_tensor(value: &AttrValue) -> Result<String> {
    let AttrValue::Tensor(tensor) = value else { return Err(malformed()) };
    let mut text = format!("{} ", tensor.dtype());
    tensor.dims().iter().for_each(|dim| _ = write!(text, "{dim} "));
    tensor.as_bytes()?.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
    Ok(text)
}

pub(super) fn prepare(host: &Host, device: Device, description: &str) -> Result<PreparedOp> {
    if let Some(message) = description.strip_prefix('!') {
        return Err(Error::unimplemented(message));
    }
    let mut lines = description.split('\n');
    let schema = host.op(lines.next().unwrap_or_default())?;
    let types = lines.next().unwrap_or_default().split_whitespace().map(str::parse).collect::<Result<Vec<_>>>()?;
    let attrs = lines.map(|line| read_attr(&schema, line)).collect::<Result<Vec<_>>>()?;
    host.prepare_cached_on(device, &schema.name, &types, &attrs)
}

fn read_attr<'a>(schema: &OpSchema, line: &'a str) -> Result<(&'a str, AttrValue)> {
    let (name, text) = line.split_once('=').ok_or_else(malformed)?;
    let value = match schema.attr(name).filter(|attr| attr.kind == AttrKind::TENSOR && text != "[]") {
        Some(attr) if attr.is_list => text.split(';').map(read_tensor).collect::<Result<Vec<_>>>()?.into(),
        Some(_) => read_tensor(text)?.into(),
        None => schema.parse_attr(name, text)?,
    };
    Ok((name, value))
}

fn read_tensor(text: &str) -> Result<Tensor> {
    let words: Vec<_> = text.split(' ').collect();
    let [dtype, dims @ .., digits] = &words[..] else { return Err(malformed()) };
    let dims = dims.iter().map(|dim| dim.parse().map_err(|_| malformed())).collect::<Result<Vec<_>>>()?;
    let dtype: DType = dtype.parse()?;
    if opdock_plugin_api::element_count(&dims)?.checked_mul(2 * dtype.size()) != Some(digits.len()) {
        return Err(malformed());
    }
    let mut tensor = Tensor::zeros(dtype, &dims)?;
    for (index, byte) in tensor.as_mut_bytes()?.iter_mut().enumerate() {
        let pair = digits.get(2 * index..2 * index + 2);
        *byte = pair.and_then(|pair| u8::from_str_radix(pair, 16).ok()).ok_or_else(malformed)?;
    }
    Ok(tensor)
}

fn malformed() -> Error {
    Error::invalid_argument("the description of an opdock call is malformed")
}

//! Decides which arguments go to which of an op's inputs.

use std::ffi::{OsStr, OsString};

use opdock_host::fs::FsPath;
use opdock_host::{Error, OpSchema, Result};
use opdock_plugin_api::ensure;

/// Splits `NAME=VALUE`. What stands before the `=` is a name only if it is an identifier, so `./a=b.npy` has none.
pub(crate) fn split_name(arg: &OsStr) -> (Option<&str>, &FsPath) {
    let bytes = arg.as_encoded_bytes();
    let length = bytes.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    match bytes.split_at(length) {
        (name @ [first, ..], [b'=', value @ ..]) if !first.is_ascii_digit() => {
            (str::from_utf8(name).ok(), FsPath::new(value))
        }
        _ => (None, FsPath::new(bytes)),
    }
}

/// The values of each input. Named arguments go to their inputs, and the others fill the rest in order.
pub(super) fn bind<'a>(schema: &OpSchema, args: &'a [OsString]) -> Result<Vec<Vec<&'a FsPath>>> {
    let inputs = &schema.inputs;
    let usage =
        || format!("the inputs are ({})", inputs.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
    let (mut bound, mut positional) = (vec![Vec::new(); inputs.len()], Vec::new());
    for (name, value) in args.iter().map(|arg| split_name(arg)) {
        let Some(name) = name else {
            positional.push(value);
            continue;
        };
        let Some(index) = inputs.iter().position(|input| input.name == name) else {
            return Err(Error::invalid_argument(if schema.attrs.iter().any(|attr| attr.name == name) {
                format!("'{name}' is an attr, not an input: write --attr {name}={value}")
            } else {
                format!("there is no input '{name}'; {}. If this is a file, write ./{name}={value}", usage())
            }));
        };
        ensure!(inputs[index].is_list() || bound[index].is_empty(), "input '{name}' is given twice");
        bound[index].push(value);
    }

    let open: Vec<_> = (0..inputs.len()).filter(|index| bound[*index].is_empty()).collect();
    let lists = open.iter().filter(|index| inputs[**index].is_list()).count();
    let optionals = open.iter().filter(|index| inputs[**index].is_optional).count();
    let mut spare = positional.len().saturating_sub(open.len() - lists - optionals);
    ensure!(spare <= optionals || lists > 0, "too many inputs; {}", usage());
    ensure!(spare == 0 || lists <= 1, "several inputs are lists, so give their items as NAME=URI; {}", usage());
    let mut positional = positional.into_iter();
    for index in open {
        let input = &inputs[index];
        // What the required inputs leave goes to the list, or without one to the first optional inputs.
        let count = match (input.is_list(), input.is_optional) {
            (true, _) => spare,
            (_, true) if lists > 0 || spare == 0 => 0,
            (_, true) => {
                spare -= 1;
                1
            }
            _ => 1,
        };
        bound[index].extend(positional.by_ref().take(count));
        ensure!(bound[index].len() == count, "input '{}' is missing; {}", input.name, usage());
    }
    Ok(bound)
}

//! The typed forms of an op. ONNX Runtime finds a node's output types from the form whose input types match.

use opdock_host::schema::{ArgSchema, ArgType};
use opdock_host::{AttrValue, DType, Device, Host, OpSchema, Result};

use crate::Framework;
use crate::framework::possible_types;

const MAX_OVERLOADS: usize = 4096;

/// The type of each input and result in the schema.
pub(super) struct Overload {
    pub(super) inputs: Vec<DType>,
    pub(super) outputs: Vec<DType>,
}

/// One for each choice of types that a kernel handles.
pub(super) fn of(host: &Host, op: &OpSchema) -> Result<Vec<Overload>> {
    let framework = Framework::OnnxRuntime;
    framework.check(op)?;
    let mut choices: Vec<Vec<(&str, DType)>> = vec![Vec::new()];
    for arg in op.inputs.iter().chain(&op.outputs) {
        let ArgType::Attr(name) = &arg.dtype else { continue };
        if choices.first().is_none_or(|choice| chosen(choice, name).is_some()) {
            continue;
        }
        let mut types = possible_types(op, arg);
        types.retain(|dtype| framework.carries(*dtype));
        let is_default =
            |dtype: &DType| op.attr(name).is_some_and(|attr| attr.default == Some(AttrValue::Type(*dtype)));
        if !op.inputs.contains(arg) {
            types.retain(is_default);
        }
        // Where only absent inputs have the type, ONNX Runtime takes the first form.
        types.sort_by_key(|dtype| !is_default(dtype));
        if choices.len() * types.len() > MAX_OVERLOADS {
            return Err(framework.refuse(op, format_args!("its types combine in more than {MAX_OVERLOADS} ways")));
        }
        let extend = |choice: &Vec<_>| {
            types.iter().map(|dtype| [&choice[..], &[(&name[..], *dtype)]].concat()).collect::<Vec<_>>()
        };
        choices = choices.iter().flat_map(extend).collect();
    }

    let kernels = host.kernels(&op.name);
    choices.retain(|choice| {
        let is_met =
            |(name, types): &(String, Vec<DType>)| chosen(choice, name).is_none_or(|dtype| types.contains(&dtype));
        kernels.iter().any(|kernel| kernel.device == Device::CPU && kernel.constraints.iter().all(is_met))
    });
    if choices.is_empty() {
        return Err(framework.refuse(op, "it has no kernel on the CPU for a type that ONNX has"));
    }
    let types = |args: &[ArgSchema], choice| {
        let dtype = |arg: &ArgSchema| match &arg.dtype {
            ArgType::Fixed(dtype) => Some(*dtype),
            ArgType::Attr(name) => chosen(choice, name),
            _ => None,
        };
        args.iter().filter_map(dtype).collect()
    };
    Ok(choices
        .iter()
        .map(|choice| Overload { inputs: types(&op.inputs, choice), outputs: types(&op.results, choice) })
        .collect())
}

fn chosen(choice: &[(&str, DType)], attr: &str) -> Option<DType> {
    choice.iter().find(|(name, _)| *name == attr).map(|(_, dtype)| *dtype)
}

//! Calls, written as the command line takes them.

use opdock_host::schema::{ArgSchema, ArgType, AttrKind};
use opdock_host::{DType, OpSchema};

use super::sample::is_resource;
use super::{Sample, attrs, values};

/// The command that makes a call, after a line for each thing that a command cannot say.
pub(super) fn steps(sample: &Sample, program: &str) -> Vec<String> {
    let (mut lines, mut words) = (Vec::new(), Vec::new());
    let names = sample.input_names();
    for (name, input) in names.iter().zip(&sample.inputs) {
        let value = values::literal(input).unwrap_or_else(|| {
            let is_in_numpy = input.dtype() != DType::BF16 && !input.dtype().is_float8();
            let file = format!("input{}.{}", words.len(), if is_in_numpy { "npy" } else { "safetensors" });
            lines.push(format!("save {} as {file}", values::summary(input)));
            file
        });
        words.push(format!("{name}={value}"));
    }
    for (attr, value) in sample.schema.attrs.iter().zip(&sample.signature.attrs) {
        // A literal has no type of its own, so a type is given even if it is the default.
        let is_needed = attr.kind == AttrKind::TYPE || attr.default.as_ref() != Some(value);
        if is_needed && !attrs::is_input_length(&sample.schema, attr) {
            words.extend(["--attr".into(), format!("{}={value}", attr.name)]);
        }
    }
    for (index, strides) in &sample.strides {
        lines.push(format!("from a program, with the strides {strides:?} for {}, in elements:", names[*index]));
    }
    if let Some(maker) = &sample.maker {
        lines.extend(steps(maker, program));
        lines.push("from a program, with the resource that this gives in place of the value for each resource:".into());
    } else if sample.schema.inputs.iter().any(is_resource) {
        lines.push("from a program, with each resource a variable that holds the value given:".into());
    }
    let arguments: String = words.iter().map(|word| format!(" {}", quote(word))).collect();
    lines.push(format!("{program} run {}{arguments}", sample.schema.name));
    lines
}

/// The flag that gives an op a sample, with a blank for each value.
pub(super) fn blank_sample(schema: &OpSchema) -> String {
    let input = |arg: &ArgSchema| {
        let word = match &arg.dtype {
            ArgType::Fixed(dtype) => format!("{}=<{dtype}>", arg.name),
            ArgType::Attr(attr) | ArgType::ListAttr(attr) => format!("{}=<{attr}>", arg.name),
            _ => format!("{}=<tensor>", arg.name),
        };
        match (arg.is_optional, arg.is_list()) {
            (true, _) => format!(" [{word}]"),
            (_, true) => format!(" {word}..."),
            _ => format!(" {word}"),
        }
    };
    let inputs: String = schema.inputs.iter().map(input).collect();
    let open = schema.attrs.iter().filter(|attr| attr.default.is_none() && !schema.is_inferred(&attr.name));
    let attrs: String = open.map(|attr| format!(" --attr {}=<{}>", attr.name, attr.type_name())).collect();
    format!("--sample '{}{inputs}{attrs}'", schema.name)
}

/// A word as a shell has to be given it.
pub(crate) fn quote(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "_-+=.,/:".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

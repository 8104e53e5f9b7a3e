//! Ops that compute nothing: constants, identities and assertions.

use opdock_plugin_api::prelude::*;

use crate::declare::{ANY, cpu, one, op, scalars};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    op(plugin, "Const() -> output: dtype", &["value: tensor", "dtype: type"], "Gives the tensor in its attr.")
        .shape(one(|context| Ok(constant(context.attrs())?.dims().into())));
    plugin.kernel(
        cpu("Const").create(constant).compute(|value: &Tensor, output: AnyOutput| output.share(value, value.dims())),
    )?;

    op(plugin, "Identity(input: T) -> output: T", &[ANY], "Gives its input.").shape(Shape::like("input"));
    op(plugin, "StopGradient(input: T) -> output: T", &[ANY], "Gives its input, and lets no gradient through.")
        .shape(Shape::like("input"))
        .not_differentiable();
    for name in ["Identity", "StopGradient"] {
        plugin.kernel(cpu(name).compute(|input: AnyInput, output: AnyOutput| output.share(&input, input.dims())))?;
    }

    op(plugin, "NoOp()", &[], "Does nothing.").shape(scalars);
    plugin.kernel(cpu("NoOp").compute(|| Ok(())))?;

    let doc = "Fails unless condition is true, and shows the first elements of each tensor in data.";
    op(plugin, "Assert(condition: bool, data: T)", &["T: list(type)", "summarize: int = 3"], doc)
        .stateful()
        .shape(scalars);
    plugin.kernel(cpu("Assert").create(|attrs| attrs.get("summarize")).compute(assert))
}

fn constant(attrs: Attrs) -> Result<Tensor> {
    let (value, dtype): (Tensor, DType) = (attrs.get("value")?, attrs.get("dtype")?);
    ensure!(value.dtype() == dtype, "the value is {}, but dtype is {dtype}", value.dtype());
    Ok(value)
}

fn assert(summarize: &i64, condition: Input<bool>, data: Vec<AnyInput>) -> Result<()> {
    if condition.view().scalar().map_err(|error| error.context("condition"))? {
        return Ok(());
    }
    let limit = usize::try_from(*summarize).unwrap_or(usize::MAX);
    let summaries = data.iter().map(|tensor| summary(tensor, limit)).collect::<Result<Vec<_>>>()?;
    Err(Error::invalid_argument(format!("assertion failed: {}", summaries.join(" "))))
}

fn summary(tensor: &TensorView, limit: usize) -> Result<String> {
    let shown: Vec<String> = match tensor.dtype() {
        DType::RESOURCE => vec!["resource".into()],
        DType::STRING => tensor.strings()?.take(limit).map(|text| String::from_utf8_lossy(text).into()).collect(),
        dtype => {
            by_type!(dtype, T in plain => Ok(tensor.as_slice::<T>()?.iter().take(limit).map(T::to_string).collect()))?
        }
    };
    Ok(format!("[{}{}]", shown.join(" "), if tensor.len() > shown.len() { "..." } else { "" }))
}

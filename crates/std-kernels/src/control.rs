//! Ops that compute nothing: constants, identities and checks.

use opdock_plugin_api::prelude::*;

use crate::declare::{ANY, FLOAT, cpu, cpu_for, one, op, scalars};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    op(plugin, "Const() -> output: dtype", &["value: tensor", "dtype: type"], "Gives the tensor in its attr.")
        .shape(one(|context| Ok(constant(context.attrs())?.dims().into())));
    plugin.kernel(
        cpu("Const").create(constant).compute(|value: &Tensor, output: AnyOutput| output.share(value, value.dims())),
    )?;

    for (name, attrs, doc) in [
        ("Identity", &[ANY][..], "Gives its input."),
        ("Snapshot", &[ANY], "Gives its input. A tensor never changes, so that takes no copy."),
        ("StopGradient", &[ANY], "Gives its input, and lets no gradient through."),
        ("PreventGradient", &[ANY, "message: string = ''"], "Gives its input. To ask for its gradient is an error."),
    ] {
        let declared = op(plugin, &format!("{name}(input: T) -> output: T"), attrs, doc).shape(Shape::like("input"));
        if name == "StopGradient" {
            declared.not_differentiable();
        }
        plugin.kernel(cpu(name).compute(|input: AnyInput, output: AnyOutput| output.share(&input, input.dims())))?;
    }

    op(plugin, "IdentityN(input: T) -> output: T", &["T: list(type)"], "Gives its inputs.")
        .shape(|context| context.inputs("input"));
    plugin.kernel(cpu("IdentityN").compute(|inputs: Vec<AnyInput>, outputs: Vec<AnyOutput>| {
        inputs.iter().zip(outputs).try_for_each(|(input, output)| output.share(input, input.dims()))
    }))?;

    op(
        plugin,
        "EnsureShape(input: T) -> output: T",
        &["shape: shape", ANY],
        "Gives its input, or fails if that has another shape.",
    )
    .shape(one(|context| context.input("input")?.merge(&context.attrs().get("shape")?)));
    plugin.kernel(cpu("EnsureShape").create(|attrs| attrs.get("shape")).compute(
        |shape: &Shape, input: AnyInput, output: AnyOutput| {
            Shape::from(input.dims()).merge(shape)?;
            output.share(&input, input.dims())
        },
    ))?;

    let doc = "Gives its input, or fails with the message if that has a NaN or an infinity.";
    op(plugin, "CheckNumerics(tensor: T) -> output: T", &[FLOAT, "message: string"], doc)
        .stateful()
        .shape(Shape::like("tensor"));
    plugin.kernel(
        cpu_for("CheckNumerics", dtypes!(floats))
            .create(|attrs| attrs.get("message"))
            .compute(|message: &String, tensor: AnyInput, output: AnyOutput| check_numerics(message, &tensor, output)),
    )?;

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

fn check_numerics(message: &str, tensor: &TensorView, output: AnyOutput) -> Result<()> {
    let found = by_type!(tensor.dtype(), T in floats => {
        Ok(tensor.as_slice::<T>()?.iter().map(|value| value.widen().to_f64()).enumerate().find(|found| !found.1.is_finite()))
    })?;
    if let Some((position, value)) = found {
        return Err(Error::invalid_argument(format!("{message}: element {position} of the tensor is {value}")));
    }
    output.share(tensor, tensor.dims())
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

//! `opdock ops`: lists the ops, or describes one with its kernels.

use std::io::{self, Write};

use opdock_host::schema::{Gradient, GradientInput};
use opdock_host::{AttrValue, DType, Host, KernelInfo, OpSchema};
use serde_json::{Value, json};

use crate::console::{Outcome, table};

#[derive(clap::Args)]
pub(crate) struct Ops {
    /// The op to describe
    name: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Ops {
    pub(super) fn execute(self, host: &Host, out: &mut dyn Write) -> Outcome {
        let json = |schema: &OpSchema| op_json(schema, &host.kernels(&schema.name));
        match (self.name.map(|name| host.op(&name)).transpose()?, self.json) {
            (Some(schema), true) => writeln!(out, "{:#}", json(&schema))?,
            (Some(schema), false) => describe(out, &schema, &host.kernels(&schema.name))?,
            (None, true) => writeln!(out, "{:#}", host.ops().iter().map(|schema| json(schema)).collect::<Value>())?,
            (None, false) => list(out, host)?,
        }
        Ok(())
    }
}

fn list(out: &mut dyn Write, host: &Host) -> io::Result<()> {
    let row = |schema: &OpSchema| [schema.name.clone(), schema.doc.lines().next().unwrap_or_default().into()];
    let rows: Vec<_> = host.ops().iter().map(|schema| row(schema)).collect();
    table(out, "", &rows)
}

fn describe(out: &mut dyn Write, schema: &OpSchema, kernels: &[KernelInfo]) -> io::Result<()> {
    writeln!(out, "{schema}\n")?;
    if !schema.doc.is_empty() {
        writeln!(out, "{}\n", schema.doc.trim_end())?;
    }
    let flags = [(schema.is_stateful, "stateful"), (schema.has_data_dependent_shape, "shape depends on the data")];
    let mut rows = vec![["plugin".into(), schema.plugin.clone()]];
    rows.extend(schema.declared_attrs().iter().map(|attr| ["attr".into(), attr.to_string()]));
    rows.extend(flags.iter().filter(|flag| flag.0).map(|flag| ["flag".into(), flag.1.into()]));
    rows.push(["gradient".into(), gradient(schema)]);
    rows.extend(tangent(schema).map(|rule| ["tangent".into(), rule]));
    rows.extend(batch(schema).map(|rule| ["batch".into(), rule]));
    table(out, "", &rows)?;

    writeln!(out, "\nkernels:{}", if kernels.is_empty() { " none" } else { "" })?;
    let row = |(index, kernel): (usize, &KernelInfo)| {
        let status = status(schema, kernel, &kernels[..index]);
        let rank = if kernel.is_built_in { "built-in".into() } else { format!("priority {}", kernel.priority) };
        [kernel.to_string(), rank, kernel.plugin.clone(), status.into()]
    };
    table(out, "  ", &kernels.iter().enumerate().map(row).collect::<Vec<_>>())
}

/// An input of the op that computes a gradient or a tangent, as its plugin declares it.
fn rule_input(schema: &OpSchema, input: &GradientInput) -> String {
    match *input {
        GradientInput::Input(index) => schema.inputs[index].name.clone(),
        GradientInput::Output(index) if schema.results[index].is_mut => {
            format!("changed({})", schema.results[index].name)
        }
        GradientInput::Output(index) => schema.results[index].name.clone(),
        GradientInput::OutputGradient(index) => format!("grad({})", schema.results[index].name),
        GradientInput::InputTangent(index) => format!("tangent({})", schema.inputs[index].name),
        other => format!("{other:?}"),
    }
}

fn rule(schema: &OpSchema, op: &str, inputs: &[GradientInput], outputs: impl Iterator<Item = String>) -> String {
    let inputs: Vec<_> = inputs.iter().map(|input| rule_input(schema, input)).collect();
    format!("{op}({}) -> ({})", inputs.join(", "), outputs.collect::<Vec<_>>().join(", "))
}

fn gradient(schema: &OpSchema) -> String {
    match &schema.gradient {
        Gradient::Op { name, inputs, outputs } => {
            rule(schema, name, inputs, outputs.iter().map(|index| format!("grad({})", schema.inputs[*index].name)))
        }
        Gradient::NotDifferentiable => "not differentiable".into(),
        _ => "not declared".into(),
    }
}

fn tangent(schema: &OpSchema) -> Option<String> {
    let tangent = schema.tangent.as_ref()?;
    let outputs = tangent.outputs.iter().map(|index| format!("tangent({})", schema.results[*index].name));
    Some(rule(schema, &tangent.name, &tangent.inputs, outputs))
}

/// The inputs that the batch rule names, each with the number of its trailing axes that are one item.
fn item_ranks(schema: &OpSchema) -> impl Iterator<Item = (&str, usize)> {
    schema.inputs.iter().filter_map(|input| Some((input.name.as_str(), input.item_rank?)))
}

fn batch(schema: &OpSchema) -> Option<String> {
    let items = item_ranks(schema).map(|(name, rank)| match rank {
        0 => format!("an element of {name}"),
        1 => format!("the last axis of {name}"),
        _ => format!("the last {rank} axes of {name}"),
    });
    schema.has_batch_rule().then(|| format!("one item is {}", items.collect::<Vec<_>>().join(", ")))
}

/// How a kernel fares against `rivals`, which take precedence over it.
fn status(schema: &OpSchema, kernel: &KernelInfo, rivals: &[KernelInfo]) -> &'static str {
    let rivals: Vec<_> = rivals.iter().filter(|rival| rival.overlaps(kernel)).collect();
    let mut attrs: Vec<_> = rivals.iter().flat_map(|rival| &rival.constraints).map(|(attr, _)| attr.as_str()).collect();
    attrs.sort_unstable();
    attrs.dedup();
    match rivals[..] {
        [] => "wins",
        _ if is_covered(schema, kernel, &attrs, &rivals) => "overridden",
        _ => "partly overridden",
    }
}

/// Whether a rival takes each combination of types that `kernel` handles for `attrs`.
fn is_covered(schema: &OpSchema, kernel: &KernelInfo, attrs: &[&str], rivals: &[&KernelInfo]) -> bool {
    let [attr, rest @ ..] = attrs else { return !rivals.is_empty() };
    let handles = |kernel: &KernelInfo, dtype: &DType| {
        kernel.constraints.iter().all(|(name, types)| name != attr || types.contains(dtype))
    };
    let allowed = schema.attr(attr).map_or(&[][..], |attr| &attr.allowed);
    let is_allowed = |dtype: &DType| allowed.is_empty() || allowed.contains(&AttrValue::Type(*dtype));
    DType::all().filter(|dtype| is_allowed(dtype) && handles(kernel, dtype)).all(|dtype| {
        let left: Vec<_> = rivals.iter().copied().filter(|rival| handles(rival, &dtype)).collect();
        is_covered(schema, kernel, rest, &left)
    })
}

fn op_json(schema: &OpSchema, kernels: &[KernelInfo]) -> Value {
    let kernel_json = |(index, kernel): (usize, &KernelInfo)| {
        json!({
            "plugin": kernel.plugin,
            "device": kernel.device.to_string(),
            "constraints": kernel.constraints.iter().map(|(attr, types)| (attr, texts(types))).collect::<Value>(),
            "priority": kernel.priority,
            "built_in": kernel.is_built_in,
            "status": status(schema, kernel, &kernels[..index]),
        })
    };
    json!({
        "name": schema.name,
        "namespace": schema.namespace(),
        "doc": schema.doc,
        "plugin": schema.plugin,
        "inputs": texts(&schema.inputs),
        "outputs": texts(&schema.outputs),
        "attrs": texts(schema.declared_attrs()),
        "stateful": schema.is_stateful,
        "data_dependent_shape": schema.has_data_dependent_shape,
        "gradient": gradient(schema),
        "tangent": tangent(schema),
        "batch": schema.has_batch_rule().then(|| item_ranks(schema).collect::<Value>()),
        "kernels": kernels.iter().enumerate().map(kernel_json).collect::<Value>(),
    })
}

fn texts(items: &[impl ToString]) -> Value {
    items.iter().map(ToString::to_string).collect()
}

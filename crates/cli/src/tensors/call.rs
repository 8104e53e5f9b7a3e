//! The arguments that `run` and `bench` share, and the prepared call that they describe.

use std::ffi::OsString;

use opdock_host::schema::ArgType;
use opdock_host::{AttrValue, Error, Host, PreparedOp, Result, Tensor};
use opdock_plugin_api::ensure;

use super::binding::bind;
use super::inference::Inputs;

#[derive(clap::Args)]
pub(crate) struct CallArgs {
    /// The op's name, as `opdock ops` lists it
    op: String,

    /// FILE.npy, FILE.npz#NAME or FILE.safetensors#NAME on any scheme, or a literal like [[1,2],[3,4]]
    #[arg(value_name = "[NAME=]URI")]
    inputs: Vec<OsString>,

    /// Set an attribute
    #[arg(short, long = "attr", value_name = "NAME=VALUE", value_parser = split_attr)]
    attrs: Vec<(String, String)>,
}

pub(crate) struct Call {
    pub(crate) op: PreparedOp,
    pub(crate) inputs: Vec<Tensor>,
}

impl CallArgs {
    pub(crate) fn prepare(&self, host: &Host) -> Result<Call> {
        let schema = host.op(&self.op)?;
        let attrs = self.attrs.iter().map(|(name, text)| Ok((name.as_str(), schema.parse_attr(name, text)?)));
        let mut attrs = attrs.collect::<Result<Vec<_>>>()?;
        let in_op = |error: Error| error.context(&schema.name);
        let bound = bind(&schema, &self.inputs).map_err(in_op)?;
        let inputs =
            Inputs::read(host, &schema, &bound).and_then(|inputs| inputs.into_tensors(&attrs)).map_err(in_op)?;

        // The host gets the inputs as one list, so these say where each list input ends.
        let mut rest = &inputs[..];
        for (input, values) in schema.inputs.iter().zip(&bound) {
            let types: Vec<_> = rest.split_off(..values.len()).unwrap_or_default().iter().map(|x| x.dtype()).collect();
            let (name, value) = match (&input.dtype, &input.number_attr) {
                (ArgType::ListAttr(name), _) => (name, AttrValue::from(types)),
                (_, Some(name)) => (name, AttrValue::Int(types.len() as i64)),
                _ => continue,
            };
            match attrs.iter().find(|(other, _)| other == name) {
                Some((_, known)) => {
                    ensure!(
                        *known == value,
                        "{}: input '{input}' implies {name}={value}, but {name} is {known}",
                        self.op
                    );
                }
                None => attrs.push((name, value)),
            }
        }
        let types: Vec<_> = inputs.iter().map(|input| input.dtype()).collect();
        Ok(Call { op: host.prepare(&self.op, &types, &attrs)?, inputs })
    }
}

impl Call {
    /// A name for each result: that of its output, with `.0`, `.1` and so on for the items of a list.
    pub(crate) fn output_labels(&self) -> Vec<String> {
        let mut labels = Vec::new();
        for output in &self.op.schema().outputs {
            let count = self.op.outputs().filter(|(name, _)| *name == output.name).count();
            let label = |index| if output.is_list() { format!("{}.{index}", output.name) } else { output.name.clone() };
            labels.extend((0..count).map(label));
        }
        labels
    }
}

fn split_attr(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

//! Runs the encoder of sentence-transformers/all-MiniLM-L6-v2 on the standard ops, through the host's public API.
//!
//!     minilm MODEL.safetensors TOKENS.npz OUTPUT.npy [THREADS [RUNS]]
//!
//! Each is a URI of any scheme, with plugins from `OPDOCK_PLUGIN_PATH`. The tokens are `input_ids` and `attention_mask`,
//! both of shape `[batch, length]`. It writes the last hidden state, and prints the median time of a run.

use std::collections::HashMap;
use std::time::Instant;

use opdock_host::{AttrValue, DType, Error, Host, Result, Tensor, formats};

const LAYERS: usize = 6;
const HEADS: i32 = 12;
const HEAD_SIZE: i32 = 32;
const HIDDEN: i32 = HEADS * HEAD_SIZE;

struct Encoder {
    host: Host,
    weights: HashMap<String, Tensor>,
}

fn ints(values: &[i32]) -> Result<Tensor> {
    Tensor::from_slice(&[values.len()], values)
}

impl Encoder {
    /// Gives the inputs up, so that an op can write over one that is not needed again.
    fn run<const N: usize>(&self, op: &str, inputs: [Tensor; N], attrs: &[(&str, AttrValue)]) -> Result<Tensor> {
        self.host.prepare(op, &inputs.each_ref().map(|input| input.dtype()), attrs)?.call_owned(inputs)?.one()
    }

    fn weight(&self, name: &str) -> Result<Tensor> {
        self.weights.get(name).cloned().ok_or_else(|| Error::not_found(format!("the model has no tensor '{name}'")))
    }

    fn linear(&self, name: &str, x: Tensor) -> Result<Tensor> {
        let product =
            self.run("MatMul", [x, self.weight(&format!("{name}.weight"))?], &[("transpose_b", true.into())])?;
        self.run("BiasAdd", [product, self.weight(&format!("{name}.bias"))?], &[])
    }

    fn add_and_normalize(&self, name: &str, x: Tensor, residual: Tensor) -> Result<Tensor> {
        let (weight, bias) =
            (self.weight(&format!("{name}.LayerNorm.weight"))?, self.weight(&format!("{name}.LayerNorm.bias"))?);
        self.run("LayerNorm", [self.run("AddV2", [x, residual], &[])?, weight, bias], &[("epsilon", 1e-12.into())])
    }

    fn reshape(&self, x: Tensor, dims: &[i32]) -> Result<Tensor> {
        self.run("Reshape", [x, ints(dims)?], &[])
    }

    /// Gives a row for each token of each sequence.
    fn embed(&self, ids: &Tensor, length: i32) -> Result<Tensor> {
        let look_up = |table: &str, indices: Tensor| {
            let table = self.weight(&format!("embeddings.{table}_embeddings.weight"))?;
            self.run("GatherV2", [table, indices, Tensor::scalar(0)], &[])
        };
        let positions = look_up("position", ints(&(0..length).collect::<Vec<_>>())?)?;
        let words =
            self.run("AddV2", [look_up("word", ids.clone())?, look_up("token_type", Tensor::scalar(0))?], &[])?;
        self.reshape(self.add_and_normalize("embeddings", words, positions)?, &[-1, HIDDEN])
    }

    /// What to add to the attention scores so that padding gets no weight.
    fn penalty(&self, mask: &Tensor, length: i32) -> Result<Tensor> {
        let mask = self.run("Cast", [mask.clone()], &[("DstT", DType::BOOL.into())])?;
        let penalty = self.run("SelectV2", [mask, Tensor::scalar(0.0_f32), Tensor::scalar(f32::MIN)], &[])?;
        self.reshape(penalty, &[-1, 1, 1, length])
    }

    fn attend(&self, name: &str, x: &Tensor, penalty: &Tensor, length: i32) -> Result<Tensor> {
        let swap_heads_and_tokens = |x| self.run("Transpose", [x, ints(&[0, 2, 1, 3])?], &[]);
        let project = |role: &str| {
            let rows = self.linear(&format!("{name}.self.{role}"), x.clone())?;
            swap_heads_and_tokens(self.reshape(rows, &[-1, length, HEADS, HEAD_SIZE])?)
        };
        let query = self.run("Mul", [project("query")?, Tensor::scalar((HEAD_SIZE as f32).sqrt().recip())], &[])?;
        let scores = self.run("BatchMatMulV2", [query, project("key")?], &[("adj_y", true.into())])?;
        let weights = self.run("Softmax", [self.run("AddV2", [scores, penalty.clone()], &[])?], &[])?;
        let mixed = self.run("BatchMatMulV2", [weights, project("value")?], &[])?;
        self.linear(&format!("{name}.output.dense"), self.reshape(swap_heads_and_tokens(mixed)?, &[-1, HIDDEN])?)
    }

    fn encode(&self, ids: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let length = match ids.dims() {
            &[_, length @ 1..=512] if mask.dims() == ids.dims() => length as i32,
            _ => {
                return Err(Error::invalid_argument(format!(
                    "expected two matrices of 1 to 512 columns: {ids:?}, {mask:?}"
                )));
            }
        };
        let (mut x, penalty) = (self.embed(ids, length)?, self.penalty(mask, length)?);
        for layer in (0..LAYERS).map(|index| format!("encoder.layer.{index}")) {
            let attended = self.attend(&format!("{layer}.attention"), &x, &penalty, length)?;
            x = self.add_and_normalize(&format!("{layer}.attention.output"), attended, x)?;
            let wide = self.run("Gelu", [self.linear(&format!("{layer}.intermediate.dense"), x.clone())?], &[])?;
            x = self.add_and_normalize(
                &format!("{layer}.output"),
                self.linear(&format!("{layer}.output.dense"), wide)?,
                x,
            )?;
        }
        self.reshape(x, &[-1, length, HIDDEN])
    }
}

#[allow(unsafe_code)]
fn main() -> Result<()> {
    let usage = || Error::invalid_argument("usage: minilm MODEL.safetensors TOKENS.npz OUTPUT.npy [THREADS [RUNS]]");
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [model, tokens, output, numbers @ ..] = &args[..] else { return Err(usage()) };
    let numbers = numbers.iter().map(|text| text.parse().map_err(|_| usage())).collect::<Result<Vec<usize>>>()?;

    let host = numbers.first().map_or_else(Host::new, |threads| Host::builder().threads(*threads).build());
    host.link("opdock_std", opdock_std_kernels::register)?;
    // SAFETY: whoever names a plugin asks for its code to run, and nobody changes the model while it is in use.
    let weights = unsafe { host.load_env().and_then(|()| formats::map_all(host.files(), model)) }?;
    let encoder = Encoder { host: host.clone(), weights: weights.into_iter().collect() };
    let ids = formats::read(host.files(), format!("{tokens}#input_ids"))?;
    let mask = formats::read(host.files(), format!("{tokens}#attention_mask"))?;

    formats::write(host.files(), output, &*encoder.encode(&ids, &mask)?)?;
    let mut times = Vec::new();
    for _ in 0..*numbers.get(1).unwrap_or(&1).max(&1) {
        let start = Instant::now();
        encoder.encode(&ids, &mask)?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    println!("{:.3} ms", times[times.len() / 2].as_secs_f64() * 1e3);
    Ok(())
}

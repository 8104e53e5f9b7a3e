//! Runs the standard ops for the differential tests in `python/differential`, over standard input and output.
//!
//! The first line out lists the schemas. After that, each request and each reply is a line of JSON, followed by the
//! elements of the numeric tensors that it names, in order.

use std::io::{BufRead, BufWriter, Read, Write, stdin, stdout};

use opdock_host::schema::{ArgSchema, AttrSchema};
use opdock_host::{AttrValue, DType, Host, OpSchema, Result, Shape, Tensor, TensorSpec};
use serde_json::{Value, json};

struct Driver {
    /// Hosts with one thread and with two.
    hosts: [Host; 2],
    /// The resource handles given out so far. One crosses the pipe as its index.
    handles: Vec<Tensor>,
}

fn main() {
    let hosts = [1, 2].map(|threads| {
        let host = Host::builder().threads(threads).build();
        host.link("opdock_std", opdock_std_kernels::register).unwrap();
        host
    });
    let (mut input, mut output) = (stdin().lock(), BufWriter::new(stdout().lock()));
    let mut reply: Value = hosts[0].ops().iter().map(|op| (op.name.clone(), describe(&hosts[0], op))).collect();
    let (mut driver, mut tensors) = (Driver { hosts, handles: Vec::new() }, Vec::<Tensor>::new());
    loop {
        writeln!(output, "{reply}").unwrap();
        for tensor in tensors.iter().filter(|tensor| tensor.dtype().is_plain()) {
            output.write_all(tensor.as_bytes().unwrap()).unwrap();
        }
        output.flush().unwrap();
        let mut line = String::new();
        if input.read_line(&mut line).unwrap() == 0 {
            return;
        }
        (reply, tensors) = driver.answer(&serde_json::from_str(&line).unwrap(), &mut input);
    }
}

impl Driver {
    /// Runs the op's shape function on each of the request's `views` of the inputs, and then the op.
    fn answer(&mut self, request: &Value, pipe: &mut impl Read) -> (Value, Vec<Tensor>) {
        let host = &self.hosts[number(&request["threads"]) - 1];
        let op = request["op"].as_str().unwrap();
        let schema = host.op(op).unwrap();
        let inputs: Vec<_> = items(&request["inputs"]).map(|tensor| self.receive(tensor, pipe)).collect();
        let attrs: Vec<_> = items(&request["attrs"])
            .map(|attr| (attr[0].as_str().unwrap(), &attr[1]))
            .map(|(name, value)| match value.as_str() {
                Some(text) => (name, schema.parse_attr(name, text).unwrap()),
                None => (name, AttrValue::Tensor(self.receive(value, pipe))),
            })
            .collect();

        let inferred: Vec<_> = items(&request["views"])
            .map(|view| {
                let specs: Vec<_> = items(view).zip(&inputs).map(|(known, input)| spec(known, input)).collect();
                let outputs = host.infer_shapes(op, &specs, &attrs);
                outcome(outputs.map(|outputs| outputs.iter().map(|output| json!(output.shape.dims())).collect()))
            })
            .collect();

        let types: Vec<_> = inputs.iter().map(|input| input.dtype()).collect();
        let outputs = host.prepare(op, &types, &attrs).and_then(|op| match request["donate"] == true {
            true => op.call_owned(inputs),
            false => op.call(&inputs.iter().map(Tensor::view).collect::<Vec<_>>()),
        });
        let tensors = outputs.as_deref().unwrap_or_default().to_vec();
        let outputs = outcome(outputs.map(|outputs| outputs.iter().map(|output| self.announce(output)).collect()));
        (json!({"inferred": inferred, "outputs": outputs}), tensors)
    }

    fn receive(&self, header: &Value, pipe: &mut impl Read) -> Tensor {
        let dims: Vec<_> = items(&header["dims"]).map(number).collect();
        match header["dtype"].as_str().unwrap().parse().unwrap() {
            DType::RESOURCE => self.handles[number(&header["handle"])].clone(),
            DType::STRING => {
                let strings: Vec<Vec<u8>> = serde_json::from_value(header["strings"].clone()).unwrap();
                Tensor::from_strings(&dims, strings).unwrap()
            }
            dtype => {
                let mut tensor = Tensor::zeros(dtype, &dims).unwrap();
                pipe.read_exact(tensor.as_mut_bytes().unwrap()).unwrap();
                tensor
            }
        }
    }

    fn announce(&mut self, tensor: &Tensor) -> Value {
        let mut header = json!({"dtype": tensor.dtype().to_string(), "dims": tensor.dims()});
        if tensor.dtype() == DType::RESOURCE {
            header["handle"] = self.handles.len().into();
            self.handles.push(tensor.clone());
        } else if let Ok(strings) = tensor.strings() {
            header["strings"] = strings.collect();
        }
        header
    }
}

/// What a shape function is told of `input`.
fn spec(known: &Value, input: &Tensor) -> TensorSpec {
    if known == "value" {
        return input.into();
    }
    let dims: Option<Vec<Option<usize>>> = serde_json::from_value(known.clone()).unwrap();
    TensorSpec::new(input.dtype(), dims.map_or(Shape::unknown(), Shape::new))
}

fn outcome(result: Result<Value>) -> Value {
    result.unwrap_or_else(|error| json!({"code": error.code().to_string(), "message": error.message()}))
}

fn describe(host: &Host, op: &OpSchema) -> Value {
    let names = |args: &[ArgSchema]| args.iter().map(ArgSchema::to_string).collect::<Value>();
    let attr = |attr: &AttrSchema| {
        let allowed: Value = attr.allowed.iter().map(AttrValue::to_string).collect();
        let default = attr.default.as_ref().map(AttrValue::to_string);
        (attr.name.clone(), json!({"kind": attr.type_name(), "allowed": allowed, "default": default}))
    };
    let constraint =
        |(attr, types): (String, Vec<DType>)| (attr, types.iter().map(DType::to_string).collect::<Value>());
    let kernels = host.kernels(&op.name).into_iter();
    json!({
        "inputs": names(&op.inputs),
        "outputs": names(&op.outputs),
        "attrs": op.attrs.iter().map(attr).collect::<Value>(),
        "is_stateful": op.is_stateful,
        "has_data_dependent_shape": op.has_data_dependent_shape,
        "kernels": kernels.map(|kernel| kernel.constraints.into_iter().map(constraint).collect::<Value>()).collect::<Value>(),
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

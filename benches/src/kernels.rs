//! The time of one op on tensors from files.

use opdock_host::{Host, Result, Tensor, formats};

use crate::median_ns;

/// Nanoseconds per call. The arguments are the inputs' files, `NAME=VALUE` attributes, and last a file for the result,
/// which the caller compares with the peer's.
pub(crate) fn measure(host: &Host, op: &str, args: &[&str]) -> Result<f64> {
    host.link("opdock_std", opdock_std_kernels::register)?;
    let (schema, mut inputs, mut attrs) = (host.op(op)?, Vec::new(), Vec::new());
    let (result, args) = args.split_last().ok_or_else(|| crate::unknown(op))?;
    for arg in args {
        match arg.split_once('=') {
            Some((name, text)) => attrs.push((name, schema.parse_attr(name, text)?)),
            None => inputs.push(formats::read(host.files(), arg)?),
        }
    }
    let op = host.prepare(op, &inputs.iter().map(|input| input.dtype()).collect::<Vec<_>>(), &attrs)?;
    let inputs: Vec<_> = inputs.iter().map(Tensor::view).collect();
    let time = median_ns(1, || op.call(&inputs).map(drop))?;
    formats::write(host.files(), result, &op.call(&inputs)?[0])?;
    Ok(time)
}

//! `CollectiveReduce`, the op through which the members of a team combine their tensors.

mod team;

use std::time::Duration;

use opdock_host::{AttrValue, Context, DType, Error, Host, OpSchema, Result, Tensor};
use opdock_plugin_api::ensure;

pub use self::team::Member;
use self::team::Seat;
use crate::context::Attrs;
use crate::graph::executor_op;

pub(crate) const REDUCE: &str = "CollectiveReduce";

pub(crate) fn schema() -> OpSchema {
    let attrs = [
        "T: {bfloat16, float, half, double, int32, int64}",
        "group_size: int >= 1",
        "group_key: int",
        "instance_key: int",
        "merge_op: {'Min', 'Max', 'Mul', 'Add'}",
        "final_op: {'Id', 'Div'}",
        "subdiv_offsets: list(int) = []",
        "wait_for: list(int) = []",
        "communication_hint: string = 'auto'",
        "timeout_seconds: float = 0",
    ];
    let mut schema = OpSchema::parse(REDUCE, &["input: T"], &["data: T"], &attrs).expect("the schema is valid");
    schema.is_stateful = true;
    schema
}

/// Each value of `merge_op`, with the op that merges two tensors.
const MERGES: [(&str, &str); 4] = [("Min", "Minimum"), ("Max", "Maximum"), ("Mul", "Mul"), ("Add", "AddV2")];

/// One use of the op.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Reduce {
    /// The keys of the group and of the instance.
    key: (i64, i64),
    size: usize,
    merge: &'static str,
    divides: bool,
    timeout: Option<Duration>,
}

impl Reduce {
    pub(crate) fn new(types: &[DType], attrs: Attrs) -> Result<Reduce> {
        let values = executor_op(REDUCE).expect("the executor has the op").resolve_attrs(types, attrs)?;
        let malformed = || Error::internal(format!("op {REDUCE} has attrs that its schema refuses"));
        use AttrValue::{Float, Int};
        let [_, Int(size), Int(group), Int(instance), merge, last, .., Float(seconds)] = &values[..] else {
            return Err(malformed());
        };
        ensure!(*seconds >= 0.0, "attr 'timeout_seconds' of op {REDUCE} is {seconds}, but cannot be below 0");
        Ok(Reduce {
            key: (*group, *instance),
            size: *size as usize,
            merge: MERGES.iter().find(|(name, _)| *merge == (*name).into()).ok_or_else(malformed)?.1,
            divides: *last == "Div".into(),
            timeout: Duration::try_from_secs_f64(*seconds).ok().filter(|timeout| !timeout.is_zero()),
        })
    }

    /// Waits for the rest of the group, and gives the result that they all share.
    pub(crate) fn run(&self, host: &Host, context: &Context, input: Tensor) -> Result<Tensor> {
        let result = match context.attachment::<Seat>() {
            _ if self.size == 1 => Ok(input),
            Some(seat) => seat.meet(self, input, context.cancellation(), |inputs| self.combine(host, inputs)),
            None => Err(Error::failed_precondition(format!(
                "a group of {} meets only on a parallel device, or among the members of a team",
                self.size
            ))),
        };
        result
            .map_err(|error| error.context(format_args!("op {REDUCE} (group {}, instance {})", self.key.0, self.key.1)))
    }

    fn combine(&self, host: &Host, inputs: Vec<Tensor>) -> Result<Tensor> {
        let (dtype, dims) = (inputs[0].dtype(), inputs[0].dims());
        for other in &inputs {
            let (its_type, its_dims) = (other.dtype(), other.dims());
            ensure!((its_type, its_dims) == (dtype, dims), "it is given {dtype}{dims:?} and {its_type}{its_dims:?}");
        }
        // 16-bit floats are rounded once, and their sum cannot overflow before it is divided.
        let wide = if [DType::F16, DType::BF16].contains(&dtype) { DType::F32 } else { dtype };
        let cast = |x: Tensor, to: DType| match x.dtype() == to {
            true => Ok(x),
            false => host.call("Cast", &[&x], &[("DstT", to.into())])?.one(),
        };
        let binary = |op, x, y| host.prepare_cached(op, &[wide, wide], &[])?.call_owned([x, cast(y, wide)?])?.one();
        let mut inputs = inputs.into_iter();
        let first = cast(inputs.next().expect("a group is not empty"), wide)?;
        let merged = inputs.try_fold(first, |merged, next| binary(self.merge, merged, next))?;
        let result = match (self.divides, self.size as i64) {
            (false, _) => merged,
            // No standard op divides integers and rounds towards zero.
            (true, size) if [DType::I32, DType::I64].contains(&dtype) => {
                let quotients = cast(merged.clone(), DType::I64)?.as_slice::<i64>()?.iter().map(|x| x / size).collect();
                Tensor::from_vec(merged.dims(), quotients)?
            }
            (true, size) => binary("RealDiv", merged, Tensor::scalar(size))?,
        };
        cast(result, dtype)
    }
}

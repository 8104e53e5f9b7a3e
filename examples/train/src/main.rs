//! Trains a small network, with the example plugin's `RmsNorm` in it, to tell three spirals apart.
//!
//!     OPDOCK_PLUGIN_PATH=target/dist/plugins train CHECKPOINT.safetensors STEPS
//!
//! The checkpoint is a URI of any scheme. If it exists, training resumes from it. It goes on until STEPS steps have
//! been taken in all, prints the loss of each, and replaces the checkpoint every 50 steps and at the end.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::process::ExitCode;

use opdock_graph::{Context, Eager, Tape, Value, Variable, trace};
use opdock_host::{Code, Error, Host, Result, Tensor, formats};

const POINTS: usize = 96;
const CLASSES: usize = 3;
const WIDTH: usize = 32;
const RATE: f32 = 0.05;
const MOMENTUM: f32 = 0.9;
const CHECKPOINT_EVERY: i64 = 50;

/// Each parameter's name and dims, and the middle and spread of its first values.
const PARAMETERS: [(&str, &[usize], f64, f64); 5] = [
    ("hidden.weight", &[2, WIDTH], 0.0, 1.0),
    ("hidden.bias", &[WIDTH], 0.0, 0.5),
    ("norm.weight", &[WIDTH], 1.0, 0.0),
    ("output.weight", &[WIDTH, CLASSES], 0.0, 0.2),
    ("output.bias", &[CLASSES], 0.0, 0.0),
];

/// The parameters, the velocity of each, and the number of steps taken.
type State = BTreeMap<String, Variable>;

fn velocity(parameter: &str) -> String {
    format!("{parameter}.velocity")
}

/// The points, and the class of each.
fn spirals() -> Result<[Value; 2]> {
    let point = |index: usize| {
        let radius = (index + 1) as f64 / POINTS as f64;
        let angle = TAU * (index % CLASSES) as f64 / CLASSES as f64 + 4.0 * radius;
        [angle.cos(), angle.sin()].map(|part| (radius * part) as f32)
    };
    let points = Tensor::from_vec(&[POINTS, 2], (0..POINTS).flat_map(point).collect())?;
    let classes = Tensor::from_vec(&[POINTS], (0..POINTS).map(|index| (index % CLASSES) as i32).collect())?;
    Ok([points.into(), classes.into()])
}

/// The mean cross-entropy.
fn loss(cx: &dyn Context, state: &State, points: &Value, classes: &Value) -> Result<Value> {
    let read = |name: &str| state[name].read(cx);
    let dense = |x: &Value, layer: &str| {
        let product = cx.op("MatMul", &[x, &read(&format!("{layer}.weight"))?], &[])?;
        cx.op("BiasAdd", &[&product, &read(&format!("{layer}.bias"))?], &[])
    };
    let normal = cx.op("RmsNorm", &[&dense(points, "hidden")?, &read("norm.weight")?], &[])?;
    let logs = cx.op("LogSoftmax", &[&dense(&cx.op("Gelu", &[&normal], &[])?, "output")?], &[])?;
    let of_class = cx.op("GatherV2", &[&logs, classes, &Value::scalar(1)], &[("batch_dims", 1.into())])?;
    cx.op("Neg", &[&cx.op("Mean", &[&of_class, &Value::scalar(0)], &[])?], &[])
}

/// One step of gradient descent with momentum. It gives the loss from before the step.
fn step(cx: &dyn Context, state: &State, points: &Value, classes: &Value) -> Result<Value> {
    let tape = Tape::new(cx);
    let loss = loss(&tape, state, points, classes)?;
    let gradients = tape.gradient(&[&loss], &PARAMETERS.map(|(name, ..)| state[name].handle()))?;
    for ((name, ..), gradient) in PARAMETERS.into_iter().zip(gradients) {
        let gradient = gradient.ok_or_else(|| Error::internal(format!("the loss does not depend on {name}")))?;
        let velocity = &state[&velocity(name)];
        let kept = cx.op("Mul", &[&velocity.read(cx)?, &Value::scalar(MOMENTUM)], &[])?;
        let new = cx.op("AddV2", &[&kept, &gradient], &[])?;
        velocity.assign(cx, &new)?;
        state[name].assign_sub(cx, &cx.op("Mul", &[&new, &Value::scalar(RATE)], &[])?)?;
    }
    state["step"].assign_add(cx, &Value::scalar(1_i64))?;
    Ok(loss)
}

fn first_state(eager: &Eager) -> Result<State> {
    let mut state = State::from([("step".into(), Variable::new(eager, &Value::scalar(0_i64))?)]);
    let mut noise = (1..).map(|count: u32| f64::from(count * count).sin());
    for (name, dims, middle, spread) in PARAMETERS {
        let values = noise.by_ref().take(dims.iter().product()).map(|noise| (middle + spread * noise) as f32);
        let first = Tensor::from_vec(dims, values.collect())?;
        state.insert(velocity(name), Variable::new(eager, &Tensor::zeros(first.dtype(), dims)?.into())?);
        state.insert(name.into(), Variable::new(eager, &first.into())?);
    }
    Ok(state)
}

fn restore(eager: &Eager, state: &State, checkpoint: &str) -> Result<()> {
    let mut saved: BTreeMap<_, _> = match formats::read_all(eager.host().files(), checkpoint) {
        Err(error) if error.code() == Code::NOT_FOUND => return Ok(()),
        saved => saved?.into_iter().collect(),
    };
    state.iter().try_for_each(|(name, variable)| {
        let tensor = saved.remove(name).ok_or_else(|| Error::not_found("there is no such tensor"));
        let restored = tensor.and_then(|tensor| variable.assign(eager, &tensor.into()));
        restored.map_err(|error| error.context(format_args!("{checkpoint}#{name}")))
    })
}

/// The old checkpoint stays until the new one is whole.
fn save(eager: &Eager, state: &State, checkpoint: &str) -> Result<()> {
    let values = state.values().map(|variable| variable.read(eager)).collect::<Result<Vec<_>>>()?;
    let named = state.keys().zip(&values).map(|(name, value)| Ok((name.as_str(), value.tensor()?.view())));
    formats::write_all(eager.host().files(), checkpoint, &named.collect::<Result<Vec<_>>>()?)
}

#[allow(unsafe_code)]
fn train(checkpoint: &str, steps: i64) -> Result<()> {
    let host = Host::new();
    host.link("opdock_std", opdock_std_kernels::register)?;
    // SAFETY: whoever sets OPDOCK_PLUGIN_PATH trusts the libraries in it.
    unsafe { host.load_env()? };
    let (eager, [points, classes]) = (Eager::new(&host), spirals()?);
    let state = first_state(&eager)?;
    restore(&eager, &state, checkpoint)?;

    // `step(&eager, ...)` would run op by op. Traced once, the step runs as one compiled plan.
    let parameters = [points.spec()?, classes.spec()?];
    trace(&eager, "Step", &parameters, |cx, batch| Ok(vec![step(cx, &state, &batch[0], &batch[1])?]))?;

    let taken: i64 = state["step"].read(&eager)?.tensor()?.scalar()?;
    for number in taken + 1..=steps {
        let loss: f32 = eager.op("Step", &[&points, &classes], &[])?.tensor()?.scalar()?;
        println!("step {number}: loss {loss}");
        if number % CHECKPOINT_EVERY == 0 {
            save(&eager, &state, checkpoint)?;
        }
    }
    save(&eager, &state, checkpoint)
}

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let ([checkpoint, _], Some(Ok(steps))) = (&args[..], args.last().map(|steps| steps.parse())) else {
        eprintln!("usage: train CHECKPOINT.safetensors STEPS");
        return ExitCode::from(2);
    };
    train(checkpoint, steps).map_or_else(
        |error| {
            eprintln!("error[{}]: {error}", error.code());
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

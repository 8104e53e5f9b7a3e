//! Every gradient rule: against finite differences, to the second order, and the same in each kind of context.

use std::collections::BTreeSet;

use opdock_check::Outcome;
use opdock_check::gradient::Checker;
use opdock_graph::{Context, Eager, Executor, Graph, Library, Session, Tape, Value};
use opdock_host::schema::{ArgSchema, ArgType, Gradient};
use opdock_host::{AttrValue, DType, Host, OpSchema, Result, Shape, Tensor};

use crate::Program;
use crate::rule_cases::{self, Case, floats};

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

fn host() -> Host {
    let host = Host::new();
    host.link("opdock_std", opdock_std_kernels::register).unwrap();
    host
}

fn is_float(dtype: DType) -> bool {
    FLOATS.contains(&dtype)
}

impl Case {
    fn forward(&self, cx: &dyn Context, inputs: &[Value]) -> Result<Vec<Value>> {
        cx.execute(self.op, &inputs.iter().collect::<Vec<_>>(), &self.attrs)
    }

    /// From the inputs and the outputs' gradients to the gradients of the inputs that are floats.
    fn backward(&self, cx: &dyn Context, all: &[Value]) -> Result<Vec<Value>> {
        let (inputs, seeds) = all.split_at(self.inputs.len());
        Ok(by_tape(cx, &|cx, inputs| self.forward(cx, inputs), inputs, seeds)?.into_iter().flatten().collect())
    }

    /// The inputs of [`backward`](Self::backward).
    fn with_seeds(&self, eager: &Eager) -> Vec<Tensor> {
        let outputs = run(eager, &|cx, inputs| self.forward(cx, inputs), &self.inputs).unwrap();
        let seeds = outputs.iter().map(|y| cast(eager, &floats(y.dims()), y.dtype()));
        self.inputs.iter().cloned().chain(seeds).collect()
    }

    fn gradients(&self, eager: &Eager, all: &[Tensor]) -> Vec<Tensor> {
        run(eager, &|cx, all| self.backward(cx, all), all).unwrap_or_else(|error| panic!("{self:?}: {error}"))
    }
}

fn lift(tensors: &[Tensor]) -> Vec<Value> {
    tensors.iter().cloned().map(Value::from).collect()
}

fn run(eager: &Eager, program: Program, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    program(eager, &lift(inputs))?.iter().map(|output| output.tensor().cloned()).collect()
}

fn cast(eager: &Eager, tensor: &Tensor, dtype: DType) -> Tensor {
    eager.host().call("Cast", &[tensor], &[("DstT", dtype.into())]).unwrap().one().unwrap()
}

/// A gradient, or `None`, for each input.
fn by_tape(cx: &dyn Context, program: Program, inputs: &[Value], seeds: &[Value]) -> Result<Vec<Option<Value>>> {
    let (tape, sources) = (Tape::new(cx), inputs.iter().filter(|x| is_float(x.dtype())).collect::<Vec<_>>());
    sources.iter().for_each(|source| tape.watch(source));
    let outputs = program(&tape, inputs)?;
    let (targets, seeds): (Vec<_>, Vec<_>) = outputs.iter().zip(seeds).unzip();
    let mut gradients = tape.gradient_with(&targets, &seeds, &sources)?.into_iter();
    Ok(inputs.iter().map(|x| if is_float(x.dtype()) { gradients.next().unwrap() } else { None }).collect())
}

fn check(eager: &Eager, case: &Case, program: Program, inputs: &[Tensor]) {
    let gradient = |inputs: &[Tensor], seeds: &[Tensor]| {
        let gradients = by_tape(eager, program, &lift(inputs), &lift(seeds))?;
        gradients.iter().map(|dx| dx.as_ref().map(|dx| dx.tensor().cloned()).transpose()).collect()
    };
    let outcome = Checker::new().check(inputs, |inputs| run(eager, program, inputs), gradient);
    assert_eq!(outcome, Ok(Outcome::Passed), "{case:?}");
}

#[track_caller]
fn assert_close(eager: &Eager, case: &Case, actual: &[Tensor], expected: &[Tensor], tolerance: f64) {
    assert_eq!(actual.len(), expected.len(), "{case:?}");
    for (actual, expected) in actual.iter().zip(expected) {
        assert_eq!(actual.dims(), expected.dims(), "{case:?}");
        let [actual, expected] = [actual, expected].map(|tensor| cast(eager, tensor, DType::F64));
        let (actual, expected) = (actual.as_slice::<f64>().unwrap(), expected.as_slice::<f64>().unwrap());
        let bound = tolerance * expected.iter().fold(1.0, |largest, x| x.abs().max(largest));
        assert!(
            actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= bound),
            "{case:?}: {actual:?}, not {expected:?}"
        );
    }
}

#[test]
fn every_rule_is_checked_and_the_manual_lists_the_ops_without_one() {
    let may_be_float = |schema: &OpSchema, args: &[ArgSchema]| {
        args.iter().any(|arg| match &arg.dtype {
            ArgType::Attr(attr) | ArgType::ListAttr(attr) => {
                let allowed = &schema.attr(attr).unwrap().allowed;
                allowed.is_empty() || allowed.contains(&AttrValue::Type(DType::F32))
            }
            fixed => FLOATS.iter().any(|dtype| *fixed == ArgType::Fixed(*dtype)),
        })
    };
    let (library, mut differentiable) = (Library::new(&host()), BTreeSet::new());
    let section =
        include_str!("../../../docs/standard-ops.md").split("\n## ").find(|text| text.starts_with("Gradients"));
    let listed: Vec<_> = section.unwrap().split(|letter: char| !letter.is_alphanumeric()).collect();
    for op in library.host().ops() {
        let has_rule = library.knows_gradient(&op.name).unwrap();
        // A name that starts with `_` belongs to a plan, which is never differentiated.
        assert!(op.name.starts_with('_') || has_rule != listed.contains(&&*op.name), "{}: {has_rule}", op.name);
        if has_rule
            && op.gradient != Gradient::NotDifferentiable
            && may_be_float(&op, &op.inputs)
            && may_be_float(&op, &op.outputs)
        {
            differentiable.insert(op.name.clone());
        }
    }
    assert_eq!(differentiable, rule_cases::all().iter().map(|case| case.op.to_string()).collect());
}

#[test]
fn every_rule_agrees_with_finite_differences() {
    let eager = Eager::new(&host());
    for case in rule_cases::all() {
        check(&eager, &case, &|cx, inputs| case.forward(cx, inputs), &case.inputs);
    }
}

#[test]
fn the_gradient_of_every_rule_agrees_with_finite_differences() {
    let eager = Eager::new(&host());
    for case in rule_cases::all() {
        check(&eager, &case, &|cx, all| case.backward(cx, all), &case.with_seeds(&eager));
    }
}

#[test]
fn reading_a_variable_agrees_with_finite_differences() {
    let (eager, start) = (Eager::new(&host()), floats(&[3]));
    let variable = opdock_graph::Variable::new(&eager, &start.clone().into()).unwrap();
    let product = |cx: &dyn Context, x: &[Tensor]| {
        variable.assign(&eager, &x[0].clone().into())?;
        cx.op("Mul", &[&variable.read(cx)?, &variable.read(cx)?], &[])
    };
    let gradient = |x: &[Tensor], seeds: &[Tensor]| {
        let tape = Tape::new(&eager);
        let gradient = tape.gradient_with(&[&product(&tape, x)?], &[&lift(seeds)[0]], &[variable.handle()])?;
        Ok(vec![Some(gradient[0].as_ref().unwrap().tensor()?.clone())])
    };
    let outcome = Checker::new().check(&[start], |x| Ok(vec![product(&eager, x)?.tensor()?.clone()]), gradient);
    assert_eq!(outcome, Ok(Outcome::Passed));
}

#[test]
fn a_graph_gets_the_same_gradients_however_little_it_knows_of_its_inputs() {
    let eager = Eager::new(&host());
    let levels: [fn(&Tensor) -> Shape; 4] = [
        |x| x.dims().into(),
        |x| Shape::new(x.dims().iter().enumerate().map(|(axis, dim)| (axis > 0).then_some(*dim))),
        |x| Shape::new(vec![None; x.rank()]),
        |_| Shape::unknown(),
    ];
    for case in rule_cases::all().into_iter().chain(rule_cases::extremes()) {
        let all = case.with_seeds(&eager);
        let expected = case.gradients(&eager, &all);
        for (level, shape) in levels.iter().enumerate() {
            let (graph, mut feeds) = (Graph::new(eager.host()), Vec::new());
            let add = |(index, x): (usize, &Tensor)| match level < 2 && !is_float(x.dtype()) {
                true => graph.constant(x.clone()).unwrap(),
                false => {
                    feeds.push_mut((graph.placeholder(&format!("x{index}"), x.dtype(), shape(x)).unwrap(), x.clone())).0
                }
            };
            let tensors: Vec<_> = all.iter().enumerate().map(add).collect();
            let (inputs, seeds) = tensors.split_at(case.inputs.len());
            let outputs: Vec<_> = graph.add(case.op, inputs, &case.attrs).unwrap().outputs().collect();
            let sources: Vec<_> = inputs.iter().copied().filter(|x| is_float(graph.spec(*x).unwrap().dtype)).collect();
            let results = graph.gradients_with(&outputs, Some(seeds), &sources, None).and_then(|gradients| {
                let gradients: Vec<_> = gradients.into_iter().map(Option::unwrap).collect();
                for (x, dx) in sources.iter().zip(&gradients).filter(|_| level == 0) {
                    assert_eq!(graph.spec(*dx)?.shape, graph.spec(*x)?.shape, "{case:?}");
                }
                Session::new(&graph).run(feeds, &gradients)
            });
            let results = results.unwrap_or_else(|error| panic!("{case:?} at level {level}: {error}"));
            assert!(results == expected, "{case:?} at level {level}");
        }
    }
}

#[test]
fn an_asynchronous_context_gets_the_same_gradients() {
    let eager = Eager::new(&host());
    let queued = eager.with_executor(Executor::asynchronous(4));
    for case in rule_cases::all().into_iter().chain(rule_cases::extremes()) {
        let all = case.with_seeds(&eager);
        assert!(case.gradients(&queued, &all) == case.gradients(&eager, &all), "{case:?}");
    }
}

#[test]
fn narrower_floats_get_gradients_of_their_own_type() {
    let eager = Eager::new(&host());
    for case in rule_cases::all().into_iter().filter(|case| case.op != "Cast") {
        for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F16, 1e-2), (DType::BF16, 5e-2)] {
            let convert = |all: &[Tensor], to| {
                all.iter()
                    .map(|x| if is_float(x.dtype()) { cast(&eager, x, to) } else { x.clone() })
                    .collect::<Vec<_>>()
            };
            let narrow = convert(&case.with_seeds(&eager), dtype);
            let actual = case.gradients(&eager, &narrow);
            assert!(actual.iter().all(|dx| dx.dtype() == dtype), "{case:?}");
            assert_close(&eager, &case, &actual, &case.gradients(&eager, &convert(&narrow, DType::F64)), tolerance);
        }
    }
}

#[test]
fn kinks_ties_and_overflows_have_the_documented_gradients() {
    let eager = Eager::new(&host());
    let vector = |values: &[f64]| Tensor::from_slice(&[values.len()], values).unwrap();
    let half = |tensor: Tensor| cast(&eager, &tensor, DType::F16);
    let expect = |op, inputs: &[Tensor], attrs: &[_], seed: Tensor, expected: &[Tensor]| {
        let case = Case { op, inputs: inputs.to_vec(), attrs: attrs.to_vec() };
        assert_close(&eager, &case, &case.gradients(&eager, &[inputs, &[seed]].concat()), expected, 1e-3);
    };
    let [zero, one, two] = [0.0, 1.0, 2.0].map(|value| vector(&[value]));
    for op in ["Relu", "Abs", "Sign"] {
        expect(op, &[vector(&[0.0])], &[], one.clone(), &[vector(&[0.0])]);
    }
    for op in ["Maximum", "Minimum"] {
        expect(op, &[two.clone(), two.clone()], &[], one.clone(), &[one.clone(), zero.clone()]);
    }
    let axis = Tensor::scalar(0);
    expect("Max", &[vector(&[3.0, 1.0, 3.0]), axis.clone()], &[], Tensor::scalar(1.0), &[vector(&[0.5, 0.0, 0.5])]);
    let (bases, exponents) = (vector(&[0.0, 0.0, -3.0]), vector(&[0.0, 2.0, 2.0]));
    expect("Pow", &[bases, exponents], &[], vector(&[1.0; 3]), &[vector(&[0.0, 0.0, -6.0]), vector(&[0.0; 3])]);

    // The count, and the square, are more than a half can hold.
    let (many, seed) = (half(vector(&[1.0; 80_000])), half(Tensor::scalar(40_000.0)));
    expect("Mean", &[many, axis], &[], seed, &[vector(&[0.5; 80_000])]);
    let (large, approximate) = (half(vector(&[300.0, -300.0])), [("approximate", true.into())]);
    expect("Gelu", &[large], &approximate, half(vector(&[1.0, 1.0])), &[vector(&[1.0, 0.0])]);
}

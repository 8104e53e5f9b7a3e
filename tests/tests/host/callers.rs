//! Calls from a program that brings its own memory and threads, as a framework does.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use opdock_host::{Caller, Code, DType, Error, Lent, Result, Tensor, ThreadPool};
use opdock_tests::assert_fails;

use crate::host;

/// Keeps each output in a tensor of its own, with the inputs that were offered for it.
#[derive(Default)]
struct Framework {
    outputs: RefCell<Vec<(Tensor, u64)>>,
    threads: Option<usize>,
    pool: Option<Spawner>,
}

/// Counts the threads that it starts.
#[derive(Default)]
struct Spawner(AtomicUsize);

impl ThreadPool for Spawner {
    fn spread(&self, helpers: usize, work: Arc<dyn Fn() + Send + Sync>) {
        self.0.fetch_add(helpers, Ordering::Relaxed);
        std::iter::repeat_n(work, helpers).for_each(|work| drop(std::thread::spawn(move || work())));
    }
}

// SAFETY: each output is a new tensor, which the framework keeps.
unsafe impl Caller for Framework {
    fn output(&self, _: usize, dtype: DType, dims: &[usize], reuse: u64) -> Result<*mut u8> {
        if dims.contains(&13) {
            return Err(Error::resource_exhausted("no room for 13"));
        }
        let mut outputs = self.outputs.borrow_mut();
        Ok(outputs.push_mut((Tensor::zeros(dtype, dims)?, reuse)).0.as_mut_bytes()?.as_mut_ptr())
    }

    fn receive(&self, _: usize, tensor: Tensor) -> Result<()> {
        self.outputs.borrow_mut().push((tensor, 0));
        Ok(())
    }

    fn threads(&self) -> usize {
        self.threads.unwrap_or(usize::MAX)
    }

    fn pool(&self) -> Option<&dyn ThreadPool> {
        self.pool.as_ref().map(|pool| pool as _)
    }
}

fn lend<'a>(dims: &'a [usize], values: &'a [f32]) -> Lent<'a> {
    assert_eq!(dims.iter().product::<usize>(), values.len());
    // SAFETY: the view borrows the values.
    unsafe { Lent::new(DType::F32, dims, values.as_ptr().cast()) }.unwrap()
}

#[test]
fn outputs_lie_in_the_callers_memory_and_only_a_lone_input_is_offered() {
    let op = host().prepare("NegateBoth", &[DType::F32; 2], &[]).unwrap();
    let (a, b, framework) = (lend(&[2], &[1.0, 2.0]), lend(&[1], &[3.0]), Framework::default());
    op.call_with(&[&a, &b], &framework).unwrap();
    op.call_with(&[&b, &b], &framework).unwrap();
    let (first, second) = (crate::floats(&[-1.0, -2.0]), crate::floats(&[-3.0]));
    assert_eq!(framework.outputs.take(), [(first, 0b01), (second.clone(), 0b10), (second.clone(), 0), (second, 0)]);
    assert_fails(op.call_with(&[&a, &lend(&[13], &[0.0; 13])], &framework), Code::RESOURCE_EXHAUSTED, &["no room"]);
}

#[test]
fn a_kernel_that_keeps_a_lent_input_has_a_copy_and_strings_are_handed_over() {
    let (host, framework) = (host(), Framework::default());
    let previous = host.prepare("Previous", &[DType::F32], &[]).unwrap();
    let mut values = [1.0, 2.0];
    previous.call_with(&[&lend(&[2], &values)], &framework).unwrap();
    values = [3.0, 4.0];
    previous.call_with(&[&lend(&[2], &values)], &framework).unwrap();
    assert_eq!(framework.outputs.take()[1].0, crate::floats(&[1.0, 2.0]));

    let split = host.prepare("SplitWords", &[DType::STRING], &[]).unwrap();
    split.call_with(&[&Tensor::from_strings(&[], ["a b"]).unwrap()], &framework).unwrap();
    assert_eq!(framework.outputs.take()[0].0, Tensor::from_strings(&[2], ["a", "b"]).unwrap());
}

#[test]
fn the_caller_limits_the_threads_or_brings_its_own() {
    let meet = host().prepare("Meet", &[], &[]).unwrap();
    for (threads, met) in [(1, false), (2, true)] {
        let framework = Framework { threads: Some(threads), pool: Some(Spawner::default()), ..Framework::default() };
        meet.call_with(&[], &framework).unwrap();
        assert_eq!(framework.outputs.take()[0].0, Tensor::scalar(met));
        assert_eq!(framework.pool.unwrap().0.into_inner(), threads - 1);
    }
}

#[test]
fn memory_that_is_not_aligned_cannot_be_lent() {
    let bytes = [0_u32; 2];
    // SAFETY: there are four bytes after the first.
    let lent = unsafe { Lent::new(DType::F32, &[1], bytes.as_ptr().cast::<u8>().add(1)) };
    assert_fails(lent, Code::INVALID_ARGUMENT, &["not aligned for float"]);
}

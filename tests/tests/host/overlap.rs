//! Whether views share elements, against a list of their bytes.

#![allow(unsafe_code)]

use std::collections::BTreeSet;

use opdock_host::overlap::{repeats_elements, shares_elements};
use opdock_host::{DType, Lent};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

static MEMORY: [u64; 1024] = [0; 1024];

#[derive(Clone, Debug)]
struct Layout {
    dtype: DType,
    /// In elements from the middle of the memory.
    first: isize,
    dims: Vec<usize>,
    strides: Vec<isize>,
}

impl Layout {
    fn view(&self) -> Lent<'_> {
        let first = MEMORY[512..].as_ptr().cast::<u8>().wrapping_offset(self.first * self.dtype.size() as isize);
        // SAFETY: no layout reaches further than 4,096 bytes from the middle.
        unsafe { Lent::strided(self.dtype, &self.dims, &self.strides, first) }.unwrap()
    }

    fn bytes(&self) -> Vec<isize> {
        let size = self.dtype.size() as isize;
        let elements = self.dims.iter().zip(&self.strides).fold(vec![self.first], |starts, (dim, stride)| {
            starts.iter().flat_map(|start| (0..*dim as isize).map(move |index| start + index * stride)).collect()
        });
        elements.iter().flat_map(|element| element * size..(element + 1) * size).collect()
    }
}

fn layouts() -> impl Strategy<Value = Layout> {
    let types = proptest::sample::select(vec![DType::U8, DType::F16, DType::F32, DType::F64]);
    (types, -12_isize..12, proptest::collection::vec((0_usize..5, -13_isize..14), 0..4)).prop_map(
        |(dtype, first, axes)| {
            let (dims, strides) = axes.into_iter().unzip();
            Layout { dtype, first, dims, strides }
        },
    )
}

proptest! {
    #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_answers_are_exact(a in layouts(), b in layouts()) {
        let own = BTreeSet::from_iter(a.bytes());
        prop_assert_eq!(repeats_elements(&a.view()), own.len() < a.bytes().len());
        prop_assert_eq!(shares_elements(&a.view(), &b.view()), b.bytes().iter().any(|byte| own.contains(byte)));
    }
}

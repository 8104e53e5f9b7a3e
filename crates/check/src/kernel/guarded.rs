//! Memory for inputs and outputs that lies between margins, all filled with a chosen byte.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use opdock_host::{Allocator, DType, Device, Error, Lent, LentMut, Result, Tensor};
use opdock_plugin_api::strides::{self, Direction};

const ALIGN: usize = 64;
/// The most that one call may allocate at once.
const MAX_SIZE: usize = 256 << 20;

pub(super) struct Block {
    memory: NonNull<[u8]>,
    start: usize,
    pub(super) size: usize,
    fill: u8,
}

// SAFETY: a block owns its memory, and is read only between the calls that write to it.
unsafe impl Send for Block {}
// SAFETY: a shared reference only reads the memory, or gives its address to the one call that it is lent to.
unsafe impl Sync for Block {}

impl Block {
    /// `size` bytes that start `skew` bytes after a multiple of 64.
    fn new(size: usize, skew: usize, fill: u8) -> Block {
        let margin = size.saturating_mul(2).clamp(4 << 10, 1 << 20).next_multiple_of(ALIGN);
        let memory = NonNull::from(Box::leak(vec![fill; size + 2 * (margin + ALIGN)].into_boxed_slice()));
        Block { memory, start: memory.cast::<u8>().align_offset(ALIGN) + margin + skew, size, fill }
    }

    pub(super) fn address(&self) -> NonNull<u8> {
        // SAFETY: the start lies within the memory.
        unsafe { self.memory.cast().add(self.start) }
    }

    /// Says where the margins have been written to, if the first `size` bytes are all that was to be written.
    pub(super) fn overrun(&self, size: usize) -> Option<String> {
        // SAFETY: the memory is initialised, and the call that it was lent to has returned.
        let (before, rest) = unsafe { self.memory.as_ref() }.split_at(self.start);
        // Comparing a slice with itself, moved by one, is a single `memcmp`.
        let is_touched = |margin: &&[u8]| margin[0] != self.fill || margin[1..] != margin[..margin.len() - 1];
        let is_written = |byte: &u8| *byte != self.fill;
        if let Some(after) = Some(&rest[size..]).filter(is_touched) {
            return Some(format!("up to {} bytes past the end", after.iter().rposition(is_written)? + 1));
        }
        Some(format!(
            "up to {} bytes before the start",
            self.start - Some(before).filter(is_touched)?.iter().position(is_written)?
        ))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the memory is a box that `new` leaked, and its last user has gone.
        drop(unsafe { Box::from_raw(self.memory.as_ptr()) });
    }
}

/// A copy of a tensor of numbers in any layout, aligned for its element and no more, since a framework's may be.
pub(super) struct Input {
    block: Block,
    dtype: DType,
    dims: Vec<usize>,
    strides: Vec<isize>,
    /// How many elements of the block lie before the first of the tensor.
    before: usize,
}

impl Input {
    pub(super) fn new(tensor: &Tensor, strides: Vec<isize>, fill: u8) -> Result<Input> {
        let (dtype, dims) = (tensor.dtype(), tensor.dims().to_vec());
        let reach = |sign: isize| -> usize {
            let axes = dims.iter().zip(&strides).filter(|(_, stride)| stride.signum() == sign);
            axes.map(|(dim, stride)| (dim - 1) * stride.unsigned_abs()).sum()
        };
        let (before, len) = if tensor.is_empty() { (0, 0) } else { (reach(-1), reach(-1) + 1 + reach(1)) };
        let mut input =
            Input { block: Block::new(len * dtype.size(), dtype.size(), fill), dtype, dims, strides, before };
        input.write(tensor.as_bytes()?);
        Ok(input)
    }

    fn first(&self) -> *mut u8 {
        self.block.address().as_ptr().wrapping_add(self.before * self.dtype.size())
    }

    fn byte_len(&self) -> usize {
        self.dims.iter().product::<usize>() * self.dtype.size()
    }

    fn write(&mut self, dense: &[u8]) {
        assert_eq!(dense.len(), self.byte_len());
        let (size, source) = (self.dtype.size(), dense.as_ptr().cast_mut());
        // SAFETY: the block has room for all that the strides reach, and `dense`, which is only read, has each element.
        unsafe { strides::copy(Direction::Scatter, size, &self.dims, &self.strides, self.first(), source) };
    }

    pub(super) fn lend(&self) -> Result<Lent<'_>> {
        // SAFETY: the block holds the elements. Only a faulty kernel changes them, while we hold no reference to them.
        unsafe { Lent::strided(self.dtype, &self.dims, &self.strides, self.first()) }
    }

    pub(super) fn lend_mut(&mut self) -> Result<LentMut<'_>> {
        // SAFETY: the block holds the elements, and is borrowed mutably for as long as the view.
        unsafe { LentMut::strided(self.dtype, &self.dims, &self.strides, self.first()) }
    }

    /// What it holds now, and where anything but its elements has been written to.
    pub(super) fn finish(mut self) -> Result<(Tensor, Option<String>)> {
        let contents = Tensor::copy_of(&*self.lend()?)?;
        let mut overrun = self.block.overrun(self.block.size);
        if overrun.is_none() && self.block.size > self.byte_len() {
            self.write(&vec![self.block.fill; self.byte_len()]);
            overrun = self.block.overrun(0).map(|_| "between the elements".into());
        }
        Ok((contents, overrun))
    }
}

/// Gives outputs and scratch memory, and keeps all of it for a look afterwards.
pub(super) struct Guarded {
    fill: u8,
    blocks: Mutex<Vec<Arc<Block>>>,
}

impl Guarded {
    pub(super) fn new(fill: u8) -> Arc<Guarded> {
        Arc::new(Guarded { fill, blocks: Mutex::default() })
    }

    pub(super) fn blocks(&self) -> Vec<Arc<Block>> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

// SAFETY: each block is new, aligned and of the size asked for, and lives as long as the allocator.
unsafe impl Allocator for Guarded {
    fn device(&self) -> Device {
        Device::CPU
    }

    fn allocate(&self, size: usize) -> Result<NonNull<u8>> {
        if size > MAX_SIZE {
            return Err(Error::resource_exhausted(format!("a check gives at most {MAX_SIZE} bytes, not {size}")));
        }
        let mut blocks = self.blocks.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(blocks.push_mut(Arc::new(Block::new(size, 0, self.fill))).address())
    }

    unsafe fn deallocate(&self, _: NonNull<u8>, _: usize) {}
}

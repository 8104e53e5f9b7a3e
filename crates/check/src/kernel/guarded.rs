//! Memory for inputs and outputs that lies between margins, all filled with a chosen byte.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use opdock_host::{Allocator, Device, Error, Result, Tensor};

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
// SAFETY: as above.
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
    pub(super) fn trespass(&self, size: usize) -> Option<String> {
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

/// A copy of a tensor of numbers, aligned for its element and no more, since a framework's may be.
pub(super) fn input(tensor: &Tensor, fill: u8) -> Result<(Tensor, Arc<Block>)> {
    let bytes = tensor.as_bytes()?;
    let block = Arc::new(Block::new(bytes.len(), tensor.dtype().size(), fill));
    // SAFETY: the block has room for the bytes, and the tensor keeps it alive. Only a faulty kernel changes them, during
    // a call, when we hold no reference to them.
    unsafe {
        block.address().as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        Ok((Tensor::from_raw_parts(tensor.dtype(), tensor.dims(), block.address().as_ptr(), block.clone())?, block))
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

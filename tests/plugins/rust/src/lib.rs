//! Rust plugins that exist to be tested, one shared library per example, and an allocator that one of them and its
//! test both use.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicI64, Ordering};

/// Marks each block with a tag, aborts if it is handed a block with another, and counts the blocks in use.
pub struct Tagging(u64, AtomicI64);

impl Tagging {
    /// An allocator with this tag.
    pub const fn new(tag: u64) -> Tagging {
        Tagging(tag, AtomicI64::new(0))
    }

    /// How many blocks are in use.
    pub fn live_blocks(&self) -> i64 {
        self.1.load(Ordering::Relaxed)
    }
}

/// The layout with room for the tag in front, and the offset of the caller's part.
fn tagged(layout: Layout) -> (Layout, usize) {
    Layout::new::<u64>().extend(layout).expect("a block this large cannot be had anyway")
}

// SAFETY: each block is the tail of one from the system's allocator, and goes back to it with the same layout.
unsafe impl GlobalAlloc for Tagging {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (whole, offset) = tagged(layout);
        self.1.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the layout is not empty, and starts with room for the tag.
        unsafe {
            let block = System.alloc(whole);
            assert!(!block.is_null());
            block.cast::<u64>().write(self.0);
            block.add(offset)
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (whole, offset) = tagged(layout);
        self.1.fetch_sub(1, Ordering::Relaxed);
        // SAFETY: the block came from a `Tagging`, this one or another, with this layout.
        unsafe {
            if block.sub(offset).cast::<u64>().read() != self.0 {
                std::process::abort();
            }
            System.dealloc(block.sub(offset), whole);
        }
    }
}

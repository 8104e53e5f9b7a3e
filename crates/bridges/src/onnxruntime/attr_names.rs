//! The names of a node's attributes. ONNX Runtime tells a kernel whether its node has an attribute of a given name, but
//! lists them only for an execution provider, which a custom-op library cannot add to every session.
//!
//! So candidates come from the memory of the node, where they are the keys of a `std::unordered_map`. The system does the
//! reading, so a wrong guess about the layout cannot fault, and the caller has ONNX Runtime confirm each candidate. With
//! another layout than libstdc++'s, or without `/proc`, there are none.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use ort_sys::OrtKernelInfo;

const WORD: usize = size_of::<usize>();
/// More than a node takes up.
const NODE_WORDS: usize = 128;
const MAX_ATTRS: usize = 1024;
const MAX_NAME: usize = 256;

/// Texts that may be names of the node's attributes.
pub(super) fn candidates(info: *const OrtKernelInfo) -> Vec<CString> {
    let Ok(memory) = File::open("/proc/self/mem").map(Memory) else { return Vec::new() };
    // The kernel's description starts with a pointer to a context, and that with a pointer to the node.
    let node = memory.word(info.addr()).and_then(|context| memory.word(context));
    let words = node.map_or_else(Vec::new, |node| memory.words(node, NODE_WORDS));
    // A map has its first entry, its length, and its load factor in a row.
    let maps = words.array_windows().filter(|[_, _, factor]| *factor as u32 == 1.0_f32.to_bits());
    // An entry starts with the next one, and goes on with its key's pointer to the characters.
    let entries = maps.flat_map(|&[first, len, _]| {
        std::iter::successors(Some(first), |entry| memory.word(*entry)).take(len.min(MAX_ATTRS))
    });
    entries.filter_map(|entry| memory.text(memory.word(entry.checked_add(WORD)?)?)).collect()
}

/// The memory of this process. A read ends where nothing is mapped.
struct Memory(File);

impl Memory {
    fn bytes(&self, address: usize, len: usize) -> Vec<u8> {
        let (mut file, mut bytes) = (&self.0, vec![0; len]);
        let len = file.seek(SeekFrom::Start(address as u64)).and_then(|_| file.read(&mut bytes)).unwrap_or(0);
        bytes.truncate(len);
        bytes
    }

    fn words(&self, address: usize, count: usize) -> Vec<usize> {
        self.bytes(address, count * WORD).as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word)).collect()
    }

    fn word(&self, address: usize) -> Option<usize> {
        self.words(address, 1).pop()
    }

    fn text(&self, address: usize) -> Option<CString> {
        CStr::from_bytes_until_nul(&self.bytes(address, MAX_NAME)).ok().map(CString::from)
    }
}

//! Strings as they are stored: the length of each as a varint, a checksum of the lengths, and then their bytes.

use super::checksum::Checksum;

/// The `count` strings in `bytes`, unless they are malformed or do not match `stored`, the checksum of the tensor.
pub(super) fn split(mut bytes: &[u8], count: usize, stored: u32) -> Option<Vec<Vec<u8>>> {
    let (mut lengths, mut checksum) = (Vec::new(), Checksum::default());
    for _ in 0..count {
        let length = prost::decode_length_delimiter(&mut bytes).ok()?;
        // Both checksums take a length as a number of 32 bits, or of 64 if it needs them.
        let width = if u32::try_from(length).is_ok() { 4 } else { 8 };
        checksum = checksum.and(&(length as u64).to_le_bytes()[..width]);
        lengths.push(length);
    }
    let (of_lengths, mut text) = bytes.split_first_chunk()?;
    if !checksum.is(u32::from_le_bytes(*of_lengths)) || !checksum.and(bytes).is(stored) {
        return None;
    }
    let values: Option<_> = lengths.into_iter().map(|length| text.split_off(..length).map(Vec::from)).collect();
    values.filter(|_| text.is_empty())
}

//! The checksums in a checkpoint.

/// A CRC-32C of the bytes so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Checksum(u32);

impl Checksum {
    #[must_use]
    pub(super) fn and(self, bytes: &[u8]) -> Checksum {
        Checksum(crc32c::crc32c_append(self.0, bytes))
    }

    /// It is stored rotated and shifted, so that a checksum of bytes that hold one stays strong.
    pub(super) fn is(self, stored: u32) -> bool {
        self.0.rotate_right(15).wrapping_add(0xa282_ead8) == stored
    }
}

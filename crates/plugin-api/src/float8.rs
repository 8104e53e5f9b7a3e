//! The floats of 8 bits. Their conversions have no branch that cannot become a select, so loops over them vectorise.

use std::fmt;

/// Each row gives a type, the bits of its mantissa, the bias of its exponent, the bits of the first value that is not
/// finite, and what that stands for.
macro_rules! float8 {
    ($($(#[$doc:meta])* $name:ident: $mantissa:literal, $bias:literal, $overflow:literal => $beyond:expr;)*) => {$(
        $(#[$doc])*
        #[allow(non_camel_case_types)]
        #[repr(transparent)]
        #[derive(Clone, Copy, Default)]
        pub struct $name(u8);

        impl $name {
            /// The value with these bits.
            #[inline(always)]
            pub const fn from_bits(bits: u8) -> $name {
                $name(bits)
            }

            /// Its bits.
            #[inline(always)]
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// Converts without loss.
            #[inline(always)]
            pub fn to_f32(self) -> f32 {
                let (sign, size) = (u32::from(self.0 & 0x80) << 24, u32::from(self.0 & 0x7f));
                let size = match size {
                    _ if size > $overflow => f32::NAN,
                    _ if size == $overflow => $beyond,
                    _ if size < 1 << $mantissa => size as i32 as f32 * power_of_two(1 - $bias - $mantissa),
                    _ => f32::from_bits((size << (23 - $mantissa)) + ((127 - $bias) << 23)),
                };
                f32::from_bits(sign | size.to_bits())
            }

            /// Rounds to the nearest value, and a tie to the even one, as PyTorch and NumPy do.
            #[inline(always)]
            pub fn from_f32(wide: f32) -> $name {
                const DROPPED: u32 = 23 - $mantissa;
                let (sign, size) = ((wide.to_bits() >> 24) & 0x80, wide.abs());
                // Floats just above this are as far apart as the subnormals, so the addition does the rounding.
                let anchor = power_of_two(24 - $bias - $mantissa);
                let subnormal = (size + anchor).to_bits().wrapping_sub(anchor.to_bits());
                let to_even = (1 << (DROPPED - 1)) - 1 + ((size.to_bits() >> DROPPED) & 1);
                let normal = size.to_bits().wrapping_sub((127 - $bias) << 23).wrapping_add(to_even) >> DROPPED;
                let bits = match size {
                    _ if size.is_nan() => 0x7f,
                    _ if size < power_of_two(1 - $bias) => subnormal,
                    _ => normal.min($overflow),
                };
                $name((sign | bits) as u8)
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &$name) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }
    )*};
}

float8! {
    /// `float8_e4m3fn`, which reaches 448 and has no infinity: what is too large for it becomes NaN.
    f8e4m3fn: 3, 7, 0x7f => f32::NAN;
    /// `float8_e5m2`, which reaches 57,344.
    f8e5m2: 2, 15, 0x7c => f32::INFINITY;
}

#[inline(always)]
const fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((127 + exponent) as u32) << 23)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{f16, for_types};

    #[test]
    fn the_values_are_those_of_the_formats() {
        let e4m3 = [0x01, 0x08, 0x38, 0x7e, 0xb8].map(|bits| f8e4m3fn::from_bits(bits).to_f32());
        assert_eq!(e4m3, [1.0 / 512.0, 1.0 / 64.0, 1.0, 448.0, -1.0]);
        for bits in 0..=u8::MAX {
            let (own, half) = (f8e5m2::from_bits(bits).to_f32(), f16::from_bits(u16::from(bits) << 8).to_f32());
            assert!(own.to_bits() == half.to_bits() || (own.is_nan() && half.is_nan()), "{bits:#x}");
        }
    }

    #[test]
    fn each_tie_goes_to_the_even_neighbour() {
        for_types!(T in [f8e4m3fn, f8e5m2] {
            for bits in (0..0x7f).filter(|bits| T::from_bits(bits + 1).to_f32().is_finite()) {
                let (low, high) = (T::from_bits(bits).to_f32(), T::from_bits(bits + 1).to_f32());
                let tie = (low + high) / 2.0;
                let rounded = [low, tie.next_down(), tie, tie.next_up(), -high].map(|v| T::from_f32(v).to_bits());
                assert_eq!(rounded, [bits, bits, bits + bits % 2, bits + 1, 0x80 | (bits + 1)]);
            }
            assert!(T::from_f32(f32::NAN).to_f32().is_nan());
        });
    }

    #[test]
    fn what_is_too_large_is_not_finite() {
        assert_eq!(f8e4m3fn::from_f32(464.0).to_f32(), 448.0);
        assert!([465.0, 1e30, f32::INFINITY].iter().all(|v| f8e4m3fn::from_f32(*v).to_f32().is_nan()));
        assert_eq!([61439.0, 61440.0].map(|v| f8e5m2::from_f32(v).to_f32()), [57344.0, f32::INFINITY]);
    }
}

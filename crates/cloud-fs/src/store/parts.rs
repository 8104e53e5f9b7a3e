//! The sizes of the parts in which a large object is uploaded.

use std::ops::Range;

use opdock_plugin_api::{Error, Result};

pub(super) const MAX_PARTS: usize = 10_000;
/// S3's limits. Only the last part may be smaller.
const SMALLEST: u64 = 5 << 20;
const LARGEST: u64 = 5 << 30;
/// A server copies this much well within its time.
const LARGEST_COPIED: u64 = 1 << 30;

#[derive(Clone, Copy)]
pub(crate) struct Parts {
    /// For a server that wants all parts but the last of one size.
    fixed_size: Option<usize>,
    /// Whether the server can fill a part from an object that it has.
    pub(super) can_be_copied: bool,
}

impl Parts {
    pub(super) fn new(option: Option<&str>) -> Result<Parts> {
        let parse =
            |text: &str| text.parse().ok().filter(|size: &usize| (SMALLEST..=LARGEST).contains(&(*size as u64)));
        let refusal =
            || Error::invalid_argument("the option 'part_size' has to be a number of bytes from 5 MiB to 5 GiB");
        Ok(Parts { fixed_size: option.map(|text| parse(text).ok_or_else(refusal)).transpose()?, can_be_copied: false })
    }

    /// For an object that is expected to have this size: parts of one size, with room for it to have grown.
    pub(super) fn for_size(self, size: u64) -> Parts {
        let needed = (size / (MAX_PARTS as u64 * 9 / 10)).min(LARGEST) as usize;
        if needed > self.size(0) { Parts { fixed_size: Some(needed), ..self } } else { self }
    }

    /// Where the total is not known, half of the parts are small, and then each 500 are twice as large.
    pub(super) fn size(self, index: usize) -> usize {
        let doublings = (index / 500).saturating_sub(9).min(9);
        self.fixed_size.unwrap_or((8_usize << 20).saturating_mul(1 << doublings))
    }

    /// The first parts of an upload that starts with an object of this size, as far as the server can copy them.
    pub(super) fn copied(self, size: u64) -> Vec<Range<u64>> {
        match self.fixed_size.map(|size| size as u64) {
            _ if !self.can_be_copied || size < SMALLEST => Vec::new(),
            Some(step) => (0..size / step).map(|index| index * step..(index + 1) * step).collect(),
            None => {
                let step = size.div_ceil(size.div_ceil(LARGEST_COPIED));
                (0..size.div_ceil(step)).map(|index| index * step..size.min((index + 1) * step)).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROWING: Parts = Parts { fixed_size: None, can_be_copied: true };

    #[test]
    fn the_parts_that_s3_allows_hold_five_tebibytes_and_the_first_half_have_one_size() {
        let sizes = || (0..MAX_PARTS).map(|index| GROWING.size(index) as u64);
        assert!(sizes().sum::<u64>() >= 5 << 40);
        assert!(sizes().all(|size| (SMALLEST..=LARGEST).contains(&size)));
        assert!(sizes().take(MAX_PARTS / 2).all(|size| size == 8 << 20));
    }

    #[test]
    fn an_object_of_a_known_size_fits_into_parts_of_one_size() {
        for parts in [GROWING, Parts::new(Some("16777216")).unwrap()].map(|parts| parts.for_size(1 << 40)) {
            assert_eq!(parts.size(0), parts.size(MAX_PARTS - 1));
            assert!(parts.size(0) * MAX_PARTS > 1 << 40);
        }
    }

    #[test]
    fn copied_parts_cover_the_object_and_none_is_too_small_to_be_followed() {
        for size in [SMALLEST, LARGEST_COPIED, LARGEST_COPIED + 1, (5 << 40) - 1] {
            let parts = GROWING.copied(size);
            assert_eq!(parts.iter().try_fold(0, |at, part| (part.start == at).then_some(part.end)), Some(size));
            assert!(parts.iter().all(|part| (SMALLEST..=LARGEST).contains(&(part.end - part.start))));
        }
        assert!(GROWING.copied(SMALLEST - 1).is_empty());
    }
}

//! Keeps mapped weights from staying resident beside their packed copy.

#![allow(unsafe_code)]

/// Takes the pages of `values` out of this process's memory if they are a shared mapping, as those of a mapped checkpoint
/// are. They stay in the system's cache, and the next read brings them back.
#[cfg(target_os = "linux")]
pub(super) fn release(values: &[f32]) {
    /// Smaller weights do not repay a look at the mappings.
    const MIN_BYTES: usize = 64 << 10;
    /// A multiple of every page size.
    const PAGE: usize = 64 << 10;

    let (start, len) = (values.as_ptr().addr(), size_of_val(values));
    // A line starts as `7f10-7f90 r--s`.
    let is_shared_around = |line: &str| {
        let (first, rest) = line.split_once('-')?;
        let (end, rights) = rest.split_once(' ')?;
        let (first, end) = (usize::from_str_radix(first, 16).ok()?, usize::from_str_radix(end, 16).ok()?);
        (first <= start && start + len <= end && rights.starts_with("r--s")).then_some(first..end)
    };
    let mappings = (len >= MIN_BYTES).then(|| std::fs::read("/proc/self/maps").ok()).flatten().unwrap_or_default();
    if let Some(mapping) = String::from_utf8_lossy(&mappings).lines().find_map(is_shared_around) {
        // A read brings in its neighbouring pages too.
        let pages = (start / PAGE * PAGE).max(mapping.start)..(start + len).next_multiple_of(PAGE).min(mapping.end);
        // SAFETY: the pages lie in one read-only shared mapping, whose contents this advice does not change.
        unsafe {
            libc::madvise(values.as_ptr().with_addr(pages.start).cast_mut().cast(), pages.len(), libc::MADV_DONTNEED)
        };
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn release(_: &[f32]) {}

//! Inputs whose values are indices.

use opdock_plugin_api::prelude::*;

/// Fails unless each index is that of one of `count` things, such as "rows of cache".
pub(crate) fn check_indices(name: &str, indices: &[i64], count: usize, things: &str) -> Result<()> {
    for (place, &index) in indices.iter().enumerate() {
        let is_within = usize::try_from(index).is_ok_and(|index| index < count);
        ensure!(is_within, "element {place} of {name} is {index}, which is outside the {count} {things}");
    }
    Ok(())
}

//! Attributes as the frameworks hold them.

use opdock_host::AttrValue;

/// Values by name. Those that are missing follow from the inputs or have their defaults.
pub(crate) type Attrs<'a> = Vec<(&'a str, AttrValue)>;

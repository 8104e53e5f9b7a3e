//! A path as a bucket and a key. A key that object_store would alter is refused.

use object_store::path::Path;
use opdock_plugin_api::fs::FsPath;
use opdock_plugin_api::{Error, Result, ensure};

/// The limit of all three services.
const MAX_KEY_BYTES: usize = 1024;

pub(super) struct Location<'a> {
    pub(super) bucket: &'a str,
    /// Empty for the bucket itself.
    pub(super) key: Path,
    /// Whether it can only mean a directory: it is the bucket, or ends in a slash.
    pub(super) names_directory: bool,
}

impl Location<'_> {
    pub(super) fn parse(path: &FsPath) -> Result<Location<'_>> {
        let path = path.to_str()?;
        let (bucket, typed) = path.split_once('/').unwrap_or((path, ""));
        ensure!(!bucket.is_empty(), "it names no bucket");
        ensure!(
            bucket.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '$')
                && bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-_.$".contains(c))
                && bucket.len() <= 255,
            "the name of a bucket has only letters, digits, '-', '_' and '.'"
        );
        let key = typed.strip_suffix('/').unwrap_or(typed);
        ensure!(key.len() <= MAX_KEY_BYTES, "a key has at most {MAX_KEY_BYTES} bytes");
        let parsed =
            Path::parse(key).ok().filter(|parsed| parsed.as_ref() == key && typed != "/").ok_or_else(|| {
                Error::invalid_argument("a key cannot hold '//', a name that is '.' or '..', or a control character")
            })?;
        Ok(Location { bucket, key: parsed, names_directory: key.is_empty() || typed.ends_with('/') })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_kept_as_typed_or_refused() {
        for key in ["a%20b", "a b/ c ", "*?#[]{}~\\+", "é/...", ""] {
            assert_eq!(Location::parse(FsPath::new(&format!("b/{key}"))).unwrap().key.as_ref(), key);
        }
        for path in ["", "/a", "b//", "b//a", "b/a//", "b/a//c", "b/./a", "b/a/..", "b/a\n", "../a", "u:p@b/a", "b?/a"]
        {
            assert!(Location::parse(FsPath::new(path)).is_err(), "{path}");
        }
    }
}

//! The options that a user gives a scheme.

use crate::{Result, ensure};

/// A scheme's options: each `--option SCHEME.KEY=VALUE`, and its table in the config file. They may hold secrets, so
/// they have no `Debug`.
pub struct Options(Vec<String>);

impl Options {
    pub(crate) fn new(assignments: Vec<String>) -> Options {
        Options(assignments)
    }

    /// The value of an option.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|option| option.0 == key).map(|option| option.1)
    }

    /// Every key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|assignment| assignment.split_once('='))
    }

    /// Fails if there is an option other than these, so that a misspelt one is not ignored.
    pub fn expect_only(&self, keys: &[&str]) -> Result<()> {
        let known = if keys.is_empty() { "none".into() } else { keys.join(", ") };
        self.iter().try_for_each(|(key, _)| {
            ensure!(keys.contains(&key), "there is no option '{key}'; the options are: {known}");
            Ok(())
        })
    }
}

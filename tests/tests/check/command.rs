//! Runs `opdock check --json`.

use std::path::Path;

use opdock_tests::opdock;
use serde_json::Value;

pub struct Checked {
    pub json: Value,
    pub stderr: String,
}

/// Asserts that the exit status says whether a case failed.
#[track_caller]
pub fn check(plugin: impl AsRef<Path>, args: &[&str]) -> Checked {
    let output = opdock().args(["check", "--json"]).arg(plugin.as_ref()).args(args).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("no report: {stderr}"));
    let checked = Checked { json, stderr };
    assert_eq!(output.status.code(), Some(i32::from(!checked.names("failed").is_empty())), "{:#}", checked.json);
    checked
}

impl Checked {
    fn cases(&self) -> impl Iterator<Item = &Value> {
        self.json["cases"].as_array().unwrap().iter()
    }

    /// The names of the cases with this outcome, sorted.
    pub fn names(&self, outcome: &str) -> Vec<&str> {
        let mut names: Vec<_> =
            self.cases().filter(|case| case["outcome"] == outcome).map(|case| case["name"].as_str().unwrap()).collect();
        names.sort_unstable();
        names
    }

    #[track_caller]
    pub fn case(&self, name: &str) -> &Value {
        self.cases().find(|case| case["name"] == name).unwrap_or_else(|| panic!("no case {name}: {:#}", self.json))
    }

    #[track_caller]
    pub fn assert_failures(&self, names: &[&str]) {
        let failures: Value = self.cases().filter(|case| case["outcome"] == "failed").cloned().collect();
        assert_eq!(self.names("failed"), names, "{failures:#}");
    }
}

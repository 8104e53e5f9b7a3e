//! What the parent and the child tell each other, as lines of JSON.

use opdock_host::{Code, Error};
use serde_json::{Value, json};

use crate::{Case, Outcome};

/// Sets a message apart from what the plugin prints, since both go to the child's standard output.
pub(super) const MARK: &str = "\u{1e}opdock-check:";

/// What a new child has to know of those before it.
#[derive(Default)]
pub(super) struct History {
    /// Names the folders of the filesystem suite.
    pub(super) id: u64,
    /// The cases that have an outcome.
    pub(super) settled: Vec<String>,
    /// Those of them that ended a child.
    pub(super) fatal: Vec<String>,
}

impl History {
    pub(super) fn to_json(&self) -> Value {
        json!([self.id, self.settled, self.fatal])
    }

    pub(super) fn parse(line: &str) -> Option<History> {
        let (id, settled, fatal) = serde_json::from_str(line).ok()?;
        Some(History { id, settled, fatal })
    }
}

/// From the child.
pub(super) enum Message {
    /// The case and the steps that are to blame if the child ends now.
    Trying(String, Vec<String>),
    Settled(Case),
    /// What the caller wants to know of the plugin besides.
    Description(Value),
    /// The check cannot be made.
    Abandoned(Error),
    /// Only the exit is left.
    Finished,
}

impl Message {
    pub(super) fn to_json(&self) -> Value {
        match self {
            Message::Trying(case, steps) => json!(["trying", [case, steps]]),
            Message::Settled(case) => json!(["settled", case_to_json(case)]),
            Message::Description(description) => json!(["description", description]),
            Message::Abandoned(error) => json!(["abandoned", [error.code().0, error.message()]]),
            Message::Finished => json!(["finished", null]),
        }
    }

    pub(super) fn parse(text: &str) -> Option<Message> {
        let (kind, body): (String, Value) = serde_json::from_str(text).ok()?;
        Some(match kind.as_str() {
            "trying" => serde_json::from_value(body).map(|(case, steps)| Message::Trying(case, steps)).ok()?,
            "settled" => Message::Settled(case_from_json(&body)?),
            "description" => Message::Description(body),
            "abandoned" => {
                let (code, message): (_, String) = serde_json::from_value(body).ok()?;
                Message::Abandoned(Error::new(Code(code), message))
            }
            "finished" => Message::Finished,
            _ => return None,
        })
    }
}

/// A case as `--json` shows it.
pub fn case_to_json(Case { name, outcome }: &Case) -> Value {
    match outcome {
        Outcome::Passed => json!({ "name": name, "outcome": "passed" }),
        Outcome::NotExercised(reason) => json!({ "name": name, "outcome": "not_exercised", "reason": reason }),
        Outcome::Failed { expected, actual, reproduction } => json!({
            "name": name, "outcome": "failed", "expected": expected, "actual": actual, "reproduction": reproduction,
        }),
    }
}

fn case_from_json(case: &Value) -> Option<Case> {
    let text = |key: &str| case[key].as_str().map(String::from);
    let outcome = match case["outcome"].as_str()? {
        "passed" => Outcome::Passed,
        "not_exercised" => Outcome::NotExercised(text("reason")?),
        _ => {
            let reproduction = serde_json::from_value(case["reproduction"].clone()).ok()?;
            Outcome::Failed { expected: text("expected")?, actual: text("actual")?, reproduction }
        }
    };
    Some(Case { name: text("name")?, outcome })
}

//! Runs the rows of `cases.tsv`, whose head explains the notation.

use std::path::Path;

use opdock_host::fs::{Capabilities, Entry, Listing, WriteMode};
use opdock_host::{Code, Result};
use serde_json::{Value, json};

use super::Script;
use super::trial::{Tree, Trial, Verdict, escape, require};

/// The file that keeps a directory in being where directories are only prefixes.
const FILLER: &str = "filler";

const WRITES: [(&str, WriteMode); 4] = [
    ("write", WriteMode::REPLACE),
    ("create_new", WriteMode::CREATE_NEW),
    ("truncate", WriteMode::TRUNCATE),
    ("append", WriteMode::APPEND),
];

struct Row {
    setup: Tree,
    operation: &'static str,
    arguments: Value,
    usual: Answer,
    with_implicit_parents: Option<Answer>,
    on_object_stores: Option<Answer>,
    needs_empty_directory: bool,
}

/// What a call gives, and what it leaves in the folder.
#[derive(Clone, PartialEq)]
struct Answer {
    code: String,
    value: Value,
    tree: Tree,
}

pub(super) fn scripts() -> impl Iterator<Item = (String, Script)> {
    include_str!("cases.tsv").lines().filter(|line| !line.starts_with('#')).skip(1).map(|line| {
        let (name, row) = Row::parse(line).unwrap_or_else(|| panic!("the table has a malformed row: {line}"));
        (name.into(), Box::new(move |trial: &mut Trial| row.run(trial)) as Script)
    })
}

impl Row {
    fn parse(line: &'static str) -> Option<(&'static str, Row)> {
        let columns: Vec<_> = line.split('\t').collect();
        let [name, setup, operation, arguments, code, result, implicit_parents, object_store, _] = columns[..] else {
            return None;
        };
        let setup: Tree = serde_json::from_str(setup).ok()?;
        let answer = |code: &str, result: &str| {
            let result: Value = result.parse().ok()?;
            let tree = result.get("tree").map_or(Ok(setup.clone()), |tree| serde_json::from_value(tree.clone()));
            Some(Answer { code: code.into(), value: result["value"].clone(), tree: tree.ok()? })
        };
        let variant = |column: &str| match column.split_once(' ').unwrap_or((column, "{}")) {
            ("-" | "n/a", _) => Some(None),
            (code, result) => answer(code, result).map(Some),
        };
        let row = Row {
            operation,
            arguments: arguments.parse().ok()?,
            usual: answer(code, result)?,
            with_implicit_parents: variant(implicit_parents)?,
            on_object_stores: variant(object_store)?,
            needs_empty_directory: object_store == "n/a",
            setup,
        };
        Some((name, row))
    }

    fn run(&self, trial: &mut Trial) -> Verdict {
        self.check_applies(trial)?;
        let fillers = self.set_up(trial)?;
        trial.note(format_args!("{} {}", self.operation, self.arguments));
        let result = self.perform(trial);
        let tree = trial.tree().or_else(|error| trial.step("walk $R and read each file", Err(error)))?;
        let code = result.as_ref().map_or_else(|error| error.code(), |_| Code::OK).to_string();
        let actual = Answer { code, value: result.clone().unwrap_or_default(), tree };

        let implicit = trial.capabilities.contains(Capabilities::IMPLICIT_PARENTS);
        let usual = self.with_implicit_parents.as_ref().filter(|_| implicit).unwrap_or(&self.usual);
        let other = self.on_object_stores.as_ref().filter(|_| !trial.has_directories());
        let adapt = |answer: &Answer| {
            let mut tree = answer.tree.clone();
            let kept = fillers.iter().filter(|directory| answer.tree.contains_key(**directory));
            tree.extend(kept.map(|directory| (format!("{directory}{FILLER}"), String::new())));
            Answer { tree: trial.visible(tree), ..answer.clone() }
        };
        let allowed: Vec<_> = std::iter::once(usual).chain(other).map(adapt).collect();
        if allowed.contains(&actual) {
            return Ok(());
        }
        let expected = allowed.iter().map(Answer::describe).collect::<Vec<_>>().join(", or ");
        let message = result.err().map(|error| format!(" ({error})")).unwrap_or_default();
        Err(trial.fail(expected, actual.describe() + &message))
    }

    fn check_applies(&self, trial: &Trial) -> Verdict {
        let is_below_root = self.text(0) == "$R" || self.text(0).starts_with("$R/");
        require(trial.is_local || is_below_root, "it is about the spelling of local paths")?;
        let has_links = self.setup.keys().any(|name| name.ends_with('@'));
        require(!has_links || (trial.is_local && cfg!(unix)), "links can be made only on the local filesystem")?;
        require(trial.has_directories() || !self.needs_empty_directory, "the filesystem has no empty directories")?;
        match self.operation {
            "copy" | "copy_tree" | "rename" => trial.require_mode(WriteMode::REPLACE),
            _ => self.write_mode().map_or(Ok(()), |mode| trial.require_mode(mode)),
        }
    }

    /// Gives the directories that needed a filler.
    fn set_up(&self, trial: &mut Trial) -> Verdict<Vec<&String>> {
        let mut fillers = Vec::new();
        for (name, text) in &self.setup {
            if let Some(link) = name.strip_suffix('@') {
                #[cfg(unix)]
                let made = std::os::unix::fs::symlink(text, trial.uri(link)).map_err(Into::into);
                #[cfg(not(unix))]
                let made = Ok(());
                trial.step(format_args!("link $R/{link} to {text}"), made)?;
            } else if !name.ends_with('/') {
                trial.given(name, text)?;
            } else if trial.has_directories() {
                let name = name.trim_end_matches('/');
                trial.step(format_args!("mkdir $R/{name}"), trial.files.create_dir(trial.uri(name)))?;
            } else if !self.setup.keys().any(|other| other != name && other.starts_with(name)) {
                trial.given(&format!("{name}{FILLER}"), "")?;
                fillers.push(name);
            }
        }
        Ok(fillers)
    }

    fn text(&self, index: usize) -> &str {
        self.arguments[index].as_str().unwrap_or_default()
    }

    fn write_mode(&self) -> Option<WriteMode> {
        WRITES.iter().find(|(name, _)| *name == self.operation).map(|(_, mode)| *mode)
    }

    /// Makes the call, and gives its value or null.
    fn perform(&self, trial: &Trial) -> Result<Value> {
        let (files, root) = (trial.files, &trial.root);
        let path = match self.text(0).strip_prefix("$RELATIVE") {
            Some(rest) => format!("{}{rest}", relative(root)?),
            None => self.text(0).replace("$R", root),
        };
        let target = self.text(1).replace("$R", root);
        if let Some(mode) = self.write_mode() {
            return trial.write(&path, mode, self.text(1).as_bytes()).map(Value::from);
        }
        match self.operation {
            "stat" => files.stat(path).map(|found| if found.is_dir() { json!("dir") } else { json!(found.size) }),
            "children" => sorted(files.list(path)?, |entry| entry.name.to_string()),
            "walk" => sorted(files.walk(path)?, |entry| {
                format!("{}{}", entry.name, if entry.metadata.is_dir() { "/" } else { "" })
            }),
            "glob" => {
                let found = files.glob(self.text(0).replace("$R", &escape(root)))?;
                // Glob gives single slashes, however the root was typed.
                let name = root.rsplit('/').next().unwrap_or(root);
                let shorten = |uri: String| uri.rsplit_once(name).map_or(uri.clone(), |(_, rest)| format!("$R{rest}"));
                Ok(found.iter().map(|uri| shorten(uri.to_string())).collect())
            }
            "read" => {
                let [offset, len] = [1, 2].map(|index| self.arguments[index].as_u64().unwrap_or_default());
                let mut buffer = vec![0; len as usize];
                let count = files.open_reader(path)?.read_at(offset, &mut buffer)?;
                Ok(json!(String::from_utf8_lossy(&buffer[..count])))
            }
            "open_read" => files.open_reader(path).map(|_| Value::Null),
            "mkdir" => files.create_dir(path).map(Value::from),
            "mkdirs" => files.create_dirs(path).map(Value::from),
            "rmdir" => files.delete_dir(path).map(Value::from),
            "delete" => files.delete_file(path).map(Value::from),
            "rmtree" => files.delete_tree(path).map(Value::from),
            "rename" => files.rename(path, target).map(Value::from),
            "copy" => files.copy(path, target).map(Value::from),
            "copy_tree" => trial.host.transfer().copy_tree(path, target).map(Value::from),
            other => panic!("the table has the unknown operation '{other}'"),
        }
    }
}

impl Answer {
    fn describe(&self) -> String {
        let value = if self.value.is_null() { String::new() } else { format!(" giving {}", self.value) };
        format!("{}{value} leaving {}", self.code, json!(self.tree))
    }
}

fn sorted(listing: Listing, describe: impl Fn(Entry) -> String) -> Result<Value> {
    let mut names = listing.map(|entry| entry.map(&describe)).collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(json!(names))
}

/// An absolute path as seen from the working directory, which a library must not change.
fn relative(path: &str) -> Result<String> {
    let here = std::env::current_dir()?;
    let (ups, rest) = here
        .ancestors()
        .enumerate()
        .find_map(|(ups, above)| Some((ups, Path::new(path).strip_prefix(above).ok()?)))
        .unwrap_or((0, Path::new(path)));
    Ok(format!("{}{}", "../".repeat(ups), rest.display()))
}

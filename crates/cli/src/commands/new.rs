//! `opdock new`: writes a small project that builds as it is, with its own copy of the SDK or of the headers.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use opdock_host::{Error, Result};
use opdock_plugin_api::ensure;

use crate::console::Outcome;
use crate::templates;

#[derive(clap::Args)]
pub(crate) struct New {
    /// A folder that is empty or does not exist. The plugin is named after it
    dir: PathBuf,

    /// The language to write it in
    #[arg(long, value_enum, default_value_t = Language::Rust)]
    lang: Language,

    /// What the plugin offers
    #[arg(long, value_enum, default_value_t = Kind::Kernel)]
    kind: Kind,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Language {
    Rust,
    C,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Kind {
    Kernel,
    Filesystem,
}

impl New {
    pub(super) fn execute(self, out: &mut dyn Write) -> Outcome {
        let in_dir = |error: Error| error.context(format_args!("cannot start a plugin in '{}'", self.dir.display()));
        let words = name_words(&self.dir).map_err(in_dir)?;
        let camel_case = words.iter().map(|word| word[..1].to_uppercase() + &word[1..]).collect();
        let (name, scheme) = (words.join("_"), words.join("-"));
        let (build, folder, file) = match self.lang {
            Language::Rust => ("cargo build --release", "target/release/", format!("{DLL_PREFIX}{name}{DLL_SUFFIX}")),
            Language::C => ("make", "", format!("lib{name}{DLL_SUFFIX}")),
        };
        let library = format!("{folder}{file}");
        let root = if let Kind::Filesystem = self.kind { format!(" --root {scheme}://") } else { String::new() };
        let check = if let Kind::Filesystem = self.kind { format!(r#""--root", "{scheme}://""#) } else { "".into() };
        let values =
            [("@name@", name), ("@Op@", camel_case), ("@scheme@", scheme), ("@library@", file), ("@check@", check)];
        self.write(&values).map_err(in_dir)?;
        writeln!(out, "Wrote a plugin to {}. In that folder:\n", self.dir.display())?;
        Ok(writeln!(out, "  {build}\n  opdock check {library}{root}\n\nREADME.md says how to run and test it.")?)
    }

    fn write(&self, values: &[(&str, String)]) -> Result<()> {
        let is_taken = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => false,
            // A repository that has just been made has nothing to lose.
            entries => entries?.any(|entry| !entry.is_ok_and(|entry| entry.file_name() == ".git")),
        };
        if is_taken {
            return Err(Error::already_exists("the folder is not empty; name a new one"));
        }
        let folders = ["any".into(), format!("{:?}", self.lang), format!("{:?}-{:?}", self.lang, self.kind)];
        for (name, text) in folders.iter().flat_map(|folder| templates::files(&folder.to_lowercase(), values)) {
            let path = self.dir.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&self.dir))?;
            fs::File::create_new(path)?.write_all(text.as_bytes())?;
        }
        Ok(())
    }
}

/// The words of the folder's name, in lower case: `my-op`, `my_op` and `MyOp` have the same two.
fn name_words(dir: &Path) -> Result<Vec<String>> {
    let dir = std::path::absolute(dir)?;
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_. ".contains(c));
    ensure!(is_valid, "the plugin is named after the folder, so start that with a letter and use a-z, 0-9, - and _");
    ensure!(!name.eq_ignore_ascii_case("opdock"), "the plugin is named after the folder, and that name is reserved");
    let mut spaced = String::new();
    for (before, letter) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((letter.is_ascii_uppercase() && before.is_ascii_lowercase()).then_some(' '));
        spaced.push(letter.to_ascii_lowercase());
    }
    Ok(spaced.split(['-', '_', '.', ' ']).filter(|word| !word.is_empty()).map(Into::into).collect())
}

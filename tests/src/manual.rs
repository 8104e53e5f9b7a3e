//! Runs the examples in the manual's pages.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

/// A fenced block of a page.
pub struct Block {
    /// The word after the opening fence.
    pub language: String,
    /// The file that the block is, if its fence says `title="NAME"`.
    pub file: Option<String>,
    /// Its lines.
    pub text: String,
}

/// The blocks of `docs/PAGE`, in order.
pub fn blocks(page: &str) -> Vec<Block> {
    let page = std::fs::read_to_string(crate::root().join("docs").join(page)).unwrap();
    let parse = |fenced: &str| {
        let (info, text) = fenced.split_once('\n').unwrap();
        let (language, title) = info.split_once(" title=").map_or((info, None), |(a, b)| (a, Some(b)));
        Block { language: language.into(), file: title.map(|name| name.trim_matches('"').into()), text: text.into() }
    };
    page.split("\n```").skip(1).step_by(2).map(|fenced| parse(&format!("{fenced}\n"))).collect()
}

/// A shell that follows a page, with `opdock` on its path. It keeps its variables and its working directory.
pub struct Session {
    home: PathBuf,
    directory: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    exports: String,
    /// How many commands have run and printed what the page says.
    pub commands: usize,
}

impl Session {
    /// Starts in a folder, which the page calls `/home/me`.
    pub fn new(home: &Path) -> Session {
        let home = home.canonicalize().unwrap();
        Session { directory: home.clone(), home, variables: Vec::new(), exports: String::new(), commands: 0 }
    }

    /// Sets a variable that the page does not mention.
    #[must_use]
    pub fn env(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Session {
        self.variables.push((name, value.as_ref().into()));
        self
    }

    /// Saves a block that is a file. Runs each `$` line of a console block, and compares what it prints with the lines
    /// below it.
    pub fn follow(&mut self, block: &Block) {
        if let Some(file) = &block.file {
            let path = self.directory.join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, &block.text).unwrap();
        } else if block.language == "console" {
            for example in format!("\n{}", block.text).split("\n$ ").skip(1) {
                let (line, expected) = example.split_once('\n').unwrap_or((example, ""));
                self.expect(line, expected);
            }
        }
    }

    fn expect(&mut self, line: &str, expected: &str) {
        let output = self.command(&format!("exec 2>&1\n{line}")).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap().replace(self.home.to_str().unwrap(), "/home/me");
        assert_eq!(printed.trim_end(), expected.trim_end(), "$ {line}");
        assert_eq!(output.status.success(), !expected.contains("error["), "$ {line}");
        if let Some(directory) = line.strip_prefix("cd ") {
            self.directory.push(directory);
        } else if line.starts_with("export ") {
            self.exports += &format!("{line}\n");
        }
        self.commands += 1;
    }

    /// A shell that runs `script`, and stops at the first command that fails.
    pub fn command(&self, script: &str) -> Command {
        let programs = [crate::opdock().get_program(), env!("CARGO").as_ref()].map(PathBuf::from);
        let folders = programs.iter().map(|program| program.parent().unwrap().to_owned());
        let path = std::env::join_paths(folders.chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())));
        let mut shell = Command::new("sh");
        for (name, _) in crate::cargo().get_envs() {
            shell.env_remove(name);
        }
        shell.env_remove("OPDOCK_PLUGIN_PATH").env_remove("CLICOLOR_FORCE").env("PATH", path.unwrap());
        shell.envs(self.variables.iter().cloned()).current_dir(&self.directory);
        shell.args(["-ec", &format!("{}{script}", self.exports)]);
        shell
    }
}

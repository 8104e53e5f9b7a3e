//! A folder in which to run the program.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use opdock_tests::{c_plugin, example_kernels, opdock, succeed};
use serde_json::Value;
use tempfile::TempDir;

/// A working directory in which to run commands, with plugins in the environment.
pub struct Shell {
    folder: TempDir,
    plugins: Vec<PathBuf>,
}

impl Shell {
    pub fn new() -> Shell {
        Shell::with([example_kernels(), c_plugin("passthrough", &[])])
    }

    pub fn with(plugins: impl Into<Vec<PathBuf>>) -> Shell {
        Shell { folder: tempfile::tempdir().unwrap(), plugins: plugins.into() }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Copies a library to `name`, making its folder.
    pub fn install(&self, library: PathBuf, name: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::copy(library, self.path(name)).unwrap();
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = opdock();
        command.env("OPDOCK_PLUGIN_PATH", std::env::join_paths(&self.plugins).unwrap()).env_remove("CLICOLOR_FORCE");
        command.current_dir(&self.folder).args(line.split_whitespace());
        command
    }

    #[track_caller]
    pub fn output(&self, line: &str) -> String {
        String::from_utf8(succeed(&mut self.command(line)).stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.output(line)).unwrap()
    }

    /// Asserts the exit status, that nothing is printed, and that the message is plain and has each of `parts`.
    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, parts: &[&str]) {
        let output = self.command(line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(status), &b""[..]), "{line}: {message}");
        assert!(parts.iter().all(|part| message.contains(part)) && !message.contains('\x1b'), "{line}: {message}");
    }

    /// Writes local files, making their folders.
    pub fn given(&self, files: &[(&str, &str)]) {
        for (name, text) in files {
            std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
            std::fs::write(self.path(name), text).unwrap();
        }
    }

    /// Runs a command with `text` on its standard input.
    pub fn feed(&self, line: &str, text: &str) -> Output {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(text.as_bytes()).unwrap();
        input.rewind().unwrap();
        self.command(line).stdin(input).output().unwrap()
    }
}

//! Runs the `widerow` program as a user would.

mod export;
mod flights;
mod import;
mod operations;
mod output;
mod remote;
mod rows;
mod tables;
mod usability;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use widerow::Database;

/// A scratch directory in which the program runs, with its database in `db`.
struct Shell(TempDir);

impl Shell {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With a table `t` that has the one family `f`.
    fn with_table() -> Self {
        let shell = Self::new();
        shell.run("create-table t f");
        shell
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn open(&self) -> Database {
        Database::open(self.path("db")).unwrap()
    }

    /// `line` is split at spaces, except between single quotes.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_widerow"));
        command.current_dir(&self.0).env("WIDEROW_DB", "db");
        for (position, piece) in line.split('\'').enumerate() {
            match position % 2 {
                0 => command.args(piece.split_whitespace()),
                _ => command.arg(piece),
            };
        }
        command
    }

    /// Runs a command and checks its status. Gives its standard output and standard error.
    #[track_caller]
    fn outputs(&self, line: &str, succeeds: bool) -> [String; 2] {
        let output = self.command(line).output().unwrap();
        let texts = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.success(), succeeds, "{line}: {texts:?}");
        texts
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        let [stdout, _] = self.outputs(line, true);
        stdout
    }

    #[track_caller]
    fn fails(&self, line: &str, cause: &str) {
        let [stdout, stderr] = self.outputs(line, false);
        assert!(stdout.is_empty() && stderr.starts_with("error: "), "{line}: {stdout}{stderr}");
        assert!(stderr.contains(cause), "{line}: {stderr}");
    }

    #[track_caller]
    fn rows(&self, line: &str) -> Vec<Value> {
        let output = self.run(&format!("{line} --json"));
        output.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
    }

    /// Each cell as `key family:qualifier=value`, with the value in JSON.
    #[track_caller]
    fn cells(&self, line: &str) -> Vec<String> {
        let text = |name: &Value| name.as_str().unwrap().to_string();
        let mut printed = Vec::new();
        for row in self.rows(line) {
            for cell in row["cells"].as_array().unwrap() {
                let [key, family, qualifier] =
                    [&row["key"], &cell["family"], &cell["qualifier"]].map(text);
                printed.push(format!("{key} {family}:{qualifier}={}", cell["value"]));
            }
        }
        printed
    }
}

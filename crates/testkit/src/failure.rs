//! Shrinking a failing history, and printing it.

use std::fmt;

use regex::{Captures, Regex};
use widerow::vfs::sim::START;

use crate::history::Action;
use crate::{History, Tally, runner};

/// A history that the engine got wrong, without the actions that do not matter.
pub struct Failure {
    /// The command that runs it again.
    pub(crate) replay: Option<String>,
    history: Box<History>,
    problem: String,
}

impl History {
    /// Runs the history against the engine and the model, and adds what it did to `tally`.
    pub fn check(&self, tally: &mut Tally) -> Result<(), Failure> {
        runner::run(self, tally).map(drop).map_err(|_| Failure::shrunk(self))
    }

    fn problem(&self) -> Option<String> {
        runner::run(self, &mut Tally::default()).err()
    }
}

impl Failure {
    /// Removes spans of actions, and then single commits and mutations, while the history still
    /// fails.
    pub(crate) fn shrunk(history: &History) -> Self {
        let problem = history.problem().unwrap_or("the failure did not happen again".into());
        let mut failure = Self { replay: None, history: Box::new(history.clone()), problem };
        let mut span = history.actions.len().div_ceil(2);
        while span > 0 {
            let mut progressed = false;
            for start in (0..failure.history.actions.len()).step_by(span).rev() {
                progressed |= failure.try_edit(|actions| {
                    actions.drain(start..actions.len().min(start + span));
                });
            }
            span = if progressed { span } else { span / 2 };
        }
        for index in 0..failure.history.actions.len() {
            failure.shrink_commits(index);
        }
        failure
    }

    fn shrink_commits(&mut self, index: usize) {
        let members = match &self.history.actions[index] {
            Action::Commit(commit) => commit.batch.len(),
            Action::Pipeline(commits) => commits.len(),
            _ => 0,
        };
        for member in (0..members).rev() {
            self.try_edit(|actions| match &mut actions[index] {
                Action::Commit(commit) => drop(commit.batch.remove(member)),
                Action::Pipeline(commits) => drop(commits.remove(member)),
                _ => {}
            });
        }
    }

    /// Keeps the edit if the history still fails.
    fn try_edit(&mut self, edit: impl FnOnce(&mut Vec<Action>)) -> bool {
        let mut history = self.history.clone();
        edit(&mut history.actions);
        let Some(problem) = history.problem() else { return false };
        (self.history, self.problem) = (history, problem);
        true
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut trace = format!("{:?}\n", self.history.setup);
        for (index, action) in self.history.actions.iter().enumerate() {
            trace += &format!("{index:3}: {action:?}\n");
        }
        writeln!(f, "{}", abbreviate(&(trace + &self.problem)))?;
        self.replay.iter().try_for_each(|command| writeln!(f, "replay: {command}"))
    }
}

/// Rewrites debug output: bytes as text, times as seconds from the start, and no empty fields.
fn abbreviate(text: &str) -> String {
    type Rewrite = fn(&Captures<'_>) -> String;
    let rewrites: [(&str, Rewrite); _] = [
        (r"\[(\d+(?:, \d+)*)\]", |found| {
            let bytes = Vec::from_iter(found[1].split(", ").filter_map(|byte| byte.parse().ok()));
            format!("\"{}\"", bytes.escape_ascii())
        }),
        (r"Timestamp\((\d{16})\)", |found| {
            let micros = found[1].parse::<i64>().unwrap_or(0) - START.as_micros();
            format!("T{:+}", micros as f64 / 1e6)
        }),
        (r"a{20,}", |found| format!("a*{}", found[0].len())),
        (r", \w+: None|, otherwise: \[\]|\b(?:family|qualifier|timestamp|value): ", |_| {
            String::new()
        }),
    ];
    rewrites.iter().fold(text.into(), |text, (pattern, rewrite)| {
        Regex::new(pattern).expect("a valid pattern").replace_all(&text, rewrite).into()
    })
}

//! The `completions` command, which prints a completion script for a shell.

use std::io::Write;

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::Cli;
use crate::session::Session;

#[derive(Args)]
#[command(after_help = "\
Examples:
  source <(widerow completions bash)
  widerow completions zsh > ~/.zfunc/_widerow
  widerow completions fish > ~/.config/fish/completions/widerow.fish")]
pub struct Completions {
    /// The shell that is to read the script
    shell: Shell,
}

impl Completions {
    pub fn run(self, session: &mut Session) -> Result<()> {
        // The generator panics if a write fails, as it does on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "widerow", &mut script);
        Ok(session.out.write_all(&script)?)
    }
}

//! The `clock` command, which shows the database's clock, accepts a leap or sets the clock back.

use std::io::Write;
use std::time::SystemTime;

use anyhow::Result;
use clap::Args;
use widerow::limits::LEAP_PROBATION;

use crate::session::{Access, Session};
use crate::terminal;

#[derive(Args)]
#[command(after_help = "\
A long leap forward of the system's clock is in doubt until it has lasted or has come back.
Meanwhile, what it would expire is hidden but kept.

Examples:
  widerow clock
  widerow clock --accept")]
pub struct Clock {
    /// Believe a leap now. What has expired by it is then gone for good
    #[arg(long)]
    accept: bool,
    /// Set the clock back to the system's, after a false leap that was believed
    #[arg(long, conflicts_with = "accept")]
    lower: bool,
}

impl Clock {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let access = if self.accept || self.lower { Access::Write } else { Access::Read };
        let db = session.embedded(access)?;
        if self.accept {
            db.accept_clock()?;
        } else if self.lower {
            db.lower_clock()?;
        }
        let out = &mut session.out;
        writeln!(out, "system    {}", terminal::time(SystemTime::now().into()))?;
        writeln!(out, "database  {}", terminal::time(db.now()))?;
        if let Some(leap) = db.clock_doubt() {
            let (seconds, minutes) = (leap.as_secs(), LEAP_PROBATION.as_secs() / 60);
            let end = format_args!("until {minutes} minutes after a writer first met it");
            writeln!(out, "in doubt  a leap of {seconds}s, {end}")?;
        }
        Ok(())
    }
}

//! Random histories of every widerow call, judged by a naive model.
//!
//! A [`History`] is made from [`Choices`], and run against the real engine on a simulated disk and
//! clock, with no threads. So a seed replays exactly, crashes and faults included.
//!
//! `history` generates the actions, `oracle` is the model, and `runner` applies each action to both
//! the engine and the model and compares their answers.
//!
//! ```
//! use widerow_testkit::{Scenario, Tally};
//!
//! let mut tally = Tally::default();
//! if let Err(failure) = Scenario::Crashes.run(7, &mut tally) {
//!     panic!("{failure}");
//! }
//! ```

mod choices;
mod failure;
mod history;
mod oracle;
mod runner;
mod scenario;

pub use choices::Choices;
pub use failure::Failure;
pub use history::{Hazards, History};
pub use runner::Tally;
pub use scenario::Scenario;

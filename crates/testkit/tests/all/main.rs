//! Short runs of the simulation, and cases that it finds too seldom for a short run to guard them.

mod rare_cases;
mod simulation;

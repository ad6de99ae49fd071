//! Slices of the simulation, and cases that it finds too seldom for a slice to guard them.

mod rare_cases;
mod simulation;

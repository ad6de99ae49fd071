//! One suite of behaviour for every backend, and remote calls on a bad network.
//!
//! The tests that need Google's emulator are ignored by default, and fail without it. Run them with
//! `cargo test --test suite on_googles_emulator -- --ignored`.

mod behaviour;
mod bulk;
mod errors;
mod network;
mod servers;
mod waiting;

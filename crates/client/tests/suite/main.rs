//! One suite of behaviour for every place where tables can be, and remote calls on a bad network.

mod behaviour;
mod bulk;
mod errors;
mod network;
mod places;
mod waiting;

//! The text form of a retention rule.

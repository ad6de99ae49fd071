//! What a call costs in time and memory.
//!
//! Light work runs on the connection's task. Heavy work gets a thread to itself,
//! so as not to hold up the other calls on that thread.

use widerow::{Error, ErrorKind, Filter, Result};
use widerow_service::Reservation;

/// Handling more bytes than this is heavy.
pub const LIGHT_BYTES: usize = 256 << 10;
/// Looking at more rows than this is heavy.
pub const LIGHT_ROWS: usize = 256;

/// Whether a filter may take long to compile, or long over each cell.
pub fn is_heavy(filter: &Filter) -> bool {
    use Filter::*;
    let is_literal = |pattern: &[u8]| !pattern.iter().any(|byte| b"*+?{[|".contains(byte));
    match filter {
        KeyRegex(pattern) | QualifierRegex(pattern) | ValueRegex(pattern) => !is_literal(pattern),
        FamilyRegex(pattern) => !is_literal(pattern.as_bytes()),
        Chain(members) => members.len() > 8 || members.iter().any(is_heavy),
        Interleave(_) | Condition { .. } => true,
        _ => false,
    }
}

/// Sets a call's share of the server's memory budget. A share larger than the whole budget fails
/// with an error that clients do not retry.
pub fn reserve(reservation: &mut Reservation, bytes: usize) -> Result<()> {
    let too_large = "the call needs more than the server's --in-flight-mib";
    reservation.resize(bytes).map_err(|busy| match bytes > reservation.max_bytes() {
        true => Error::new(ErrorKind::RowTooLarge, too_large),
        false => Error::new(ErrorKind::Unavailable, busy.to_string()),
    })
}

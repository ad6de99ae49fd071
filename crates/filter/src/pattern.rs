//! Compiled patterns, within a bound on their memory.

use regex::bytes::{Regex, RegexBuilder};
use widerow_model::errors::check_limit;
use widerow_model::limits::{MAX_COMPILED_BYTES, MAX_PATTERN_BYTES};
use widerow_model::{Error, Result};

use crate::re2::{self, Translation};

/// `regex` enforces a size but does not report one, so a pattern is charged the first that fits.
const SIZE_CLASSES: [usize; 4] = [16 << 10, 128 << 10, 1 << 20, 8 << 20];

/// An RE2 pattern that must match a whole subject.
pub(super) enum Pattern {
    /// Clients ask for an exact match by quoting it, which needs no automaton.
    Literal(Vec<u8>),
    Regex(Regex),
}

impl Pattern {
    /// Compiles `pattern`, and adds its size to `compiled_bytes`.
    pub fn compile(pattern: &[u8], compiled_bytes: &mut usize) -> Result<Self> {
        check_limit("the pattern's length in bytes", pattern.len(), MAX_PATTERN_BYTES)?;
        let invalid = |problem: &str| {
            let start = &pattern[..pattern.len().min(100)];
            let more = if start.len() < pattern.len() { "..." } else { "" };
            let start = String::from_utf8_lossy(start);
            Error::invalid(format!("the pattern {start:?}{more} is not valid: {problem}"))
        };
        let regex = match re2::translate(pattern).map_err(invalid)? {
            Translation::Literal(bytes) => return Ok(Self::Literal(bytes)),
            Translation::Regex(regex) => regex,
        };
        for size in SIZE_CLASSES {
            let what = "the size in bytes of the filter's compiled patterns";
            check_limit(what, *compiled_bytes + size, MAX_COMPILED_BYTES)?;
            let mut builder = RegexBuilder::new(&regex);
            match builder.unicode(false).size_limit(size).dfa_size_limit(size).build() {
                Ok(regex) => {
                    *compiled_bytes += size;
                    return Ok(Self::Regex(regex));
                }
                Err(regex::Error::CompiledTooBig(_)) => {}
                // The earlier lines quote the translation, which the caller never wrote.
                Err(error) => {
                    let message = error.to_string();
                    let cause = message.lines().last().unwrap_or_default();
                    return Err(invalid(cause.trim_start_matches("error: ")));
                }
            }
        }
        Err(invalid("it is too large once compiled"))
    }

    #[inline]
    pub fn matches(&self, subject: &[u8]) -> bool {
        match self {
            Self::Literal(bytes) => bytes == subject,
            Self::Regex(regex) => regex.is_match(subject),
        }
    }
}

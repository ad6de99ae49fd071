//! Retention rules as the manifest stores them.
//!
//! ```text
//! rule = 0 | 1 versions | 2 seconds nanoseconds | 3 rule* (union) | 4 rule* (intersection)
//! ```

use std::time::Duration;

use widerow_bytes::codec::{Decoder, put_list, put_varint};

use crate::Rule;
use crate::limits::MAX_DEPTH;

/// Appends a rule.
pub fn encode(out: &mut Vec<u8>, rule: &Rule) {
    match rule {
        Rule::KeepAll => out.push(0),
        Rule::MaxVersions(versions) => {
            out.push(1);
            put_varint(out, u64::from(*versions));
        }
        Rule::MaxAge(age) => {
            out.push(2);
            put_varint(out, age.as_secs());
            put_varint(out, age.subsec_nanos().into());
        }
        Rule::Union(members) | Rule::Intersection(members) => {
            out.push(if matches!(rule, Rule::Union(_)) { 3 } else { 4 });
            put_list(out, members, encode);
        }
    }
}

/// Reads a rule. `None` if the bytes are malformed.
pub fn decode(decoder: &mut Decoder<'_>) -> Option<Rule> {
    rule(decoder, 0)
}

fn rule(decoder: &mut Decoder<'_>, depth: usize) -> Option<Rule> {
    Some(match decoder.byte().filter(|_| depth <= MAX_DEPTH)? {
        0 => Rule::KeepAll,
        1 => Rule::MaxVersions(decoder.number()?),
        2 => Rule::MaxAge(
            Duration::from_secs(decoder.varint()?)
                .checked_add(Duration::from_nanos(decoder.varint()?))?,
        ),
        3 => Rule::Union(decoder.list(|decoder| rule(decoder, depth + 1))?),
        4 => Rule::Intersection(decoder.list(|decoder| rule(decoder, depth + 1))?),
        _ => return None,
    })
}

//! The text form of a retention rule, in the style of `cbt`.
//!
//! ```text
//! rule = term { ("or" | "||") term }  |  term { ("and" | "&&") term }
//! term = "never" | "keepall" | "maxversions" "=" digits | "maxage" "=" digits unit | "(" rule ")"
//! unit = "us" | "ms" | "s" | "m" | "h" | "d"
//! ```
//!
//! A mix of `and` and `or` needs parentheses, because a misread rule deletes data.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use widerow_base::errors::check_limit;
use widerow_base::{Error, Result};

use crate::Rule;
use crate::limits::MAX_DEPTH;

/// Each unit with its microseconds, smallest first.
const UNITS: [(&str, u128); 6] = [
    ("us", 1),
    ("ms", 1_000),
    ("s", 1_000_000),
    ("m", 60_000_000),
    ("h", 3_600_000_000),
    ("d", 86_400_000_000),
];

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_rule(self, false, f)
    }
}

fn write_rule(rule: &Rule, nested: bool, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (members, separator) = match rule {
        Rule::KeepAll => (&[][..], ""),
        Rule::MaxVersions(versions) => return write!(f, "maxversions={versions}"),
        Rule::MaxAge(age) => {
            let micros = age.as_micros();
            let exact = UNITS.into_iter().rfind(|(_, size)| micros.is_multiple_of(*size));
            let (unit, size) = exact.unwrap_or(UNITS[0]);
            return write!(f, "maxage={}{unit}", micros / size);
        }
        Rule::Union(members) => (&members[..], " or "),
        Rule::Intersection(members) => (&members[..], " and "),
    };
    match members {
        [] => f.write_str("never"),
        [only] => write_rule(only, nested, f),
        _ => {
            let (open, close) = if nested { ("(", ")") } else { ("", "") };
            for (position, member) in members.iter().enumerate() {
                f.write_str(if position == 0 { open } else { separator })?;
                write_rule(member, true, f)?;
            }
            f.write_str(close)
        }
    }
}

impl FromStr for Rule {
    type Err = Error;

    /// Reads a rule in any letter case, and [validates](Rule::validate) it.
    fn from_str(text: &str) -> Result<Self> {
        let lower_case = text.to_ascii_lowercase();
        let parsed = Parser { rest: &lower_case }.rule(0);
        parsed
            .and_then(|rule| rule.validate().map(|()| rule))
            .map_err(|problem| Error::invalid(format!("in the rule {text:?}: {problem}")))
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// The next word or symbol; empty at the end.
    fn token(&mut self) -> &'a str {
        let in_word = |c: char| c.is_alphanumeric() || c == '.' || c == '-';
        let text = self.rest.trim_start();
        let length = match text.chars().next() {
            Some(first) if in_word(first) => text.find(|c| !in_word(c)).unwrap_or(text.len()),
            _ if text.starts_with("||") || text.starts_with("&&") => 2,
            first => first.map_or(0, char::len_utf8),
        };
        let (token, rest) = text.split_at(length);
        self.rest = rest;
        token
    }

    /// Reads up to the end or, inside `depth` parentheses, through the one that closes the last.
    fn rule(&mut self, depth: usize) -> Result<Rule> {
        check_limit("the nesting", depth, MAX_DEPTH)?;
        let mut members = vec![self.term(depth)?];
        let mut is_union = None;
        loop {
            let joins_union = match self.token() {
                "or" | "||" => true,
                "and" | "&&" => false,
                "" if depth == 0 => break,
                ")" if depth > 0 => break,
                other if depth > 0 => return Err(expected("'and', 'or' or ')'", other)),
                other => return Err(expected("'and' or 'or'", other)),
            };
            if *is_union.get_or_insert(joins_union) != joins_union {
                return Err(Error::invalid("a mix of 'and' and 'or' needs parentheses"));
            }
            members.push(self.term(depth)?);
        }
        Ok(match is_union {
            Some(true) => Rule::Union(members),
            Some(false) => Rule::Intersection(members),
            None => members.remove(0),
        })
    }

    fn term(&mut self, depth: usize) -> Result<Rule> {
        match self.token() {
            "(" => self.rule(depth + 1),
            "never" | "keepall" => Ok(Rule::KeepAll),
            "maxversions" => {
                let wanted = "a number of versions from 1 to 4294967295";
                self.setting(wanted, |count| count.parse().ok()).map(Rule::MaxVersions)
            }
            "maxage" => {
                let wanted = "a whole number with a unit (us, ms, s, m, h or d), such as 30d";
                self.setting(wanted, age).map(Rule::MaxAge)
            }
            other => Err(expected("maxversions=N, maxage=AGE, never or '('", other)),
        }
    }

    fn setting<T>(&mut self, wanted: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
        match (self.token(), self.token()) {
            ("=", value) => parse(value).ok_or_else(|| expected(wanted, value)),
            (other, _) => Err(expected("'='", other)),
        }
    }
}

fn age(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let (_, size) = UNITS.into_iter().find(|(name, _)| *name == unit)?;
    let micros = count.parse::<u128>().ok()?.checked_mul(size)?;
    let seconds = u64::try_from(micros / 1_000_000).ok()?;
    Some(Duration::new(seconds, (micros % 1_000_000) as u32 * 1_000))
}

fn expected(wanted: &str, found: &str) -> Error {
    let found = if found.is_empty() { "the end".into() } else { format!("{found:?}") };
    Error::invalid(format!("expected {wanted}, but found {found}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_reads_and_prints_in_one_form() {
        for (text, printed) in [
            ("maxversions=1", "maxversions=1"),
            (" KeepAll ", "never"),
            ("MaxAge = 48H", "maxage=2d"),
            ("maxage=90m", "maxage=90m"),
            ("maxage=1001us", "maxage=1001us"),
            ("maxage=30d||maxversions=9 OR never", "maxage=30d or maxversions=9 or never"),
            ("((maxage=1s&&maxversions=2))or(never)", "(maxage=1s and maxversions=2) or never"),
        ] {
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), printed);
        }
        let month = Rule::MaxAge(Duration::from_hours(30 * 24));
        let parse = |text: &str| text.parse::<Rule>().unwrap();
        assert_eq!(parse("maxage=30d or maxversions=9"), month.clone().or(Rule::MaxVersions(9)));
        assert_eq!(parse("maxage=30d and maxversions=9"), month.and(Rule::MaxVersions(9)));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("", "found the end"),
            ("versions=1", "found \"versions\""),
            ("maxversions 1", "expected '='"),
            ("maxversions=0", "at least 1 version"),
            ("maxversions=-1", "number of versions"),
            ("maxversions=4294967296", "number of versions"),
            ("maxage=30", "with a unit"),
            ("maxage=1.5h", "found \"1.5h\""),
            ("maxage=999999999999999999999d", "with a unit"),
            ("maxage=999us", "at least 1ms"),
            ("maxage=1d maxversions=1", "expected 'and' or 'or'"),
            ("never or never and never", "needs parentheses"),
            ("(never", "or ')'"),
            ("never)", "found \")\""),
            ("never | never", "found \"|\""),
            ("never → never", "found \"→\""),
            (&"(".repeat(100_000), "nesting"),
        ] {
            let message = text.parse::<Rule>().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    fn random_rule(random: &mut fastrand::Rng, depth: u32) -> Rule {
        let kind = random.u8(..if depth == 0 { 3 } else { 7 });
        let members = (0..random.u8(..4)).map(|_| random_rule(random, depth - 1));
        match kind {
            0 => Rule::KeepAll,
            1 => Rule::MaxVersions(random.u32(1..5)),
            2 => Rule::MaxAge(Duration::from_secs(30) * random.u32(1..5)),
            3 | 4 => Rule::Union(members.collect()),
            _ => Rule::Intersection(members.collect()),
        }
    }

    fn removes(rule: &Rule, newer: u32, age: Duration) -> bool {
        match rule {
            Rule::KeepAll => false,
            Rule::MaxVersions(most) => newer >= *most,
            Rule::MaxAge(most) => age > *most,
            Rule::Union(all) => all.iter().any(|rule| removes(rule, newer, age)),
            Rule::Intersection(all) => {
                !all.is_empty() && all.iter().all(|rule| removes(rule, newer, age))
            }
        }
    }

    #[test]
    fn printing_and_parsing_keeps_the_meaning() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let rule = random_rule(&mut random, 3);
            let parsed: Rule = rule.to_string().parse().unwrap();
            for (newer, step) in (0..6).flat_map(|newer| (0..6).map(move |step| (newer, step))) {
                let age = Duration::from_secs(30) * step;
                assert_eq!(removes(&parsed, newer, age), removes(&rule, newer, age), "{rule:?}");
            }
        }
    }

    #[test]
    fn the_deepest_and_the_longest_rules_come_back() {
        let longest = Rule::MaxAge(Duration::from_secs(u64::MAX));
        let deepest = (0..MAX_DEPTH).fold(longest, |rule, _| rule.and(Rule::MaxVersions(1)));
        assert_eq!(deepest.to_string().parse::<Rule>().unwrap(), deepest);
    }
}

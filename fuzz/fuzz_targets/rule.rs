//! Any text either is refused or is a valid rule that means the same after printing.

#![no_main]

use widerow::Rule;
use widerow_model::retention::Retention;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(rule) = text.parse::<Rule>() else { return };
    rule.validate().expect("a parsed rule is valid");
    let reparsed: Rule = rule.to_string().parse().expect("a printed rule parses");
    assert_eq!(Retention::new(&rule), Retention::new(&reparsed), "{rule}");
});

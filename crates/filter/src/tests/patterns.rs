//! Patterns mean what they mean to RE2.

use crate::pattern::Pattern;

fn matches(pattern: &[u8], subject: &[u8]) -> bool {
    Pattern::compile(pattern, &mut 0).unwrap().matches(subject)
}

#[test]
fn each_pattern_takes_one_subject_and_refuses_another() {
    let cases: &[[&[u8]; 3]] = &[
        [b"", b"", b"a"],
        [b"a|b", b"b", b"ab"],
        [b"a+", b"aa", b"a\n"],
        [b"a$", b"a", b"a\n"],
        [b".", b"\xFF", b"\n"],
        [b"..", "ü".as_bytes(), b"a"],
        [br"\C", b"\n", b""],
        [br"\\C+", br"\CC", br"\x"],
        [b"\xFC+", b"\xFC", "ü".as_bytes()],
        [br"\x{fc}\x41?", b"\xFCA", "ü".as_bytes()],
        [br"\<a\>.", b"<a>b", b"ab"],
        [br"\Q.*\E+", b".**", b"ab"],
        [br".\Q(a", b"x(a", b"xa"],
        [br"\012\0\1018", b"\n\0A8", b""],
        [b"a{", b"a{", b"a"],
        [b".{,2}", b"a{,2}", b"aa"],
        [b"a{01}", b"a{01}", b"a"],
        [b"a{2}b{1,}c{0,1}?", b"aabb", b"ab"],
        [b"[[]", b"[", b"]"],
        [b"[]a]", b"]", b"b"],
        [b"[^]]", b"\xFF", b"]"],
        [b"[a&&b]", b"&", b"c"],
        [b"[a~~b]", b"~", b"c"],
        [b"[+--a-]", b",", b"b"],
        [br"[\d-z]", b"-", b"a"],
        [b"[\x80-\xFF]", b"\x90", b"\x7F"],
        [b"[[:alpha:][:^ascii:]]", b"\x80", b":"],
        [br"\s", b"\x0C", b"\x0B"],
        [br"[^\S]", b" ", b"\x0B"],
        [br"\w\b \D", b"a b", b"a 1"],
        [b"(?i)a(?-i:b)", b"Ab", b"AB"],
        [b"(?s).(?P<x>a)(?<y>b)", b"\nab", b"ab"],
        [b"a #?", b"a ", b"a"],
    ];
    for [pattern, taken, refused] in cases {
        assert!(matches(pattern, taken), "{}", pattern.escape_ascii());
        assert!(!matches(pattern, refused), "{}", pattern.escape_ascii());
    }
}

#[test]
fn every_byte_survives_the_quoting_that_clients_use() {
    let subject = Vec::from_iter(0..=u8::MAX);
    let quote = |byte: &u8| match *byte {
        0 => br"\x00".to_vec(),
        byte if byte.is_ascii_alphanumeric() || byte == b'_' || byte >= 0x80 => vec![byte],
        byte => vec![b'\\', byte],
    };
    let quoted = Vec::from_iter(subject.iter().flat_map(quote));
    for pattern in [quoted.clone(), [&quoted[..], b"x?"].concat()] {
        assert!(matches(&pattern, &subject) && !matches(&pattern, &subject[1..]));
    }
}

#[test]
fn bad_patterns_are_refused_with_their_cause() {
    for (pattern, cause) in [
        ("a)|(b", "has no '('"),
        ("(a", "has no ')'"),
        ("[a", "has no ']'"),
        ("[z-a]", "range"),
        ("[[:nope:]]", "unknown"),
        ("*a", "repetition"),
        ("a**", "repetition"),
        ("a{1001}", "above 1000"),
        ("a{99999999999}", "above 1000"),
        ("a{3,2}", "repetition"),
        (r"(a)\1", "backreferences"),
        ("(?=a)", "'(?'"),
        ("(?<=a)", "'(?'"),
        ("(?x)a", "'(?'"),
        (r"\pL", "Unicode"),
        (r"\x{100}", "above"),
        (r"\x4", "malformed"),
        (r"\e", "malformed"),
        ("a\\", "backslash"),
        ("((.{1000}){1000}){1000}", "too large"),
        (&"a".repeat(20_481), "length"),
    ] {
        let message = Pattern::compile(pattern.as_bytes(), &mut 0).err().unwrap().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

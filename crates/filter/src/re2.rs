//! Translates RE2's syntax, in its Latin-1 mode, to that of `regex::bytes` with Unicode off.
//!
//! The two look alike but differ silently: `\<` is a literal in one and a word boundary in the
//! other, and `&&` in a class is two members or an intersection. So nothing is passed through
//! unread, and every literal byte comes out as `\xHH`.

use std::fmt::Write;

type Result<T> = std::result::Result<T, &'static str>;

const MAX_REPEAT: u32 = 1000;
const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
    "space", "upper", "word", "xdigit",
];

/// A translated pattern.
pub(super) enum Translation {
    /// It matches these bytes and nothing else.
    Literal(Vec<u8>),
    /// A pattern for `regex::bytes`, anchored at both ends.
    Regex(String),
}

/// Translates `pattern`, or says what is wrong with it.
pub(super) fn translate(pattern: &[u8]) -> Result<Translation> {
    let mut reader = Reader(pattern);
    let mut tokens = Vec::new();
    while let Some(byte) = reader.next() {
        reader.token(byte, &mut tokens)?;
    }
    let literal = tokens.iter().map(|token| match token {
        Token::Byte(byte) => Some(*byte),
        _ => None,
    });
    match literal.collect() {
        Some(bytes) => Ok(Translation::Literal(bytes)),
        None => anchored(&tokens).map(Translation::Regex),
    }
}

enum Token {
    Byte(u8),
    Open(String),
    Close,
    Repeat(String),
    Other(String),
}

fn anchored(tokens: &[Token]) -> Result<String> {
    let mut regex = String::from(r"\A(?:");
    let mut depth = 0_usize;
    let mut after_repeat = false;
    for token in tokens {
        match token {
            Token::Byte(byte) => push_byte(&mut regex, *byte),
            Token::Open(text) => {
                depth += 1;
                regex.push_str(text);
            }
            // Unchecked, `a)|(b` would pair up with the wrapping.
            Token::Close => {
                depth = depth.checked_sub(1).ok_or("a ')' has no '('")?;
                regex.push(')');
            }
            Token::Repeat(_) if after_repeat => return Err("one repetition follows another"),
            Token::Repeat(text) | Token::Other(text) => regex.push_str(text),
        }
        after_repeat = matches!(token, Token::Repeat(_));
    }
    if depth > 0 { Err("a '(' has no ')'") } else { Ok(regex + r")\z") }
}

fn push_byte(regex: &mut String, byte: u8) {
    // Writing to a string cannot fail.
    let _ = write!(regex, r"\x{byte:02X}");
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    let mut values = digits.iter().map(|&digit| char::from(digit).to_digit(radix));
    let first = values.next()??;
    values.try_fold(first, |sum, value| Some(sum.saturating_mul(radix).saturating_add(value?)))
}

/// The part of a pattern that is still unread.
#[derive(Clone, Copy)]
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix.as_bytes()).map(|rest| self.0 = rest).is_some()
    }

    fn take_while(&mut self, most: usize, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let count = self.0.iter().take(most).take_while(|byte| wanted(byte)).count();
        let (taken, rest) = self.0.split_at(count);
        self.0 = rest;
        taken
    }

    fn token(&mut self, first: u8, tokens: &mut Vec<Token>) -> Result<()> {
        let token = match first {
            b'\\' if self.eat("Q") => {
                while let Some(byte) = if self.eat(r"\E") { None } else { self.next() } {
                    tokens.push(Token::Byte(byte));
                }
                return Ok(());
            }
            b'\\' if self.eat("C") => Token::Other("(?s:.)".into()),
            b'\\' => match ["A", "z", "b", "B"].into_iter().find(|name| self.eat(name)) {
                Some(assertion) => Token::Other(format!(r"\{assertion}")),
                None => match self.perl_class() {
                    Some(class) => Token::Other(class.into()),
                    None => Token::Byte(self.escaped_byte()?),
                },
            },
            b'[' => Token::Other(self.class()?),
            b'(' => self.group()?,
            b')' => Token::Close,
            b'.' | b'^' | b'$' | b'|' => Token::Other(char::from(first).into()),
            b'*' | b'+' | b'?' => self.repeat(char::from(first).into()),
            b'{' => match self.counts() {
                Some((least, most)) if least.max(most.unwrap_or(0)) > MAX_REPEAT => {
                    return Err("a repeat count is above 1000");
                }
                Some((least, Some(most))) => self.repeat(format!("{{{least},{most}}}")),
                Some((least, None)) => self.repeat(format!("{{{least},}}")),
                None => Token::Byte(first),
            },
            _ => Token::Byte(first),
        };
        tokens.push(token);
        Ok(())
    }

    fn repeat(&mut self, operator: String) -> Token {
        // Laziness cannot change whether the whole subject matches.
        self.eat("?");
        Token::Repeat(operator)
    }

    /// Reads `n}`, `n,}` or `n,m}`. Anything else is left unread, and makes the brace a literal.
    fn counts(&mut self) -> Option<(u32, Option<u32>)> {
        let count = |reader: &mut Self| match reader.take_while(usize::MAX, u8::is_ascii_digit) {
            [b'0', _, ..] => None,
            digits => number(digits, 10),
        };
        let mut ahead = *self;
        let least = count(&mut ahead)?;
        let most = match ahead.eat(",") {
            false => Some(least),
            true if ahead.0.starts_with(b"}") => None,
            true => Some(count(&mut ahead)?),
        };
        ahead.eat("}").then(|| *self = ahead)?;
        Some((least, most))
    }

    /// Reads what follows a `(`. No group captures, as only the fact of a match is wanted.
    fn group(&mut self) -> Result<Token> {
        const UNSUPPORTED: &str = "'(?' must start a named group or the flags i, m, s and U";
        if self.eat("?P<") || self.eat("?<") {
            let name = self.take_while(usize::MAX, |&c| c.is_ascii_alphanumeric() || c == b'_');
            if name.is_empty() || !self.eat(">") {
                return Err(UNSUPPORTED);
            }
        } else if self.eat("?") {
            let flags = self.take_while(usize::MAX, |flag| b"imsU-".contains(flag)).escape_ascii();
            return match self.next() {
                Some(b':') => Ok(Token::Open(format!("(?{flags}:"))),
                Some(b')') => Ok(Token::Other(format!("(?{flags})"))),
                _ => Err(UNSUPPORTED),
            };
        }
        Ok(Token::Open("(?:".into()))
    }

    /// Reads what follows a `[`.
    fn class(&mut self) -> Result<String> {
        let mut class = String::from(if self.eat("^") { "[^" } else { "[" });
        loop {
            self.class_member(&mut class)?;
            if self.eat("]") {
                return Ok(class + "]");
            }
        }
    }

    fn class_member(&mut self, class: &mut String) -> Result<()> {
        let mut ahead = *self;
        if ahead.eat("[:") {
            let negation = if ahead.eat("^") { "^" } else { "" };
            let name = ahead.take_while(usize::MAX, u8::is_ascii_alphabetic);
            if ahead.eat(":]") {
                let known = POSIX_CLASSES.into_iter().find(|known| known.as_bytes() == name);
                class.extend(["[:", negation, known.ok_or("a class's name is unknown")?, ":]"]);
                *self = ahead;
                return Ok(());
            }
        } else if ahead.eat(r"\")
            && let Some(members) = ahead.perl_class()
        {
            class.push_str(members);
            *self = ahead;
            return Ok(());
        }
        push_byte(class, self.class_byte()?);
        if !self.0.starts_with(b"-]") && self.eat("-") {
            class.push('-');
            push_byte(class, self.class_byte()?);
        }
        Ok(())
    }

    fn class_byte(&mut self) -> Result<u8> {
        match self.next().ok_or("a '[' has no ']'")? {
            b'\\' => self.escaped_byte(),
            byte => Ok(byte),
        }
    }

    /// Reads the letter of `\d`, `\s`, `\w` or their opposites.
    fn perl_class(&mut self) -> Option<&'static str> {
        let classes = [
            ("d", r"\d"),
            ("D", r"\D"),
            ("w", r"\w"),
            ("W", r"\W"),
            ("s", r"[\t\n\f\r ]"),
            ("S", r"[^\t\n\f\r ]"),
        ];
        classes.into_iter().find(|(letter, _)| self.eat(letter)).map(|(_, class)| class)
    }

    /// Reads what follows a backslash, where that stands for one byte.
    fn escaped_byte(&mut self) -> Result<u8> {
        let code = match self.take_while(3, |digit| (b'0'..=b'7').contains(digit)) {
            [b'1'..=b'7'] => return Err("backreferences are not supported"),
            [] => match self.next().ok_or("it ends in a backslash")? {
                b'x' if self.eat("{") => {
                    let digits = self.take_while(usize::MAX, u8::is_ascii_hexdigit);
                    number(digits, 16).filter(|_| self.eat("}"))
                }
                b'x' => {
                    let digits = self.take_while(2, u8::is_ascii_hexdigit);
                    number(digits, 16).filter(|_| digits.len() == 2)
                }
                b'a' => Some(0x07),
                b't' => Some(0x09),
                b'n' => Some(0x0A),
                b'v' => Some(0x0B),
                b'f' => Some(0x0C),
                b'r' => Some(0x0D),
                b'p' | b'P' => return Err("Unicode classes are not supported"),
                byte => (byte.is_ascii() && !byte.is_ascii_alphanumeric()).then_some(byte.into()),
            },
            octal => number(octal, 8),
        };
        u8::try_from(code.ok_or("an escape is malformed")?).or(Err("an escape is above \\xFF"))
    }
}

//! Escaping stored bytes, so that they are safe to print on a terminal.

use std::fmt::{self, Display, Write};

/// Whether a terminal would act on this character, or reorder the text around it.
pub fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Shows bytes with backslash escapes for what is not UTF-8, is unsafe, or is reserved.
pub struct Escaped<'a> {
    /// What to show.
    pub bytes: &'a [u8],
    /// More characters to escape, such as the separators of the surrounding output.
    pub reserved: &'a [char],
}

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.bytes.utf8_chunks() {
            for character in chunk.valid().chars() {
                if is_unsafe(character) || self.reserved.contains(&character) {
                    character.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii().fmt(f)?;
                } else {
                    f.write_char(character)?;
                }
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}

//! Finds a file's header and delimiter, from the names of the columns that the user gave.

use std::cmp::Reverse;
use std::io::{Cursor, Read};

use anyhow::{Context, Result, bail};
use csv::StringRecord;

use super::lines::Lines;

const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];
/// The header must end within this much of the file.
const SEARCH_BYTES: u64 = 1 << 20;
/// The most lines of text above the header.
const MAX_TITLES: usize = 20;

pub struct Header {
    /// Without spaces around them.
    pub names: Vec<String>,
    /// The lines above it that are not blank.
    pub titles: usize,
    /// Whether a space follows every delimiter, as it then will on the other lines.
    pub is_padded: bool,
}

impl Header {
    fn width(&self) -> usize {
        self.names.iter().filter(|name| !name.is_empty()).count()
    }
}

/// The column called `wanted`, in any letter case if none has exactly that name.
pub fn position(names: &[String], wanted: &str) -> Option<usize> {
    let wanted = wanted.trim();
    let alike = |name: &String| name.to_lowercase() == wanted.to_lowercase();
    names.iter().position(|name| name == wanted).or_else(|| names.iter().position(alike))
}

/// Reads through the header: the first line that is wider than all above it, and has the `wanted`
/// columns. Without the first test, a mistyped name could make a header of a line of data.
pub fn find(
    mut input: impl Read + Send + 'static,
    wanted: &[&str],
) -> Result<(Lines<Box<dyn Read + Send>>, Header)> {
    let mut start = Vec::new();
    input.by_ref().take(SEARCH_BYTES).read_to_end(&mut start)?;
    let missing = |header: &Header| wanted.iter().find(|w| position(&header.names, w).is_none());
    let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
        widening_lines(&start, delimiter).into_iter().map(move |header| (delimiter, header))
    });
    let (fitting, others): (Vec<_>, Vec<_>) = candidates.partition(|(_, h)| missing(h).is_none());
    let best = |headers: Vec<(u8, Header)>| {
        headers.into_iter().min_by_key(|(_, header)| (header.titles, Reverse(header.width())))
    };
    let Some((delimiter, header)) = best(fitting) else {
        // The header may lie at or beyond a line that cannot be read.
        let mut lines = Lines::new(&start[..], DELIMITERS[0]);
        let read =
            (0..=MAX_TITLES).try_for_each(|_| lines.read(&mut StringRecord::new()).map(drop));
        read.with_context(|| format!("line {}", lines.number()))?;
        let likeliest = others.iter().min_by_key(|(_, header)| Reverse(header.width()));
        let Some((_, header)) = likeliest else { bail!("the file is empty") };
        let (name, names) = (missing(header).unwrap_or(&""), &header.names);
        bail!("the header has no column {name:?}, only {names:?}");
    };
    let mut lines = Lines::new(Box::new(Cursor::new(start).chain(input)) as _, delimiter);
    for _ in 0..=header.titles {
        lines.read(&mut StringRecord::new())?;
    }
    Ok((lines, header))
}

/// Those of the first lines that have more filled fields than any before them.
fn widening_lines(start: &[u8], delimiter: u8) -> Vec<Header> {
    let (mut lines, mut fields) = (Lines::new(start, delimiter), StringRecord::new());
    let mut found: Vec<Header> = Vec::new();
    for titles in 0..=MAX_TITLES {
        let Ok(true) = lines.read(&mut fields) else { break };
        let is_padded = fields.len() > 1 && fields.iter().skip(1).all(|name| name.starts_with(' '));
        let header = Header {
            names: fields.iter().map(|name| name.trim().into()).collect(),
            titles,
            is_padded,
        };
        if found.last().is_none_or(|widest| header.width() > widest.width()) {
            found.push(header);
        }
    }
    found
}

//! Finds a file's header and delimiter, from the names of the columns that the user gave.

use std::cmp::Reverse;
use std::io::{Cursor, Read};

use anyhow::{Context, Result, bail};
use csv::StringRecord;

use super::records::Records;
use super::settings::Quotes;

const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];
/// The header must end within this much of the file.
const SEARCH_BYTES: u64 = 1 << 20;
/// The most lines of text above the header.
const MAX_TITLES: usize = 20;

/// The line of a file that names its columns.
pub struct Header {
    /// The columns' names, trimmed.
    pub names: Vec<String>,
    /// How many lines above it are not blank.
    pub titles: usize,
    /// Whether a space follows every delimiter, as it then will on the other lines.
    pub is_padded: bool,
}

impl Header {
    fn width(&self) -> usize {
        self.names.iter().filter(|name| !name.is_empty()).count()
    }

    /// Whether it is as [`export`](crate::export) writes it: `key`, then `family:qualifier`s.
    pub fn is_of_export(&self) -> bool {
        matches!(&self.names[..], [key, rest @ ..] if key == "key" && rest.iter().all(|it| it.contains(':')))
    }
}

/// The column called `wanted`, in any letter case if none has exactly that name.
pub fn position(names: &[String], wanted: &str) -> Option<usize> {
    let wanted = wanted.trim();
    let alike = |name: &String| name.to_lowercase() == wanted.to_lowercase();
    names.iter().position(|name| name == wanted).or_else(|| names.iter().position(alike))
}

/// Refuses a name for which [`position`] would have to choose between two columns.
pub fn check_unique(names: &[String], wanted: &str) -> Result<()> {
    let wanted = wanted.trim();
    let mut alike = names.iter().filter(|name| name.to_lowercase() == wanted.to_lowercase());
    if !names.iter().any(|name| name == wanted)
        && let (Some(first), Some(second)) = (alike.next(), alike.next())
    {
        bail!("the column {wanted:?} could be {first:?} or {second:?}; give its exact letter case");
    }
    Ok(())
}

/// Reads through the header: the widest line that is wider than all above it, and has the `wanted`
/// columns. If it need not be wider, a mistyped name could match a line of data.
pub fn find(
    mut input: impl Read + Send + 'static,
    wanted: &[&str],
    quotes: Option<Quotes>,
) -> Result<(Records<Box<dyn Read + Send>>, Header)> {
    let mut start = Vec::new();
    input.by_ref().take(SEARCH_BYTES).read_to_end(&mut start)?;
    let missing = |header: &Header| wanted.iter().find(|w| position(&header.names, w).is_none());
    let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
        let mut widest = 0;
        let widens = move |header: &Header| {
            let before = widest;
            widest = header.width().max(before);
            widest > before
        };
        first_lines(&start, delimiter, quotes).filter(widens).map(move |header| (delimiter, header))
    });
    let (fitting, others): (Vec<_>, Vec<_>) = candidates.partition(|(_, h)| missing(h).is_none());
    let widest = |headers: Vec<(u8, Header)>| {
        headers.into_iter().min_by_key(|(_, header)| (Reverse(header.width()), header.titles))
    };
    let Some((delimiter, header)) = widest(fitting) else {
        // The header may lie at or beyond a line that cannot be read.
        let mut records = Records::new(&start[..], DELIMITERS[0], quotes);
        let read = (0..=MAX_TITLES)
            .try_for_each(|_| records.read(&mut StringRecord::new()).and(records.check_encoding()));
        read.with_context(|| format!("line {}", records.first_line()))?;
        let Some((_, header)) = widest(others) else { bail!("the file is empty") };
        let (name, names) = (missing(&header).unwrap_or(&""), &header.names);
        bail!("the header has no column {name:?}, only {names:?}");
    };
    let next = first_lines(&start, delimiter, quotes).nth(header.titles + 1);
    if let Some(next) = next.filter(|next| missing(next).is_none()) {
        bail!("both {:?} and {:?} could be the header; remove one", header.names, next.names);
    }
    let mut records =
        Records::new(Box::new(Cursor::new(start).chain(input)) as _, delimiter, quotes);
    for _ in 0..=header.titles {
        records.read(&mut StringRecord::new())?;
    }
    Ok((records, header))
}

/// Each line that could be the header.
fn first_lines(
    start: &[u8],
    delimiter: u8,
    quotes: Option<Quotes>,
) -> impl Iterator<Item = Header> {
    let (mut records, mut fields) = (Records::new(start, delimiter, quotes), StringRecord::new());
    (0..=MAX_TITLES).map_while(move |titles| {
        records.read(&mut fields).ok()?.then_some(())?;
        let is_padded = fields.len() > 1 && fields.iter().skip(1).all(|name| name.starts_with(' '));
        let names = fields.iter().map(|name| name.trim().into()).collect();
        Some(Header { names, titles, is_padded })
    })
}

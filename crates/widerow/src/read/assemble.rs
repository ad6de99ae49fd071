//! Building the rows that reads return.

use widerow_model::delta::{Builder, Deletes, Delta, Deltas, Entry, Merge};
use widerow_model::filter::{Flow, Program};
use widerow_model::limits::MAX_ROW_READ_BYTES;
use widerow_model::machine::as_text;
use widerow_model::retention::Policy;

use crate::{Bookmark, Error, ErrorKind, Result, Row};

/// The row's output, if it can be had without a merge: none, or cells of the stored record itself.
#[inline(always)]
pub(super) fn lend(
    deltas: &mut Deltas,
    policy: &Policy<'_>,
    program: Option<&mut Program>,
    max_bytes: usize,
) -> Option<Option<Row>> {
    let Some(only) = deltas.only() else { return deltas.is_empty().then_some(None) };
    let depth = only.intact(policy).filter(|_| only.first.bytes().len() <= max_bytes)?.depth;
    let Delta { first, epoch, .. } = deltas.pop()?;
    match program {
        _ if depth == 0 => Some(None),
        Some(program) if !program.passes_whole(depth) => program
            .select(first)
            .map_err(|first| deltas.push(Delta { first, rest: None, epoch }))
            .ok(),
        _ => Some(Some(first.into())),
    }
}

/// Refuses a row that has grown too large to be read whole.
#[inline]
pub(super) fn check_size(key: &[u8], builder: &Builder) -> Result<()> {
    if builder.len() > MAX_ROW_READ_BYTES {
        let key = key.escape_ascii();
        let message = format!(
            "the row \"{key}\" is larger than {MAX_ROW_READ_BYTES} bytes; scan it in parts"
        );
        return Err(Error::new(ErrorKind::RowTooLarge, message));
    }
    Ok(())
}

/// Walks a row's kept cells through a filter, and can pause between any two.
pub(super) struct Assembler {
    pub program: Option<Box<Program>>,
    merge: Merge,
    /// Output up to and including this cell is left out. Only the row in hand has it.
    pub after: Option<Bookmark>,
    /// The selection's range of columns in hand.
    span: usize,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    BeforeSpan,
    AtColumn,
    InColumn,
    AfterColumn,
    /// No more cells are wanted, but a part is still to be returned.
    Finishing,
    Done,
}

impl Assembler {
    pub fn new(program: Option<Box<Program>>) -> Self {
        Self { program, merge: Merge::default(), after: None, span: 0, stage: Stage::Done }
    }

    fn program(&self) -> Option<&Program> {
        self.program.as_deref()
    }

    /// Whether every cell of the row in hand is wanted.
    pub fn is_plain(&self) -> bool {
        self.program.is_none() && self.after.is_none()
    }

    /// Whether a row has been started and has more to give.
    #[inline]
    pub fn is_within_row(&self) -> bool {
        self.stage != Stage::Done
    }

    pub fn whole_row(&mut self, deltas: &Deltas, policy: &Policy<'_>) -> Result<Option<Row>> {
        self.start(deltas, policy)?;
        Builder::with_scratch(|builder| self.next_part(deltas, policy, builder, None))
    }

    pub fn has_output(&mut self, deltas: &Deltas, policy: &Policy<'_>) -> Result<bool> {
        self.start(deltas, policy)?;
        let mut found = false;
        while !found && self.feed(policy, &mut |_| found = true)? {}
        Ok(found)
    }

    /// Starts on the row of `deltas`, and makes the passes that decide the filter's conditions.
    pub fn start(&mut self, deltas: &Deltas, policy: &Policy<'_>) -> Result<()> {
        self.stage = Stage::Done;
        if deltas.is_empty()
            || self.program.as_mut().is_some_and(|program| !program.start_row(deltas.key()))
        {
            return Ok(());
        }
        loop {
            self.merge.start(deltas, Deletes::Drop)?;
            (self.span, self.stage) = (0, Stage::BeforeSpan);
            if !self.program().is_some_and(Program::is_deciding) {
                return Ok(());
            }
            while self.feed(policy, &mut |_| {})? {}
            self.program.iter_mut().for_each(|program| program.next_pass());
        }
    }

    /// The row's next `part_bytes` or so, or with `None` all of it. `builder` is empty at the start
    /// of a row, and between parts holds the cell that showed that there is another.
    pub fn next_part(
        &mut self,
        deltas: &Deltas,
        policy: &Policy<'_>,
        builder: &mut Builder,
        part_bytes: Option<usize>,
    ) -> Result<Option<Row>> {
        if self.program().is_some_and(Program::has_labels) {
            builder.allow_labels();
        }
        let mut part = None;
        while part.is_none() && self.advance(policy)? {
            // Copies of one cell stay in one part, so that a bookmark lies after all of them.
            let mut is_full = part_bytes.is_some_and(|bytes| builder.len() >= bytes.max(1));
            self.emit(&mut |entry| {
                if std::mem::take(&mut is_full) {
                    part = Some(builder.finish(deltas.key(), true).into());
                }
                builder.push(entry);
            });
            if part_bytes.is_none() {
                check_size(deltas.key(), builder)?;
            }
        }
        if part.is_some() {
            // The last part is still in the builder, even if the filter wants no more cells.
            if self.stage == Stage::Done {
                self.stage = Stage::Finishing;
            }
            return Ok(part);
        }
        let row = (!builder.is_empty()).then(|| builder.finish(deltas.key(), false).into());
        builder.clear();
        Ok(row)
    }

    /// Passes the next cell through the filter. False at the end of the pass.
    fn feed(&mut self, policy: &Policy<'_>, output: &mut impl FnMut(&Entry<'_>)) -> Result<bool> {
        let found = self.advance(policy)?;
        if found {
            self.emit(output);
        }
        Ok(found)
    }

    /// Moves the merge to the next cell that the filter wants to see.
    #[inline(always)]
    fn advance(&mut self, policy: &Policy<'_>) -> Result<bool> {
        loop {
            let stage = self.stage;
            self.stage = match stage {
                Stage::AtColumn | Stage::InColumn if self.merge.next_version(policy)? => {
                    return Ok(true);
                }
                Stage::Done | Stage::Finishing => Stage::Done,
                _ if self.next_column(policy)? => Stage::AtColumn,
                _ => Stage::Done,
            };
            if self.stage == Stage::Done {
                return Ok(false);
            }
        }
    }

    #[inline(always)]
    fn emit(&mut self, output: &mut impl FnMut(&Entry<'_>)) {
        let entry = self.merge.entry();
        let is_seen = self.after.as_ref().is_some_and(|after| {
            (entry.family, entry.qualifier, after.timestamp)
                <= (after.family.as_bytes(), &after.qualifier, entry.timestamp)
        });
        let new_column = std::mem::replace(&mut self.stage, Stage::InColumn) == Stage::AtColumn;
        let Some(program) = &mut self.program else {
            return if is_seen {
            } else {
                output(&entry)
            };
        };
        let Some(cell) = entry.cell(as_text(entry.family).unwrap_or_default()) else {
            return;
        };
        self.stage = match program.feed(cell, new_column, &mut |cell| {
            if !is_seen {
                output(&cell.into())
            }
        }) {
            Flow::Next => Stage::InColumn,
            Flow::NextColumn => Stage::AfterColumn,
            Flow::EndOfRow => Stage::Done,
        };
    }

    /// Moves to the next column that is selected and does not lie before the bookmark.
    #[inline(always)]
    fn next_column(&mut self, policy: &Policy<'_>) -> Result<bool> {
        let program = self.program.as_deref();
        let after = self.after.as_ref().filter(|_| program.is_none_or(Program::is_columnwise));
        let floor = after.map(|after| (after.family.as_bytes(), &after.qualifier[..]));
        let mut entering = self.stage == Stage::BeforeSpan;
        let Some(spans) = program.and_then(|program| program.selection().columns.as_deref()) else {
            return match floor.filter(|_| entering) {
                Some((family, qualifier)) if self.merge.seek(policy, family, qualifier)? => {
                    Ok(true)
                }
                _ => self.merge.next_column(policy),
            };
        };
        while let Some((family, qualifiers)) = spans.get(self.span) {
            let start = (family.as_bytes(), &qualifiers.start[..]).max(floor.unwrap_or_default());
            let found = match entering {
                true => {
                    start.0 == family.as_bytes() && self.merge.seek(policy, start.0, start.1)?
                }
                false => qualifiers.single_key().is_none() && self.merge.next_in_family()?,
            };
            if found && qualifiers.ends_after(self.merge.qualifier()) {
                return Ok(true);
            }
            (self.span, entering) = (self.span + 1, true);
        }
        Ok(false)
    }
}

//! Building the rows that reads return.

use widerow_bytes::as_text;
use widerow_filter::{Flow, Program};
use widerow_model::limits::MAX_ROW_READ_BYTES;
use widerow_model::retention::Policy;
use widerow_row::{
    Builder, CellLimits, Deletes, Delta, Deltas, EVERY_CELL, Entry, Merge, masked_row,
};

use crate::{Bookmark, Error, ErrorKind, Result, Row};

/// The output for a row with one delta, if that needs no merge: nothing, or a row that shares the
/// stored record's bytes. Otherwise the delta is returned as the error.
#[inline(always)]
pub(super) fn try_zero_copy(
    delta: Delta,
    policy: &Policy<'_>,
    program: Option<&mut Program>,
    max_bytes: usize,
) -> Result<Option<Row>, Delta> {
    let Some(bounds) = delta.intact(policy).filter(|_| delta.first.fits_in(max_bytes)) else {
        return Err(delta);
    };
    let Delta { first, epoch, .. } = delta;
    match program {
        _ if bounds.depth == 0 => Ok(None),
        Some(program) if !program.passes_whole(bounds.depth) => {
            program.select(first).map_err(|first| Delta { first, rest: None, epoch })
        }
        _ => Ok(Some(masked_row(first, EVERY_CELL))),
    }
}

/// As [`try_zero_copy`], for any row. `None` if it needs a merge.
#[inline]
pub(super) fn try_zero_copy_row(
    deltas: &mut Deltas,
    policy: &Policy<'_>,
    program: Option<&mut Program>,
    max_bytes: usize,
) -> Option<Option<Row>> {
    match deltas.len() {
        0 => Some(None),
        1 => try_zero_copy(deltas.pop()?, policy, program, max_bytes)
            .map_err(|delta| deltas.push(delta))
            .ok(),
        _ => None,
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

/// Passes a row's merged cells through a filter and into a builder. It can pause between any two.
pub(super) struct RowAssembler {
    pub program: Option<Box<Program>>,
    /// The program as plain limits, if it does nothing but limit cells and versions.
    limits: Option<CellLimits>,
    /// How many cells of the current row have been output.
    cells: u64,
    merge: Merge,
    /// Output up to and including this cell is left out. It applies to the current row only.
    pub after: Option<Bookmark>,
    /// The index of the current range of columns, among those that the filter selects.
    column_range: usize,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    BeforeColumnRange,
    /// At a column, before its first version.
    AtColumn,
    InColumn,
    /// No more versions of this column are wanted.
    AfterColumn,
    /// No more cells are wanted, but a part is still to be returned.
    Finishing,
    Done,
}

impl RowAssembler {
    pub fn new(program: Option<Box<Program>>) -> Self {
        let limits = program.as_ref().map_or(Some(CellLimits::ALL), |program| program.limits());
        Self {
            program,
            limits,
            cells: 0,
            merge: Merge::default(),
            after: None,
            column_range: 0,
            stage: Stage::Done,
        }
    }

    fn program(&self) -> Option<&Program> {
        self.program.as_deref()
    }

    /// Whether every cell of the current row is wanted.
    pub fn wants_every_cell(&self) -> bool {
        self.program.is_none() && self.after.is_none()
    }

    /// Whether a row has been started and has more output.
    #[inline]
    pub fn is_within_row(&self) -> bool {
        self.stage != Stage::Done
    }

    pub fn whole_row(&mut self, deltas: &Deltas, policy: &Policy<'_>) -> Result<Option<Row>> {
        self.start(deltas, policy)?;
        Builder::with_scratch(|builder| self.next_part(deltas, policy, builder, None))
    }

    /// Whether the filter lets any cell of the row through.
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
            (self.column_range, self.cells, self.stage) = (0, 0, Stage::BeforeColumnRange);
            if !self.program().is_some_and(Program::is_deciding) {
                return Ok(());
            }
            while self.feed(policy, &mut |_| {})? {}
            self.program.iter_mut().for_each(|program| program.next_pass());
        }
    }

    /// Returns about `part_bytes` more of the row or, with `None`, all of it. `builder` is empty at
    /// the start of a row. Between parts it holds the first cell of the next.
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
            let mut copies_start = builder.len();
            self.emit(&mut |entry| {
                if std::mem::take(&mut is_full) {
                    part = Some(builder.finish(deltas.key(), true).into());
                    copies_start = 0;
                }
                if builder.len() - copies_start <= MAX_ROW_READ_BYTES {
                    builder.push(entry);
                }
            });
            if builder.len() - copies_start > MAX_ROW_READ_BYTES {
                let message =
                    format!("the filter's copies of a cell pass {MAX_ROW_READ_BYTES} bytes");
                return Err(Error::new(ErrorKind::RowTooLarge, message));
            }
            if let Some(limits) =
                self.limits.filter(|_| self.after.is_none() && self.stage != Stage::Done)
            {
                let record_bytes = part_bytes.unwrap_or(MAX_ROW_READ_BYTES);
                self.cells += self.merge.copy_uncontested(
                    policy,
                    builder,
                    CellLimits { cells: limits.cells - self.cells, record_bytes, ..limits },
                );
                self.stage = self.stage_given(limits);
            }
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

    /// Passes the merge's current cell through the filter, and what comes out to `output`.
    #[inline(always)]
    fn emit(&mut self, output: &mut impl FnMut(&Entry<'_>)) {
        let entry = self.merge.entry();
        let is_seen = self.after.as_ref().is_some_and(|after| {
            (entry.family, entry.qualifier, after.timestamp)
                <= (after.family.as_bytes(), &after.qualifier, entry.timestamp)
        });
        let new_column = std::mem::replace(&mut self.stage, Stage::InColumn) == Stage::AtColumn;
        let (None, Some(program)) = (self.limits, &mut self.program) else {
            if !is_seen {
                output(&entry);
                self.cells += 1;
            }
            self.stage = self.stage_given(self.limits.unwrap_or(CellLimits::ALL));
            return;
        };
        let Some(cell) = entry.cell(as_text(entry.family).unwrap_or_default()) else {
            return;
        };
        program.set_before_bookmark(is_seen);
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

    #[inline]
    fn stage_given(&self, limits: CellLimits) -> Stage {
        if self.cells >= limits.cells {
            Stage::Done
        } else if u64::from(self.merge.versions()) >= limits.versions {
            Stage::AfterColumn
        } else {
            Stage::InColumn
        }
    }

    /// Moves to the next column that is selected and does not lie before the bookmark.
    #[inline]
    fn next_column(&mut self, policy: &Policy<'_>) -> Result<bool> {
        let program = self.program.as_deref();
        let after = self.after.as_ref().filter(|_| program.is_none_or(Program::is_columnwise));
        let resume_at = after.map(|after| (after.family.as_bytes(), &after.qualifier[..]));
        let mut entering = self.stage == Stage::BeforeColumnRange;
        let Some(column_ranges) =
            program.and_then(|program| program.selection().columns.as_deref())
        else {
            return match resume_at.filter(|_| entering) {
                Some((family, qualifier)) if self.merge.seek(policy, family, qualifier)? => {
                    Ok(true)
                }
                _ => self.merge.next_column(policy),
            };
        };
        while let Some((family, qualifiers)) = column_ranges.get(self.column_range) {
            let start =
                (family.as_bytes(), &qualifiers.start[..]).max(resume_at.unwrap_or_default());
            let found = match entering {
                true => {
                    start.0 == family.as_bytes() && self.merge.seek(policy, start.0, start.1)?
                }
                false => qualifiers.single_key().is_none() && self.merge.next_in_family()?,
            };
            if found && qualifiers.ends_after(self.merge.qualifier()) {
                return Ok(true);
            }
            (self.column_range, entering) = (self.column_range + 1, true);
        }
        Ok(false)
    }
}

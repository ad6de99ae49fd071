//! Idempotency tokens.
//!
//! A token is a row of a hidden table, written in the commit that it covers. Its one cell holds the
//! request's fingerprint and outcomes, and expires like any other.
//!
//! ```text
//! key     = table id:u64  row key's length:u16  row key  token     (big-endian)
//! value   = fingerprint:u64  outcome*
//! outcome = matched:u8  timestamp:signed  too old  computed cells, as a record or empty:bytes
//! ```
//!
//! A batch's token has the table id 0 and no row key. In format 1 the value was just `true`.

use widerow_bytes::codec::{Decoder, put_bytes, put_list, put_signed, put_varint};
use widerow_model::HashedKey;
use widerow_request::fingerprint;
use widerow_row::{Builder, Record};

use super::buffer::CommitBuffer;
use super::{Outcomes, Write, resolve};
use crate::engine::TableId;
use crate::engine::state::{TOKEN_FAMILY, TOKENS};
use crate::{Error, ErrorKind, Mutation, Outcome, Result, Timestamp};

/// A token, with the request that carries it.
pub(super) struct Token<'a> {
    key: Vec<u8>,
    writes: &'a [Write<'a>],
    fingerprint: u64,
}

impl<'a> Token<'a> {
    pub fn of_batch(token: &[u8], writes: &'a [Write<'a>]) -> Self {
        Self::new(TOKENS, &[], token, writes)
    }

    #[inline]
    pub fn of_mutation(write: &'a Write<'a>) -> Option<Self> {
        let Write { table, mutation } = write;
        Some(Self::new(table.id, mutation.key(), mutation.token()?, std::slice::from_ref(write)))
    }

    fn new(table: TableId, row: &[u8], token: &[u8], writes: &'a [Write<'a>]) -> Self {
        let key =
            [&table.to_be_bytes()[..], &(row.len() as u16).to_be_bytes(), row, token].concat();
        let fingerprint =
            writes.iter().fold(0, |seed, it| fingerprint::of(it.mutation, seed ^ it.table.id));
        Self { key, writes, fingerprint }
    }

    pub fn key(&self) -> HashedKey<'_> {
        HashedKey::new(&self.key)
    }

    /// If the token is known, adds its stored outcomes to `outcomes`. Otherwise calls `apply`, and
    /// stores the outcomes that it adds.
    pub fn apply_once<'s>(
        &self,
        buffer: &mut CommitBuffer<'s>,
        outcomes: &mut Outcomes,
        apply: impl FnOnce(&mut CommitBuffer<'s>, &mut Outcomes) -> Result<()>,
    ) -> Result<()> {
        let tokens = buffer.tokens();
        buffer.read_clock();
        // A leap of the clock must not let a request through twice.
        let first =
            buffer.trusted_reader(tokens, self.key()).latest(self.key(), TOKEN_FAMILY, &[])?;
        if let Some(first) = first {
            let first = match first.value().as_bytes() {
                Some(bytes) => self.recall(bytes),
                None => self.recall_format_1(first.timestamp()),
            };
            return first.map(|first| outcomes.extend(first));
        }
        let earlier = outcomes.len();
        apply(buffer, outcomes)?;
        let mut value = self.fingerprint.to_le_bytes().to_vec();
        put_list(&mut value, &outcomes[earlier..], put_outcome);
        buffer.add_size(value.len())?;
        let record = Mutation::row(&self.key).set(TOKEN_FAMILY, [], value).dated_by_clock();
        resolve::mutation(buffer, tokens, self.key(), &record, &mut Outcomes::new())
    }

    /// Decodes the stored outcomes, and checks that this request is the same as the first.
    fn recall(&self, bytes: &[u8]) -> Result<Outcomes> {
        let decoder = &mut Decoder::new(bytes);
        // To Bigtable, the token alone makes a repeat.
        let is_same = decoder.array() == Some(self.fingerprint.to_le_bytes())
            || matches!(self.writes, [only] if only.mutation.is_untyped());
        let outcomes =
            decoder.list(outcome).filter(|all| is_same && all.len() == self.writes.len());
        outcomes.map(Outcomes::from).ok_or_else(|| {
            Error::invalid(
                "the idempotency token has been used for another request; a repeat must be the \
                 same in every value and timestamp",
            )
        })
    }

    /// Format 1 stored no outcome. Computed cells can be left out, but a branch could only be guessed.
    fn recall_format_1(&self, timestamp: Timestamp) -> Result<Outcomes> {
        match self.writes {
            [Write { mutation, .. }]
                if mutation.condition().is_none() || mutation.is_required() =>
            {
                Ok(Outcomes::from([Outcome::new(true, true, timestamp, None)]))
            }
            _ => {
                let message =
                    "the mutation was applied by an earlier release, which kept no outcome";
                Err(Error::new(ErrorKind::AlreadyExists, message))
            }
        }
    }
}

fn put_outcome(out: &mut Vec<u8>, outcome: &Outcome) {
    out.push(outcome.matched.into());
    put_signed(out, outcome.timestamp.as_micros());
    put_varint(out, outcome.too_old.into());
    let record = outcome.computed.as_ref().map(|row| {
        Builder::with_scratch(|builder| {
            row.cells().for_each(|cell| builder.push(&cell.into()));
            builder.finish(row.key(), false)
        })
    });
    put_bytes(out, record.as_ref().map_or(&[], Record::bytes));
}

fn outcome(decoder: &mut Decoder<'_>) -> Option<Outcome> {
    let (matched, timestamp) = (decoder.byte()? != 0, Timestamp::from_micros(decoder.signed()?));
    let too_old = decoder.number()?;
    let computed = Record::new(decoder.bytes()?).map(|record| record.to_shared().into());
    let mut outcome = Outcome::new(matched, true, timestamp, computed);
    outcome.too_old = too_old;
    Some(outcome)
}

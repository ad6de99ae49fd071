//! FSST: a table of up to 255 common substrings, with which a short text is compressed on its own.
//!
//! ```text
//! table = (length:u8  symbol)*
//! codes = (symbol number:u8 | 255 literal:u8)*
//! ```

use fsst::{Compressor, ESCAPE_CODE};
use widerow_bytes::codec::{Decoder, put_bytes};

const MAX_SYMBOL_BYTES: usize = 8;

/// A compressor for values like `samples`, unless it would save less than an eighth.
pub(super) fn train(samples: &Vec<&[u8]>) -> Option<Compressor> {
    // Training takes milliseconds, which would be wasted on random or compressed bytes.
    let mut is_used = [false; 256];
    samples.iter().copied().flatten().for_each(|byte| is_used[usize::from(*byte)] = true);
    if is_used.iter().filter(|is_used| **is_used).count() > 224 {
        return None;
    }
    let compressor = Compressor::train(samples);
    let plain: usize = samples.iter().map(|sample| sample.len()).sum();
    let compressed: usize = samples.iter().map(|sample| compressor.compress(sample).len()).sum();
    (compressed < plain - plain / 8).then_some(compressor)
}

pub(super) fn encode_table(compressor: &Compressor) -> Vec<u8> {
    let mut table = Vec::new();
    let symbols = compressor.symbol_table().iter().zip(compressor.symbol_lengths());
    for (symbol, len) in symbols.take(compressor.n_symbols()) {
        put_bytes(&mut table, &symbol.to_u64().to_le_bytes()[..usize::from(*len)]);
    }
    table
}

/// A decompressor. The `fsst` crate's own trusts its input, which a file's bytes must not need.
pub(super) struct SymbolTable {
    symbols: [[u8; MAX_SYMBOL_BYTES]; 256],
    lengths: [u8; 256],
}

impl SymbolTable {
    pub fn decode(table: &[u8]) -> Option<Box<Self>> {
        let mut this = Box::new(Self { symbols: [[0; _]; _], lengths: [0; _] });
        let (mut decoder, mut code) = (Decoder::new(table), 0);
        while !decoder.rest().is_empty() {
            let symbol = decoder.bytes()?;
            this.symbols.get_mut(code)?.get_mut(..symbol.len())?.copy_from_slice(symbol);
            this.lengths[code] = symbol.len() as u8;
            code += 1;
        }
        Some(this)
    }

    /// Reads as many codes as make `len` bytes, and appends those bytes to `out`.
    #[inline]
    pub fn decompress(&self, input: &mut Decoder<'_>, len: usize, out: &mut Vec<u8>) -> Option<()> {
        let (start, mut codes) = (out.len(), input.rest().iter());
        // Each symbol is copied as eight bytes, of which the next one overwrites the surplus.
        out.resize(start + len + MAX_SYMBOL_BYTES, 0);
        let (target, mut at) = (&mut out[start..], 0);
        while at < len {
            let (code, word) = (*codes.next()?, target.get_mut(at..)?.first_chunk_mut()?);
            if code == ESCAPE_CODE {
                word[0] = *codes.next()?;
                at += 1;
            } else {
                *word = self.symbols[usize::from(code)];
                at += usize::from(self.lengths[usize::from(code)]);
            }
        }
        out.truncate(start + len);
        *input = Decoder::new(codes.as_slice());
        (at == len).then_some(())
    }
}

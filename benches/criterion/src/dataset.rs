//! The rows of one benchmark.

use crate::keys::KeyMaker;
use crate::values::Pool;
use crate::{Key, Keys};

/// What generated rows look like.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The form and order of the keys.
    pub keys: Keys,
    /// The cells in each row.
    pub cells: usize,
    /// The length of each value.
    pub value_bytes: usize,
    /// Whether values compress about 2:1, or not at all.
    pub compressible: bool,
    /// The families that a row's cells are spread over.
    pub families: usize,
    /// The tables that rows are dealt to in turn.
    pub tables: usize,
}

impl Shape {
    /// 21-byte keys in random order, and 8 cells of 32 bytes.
    pub const USUAL: Self = Self {
        keys: Keys::Text,
        cells: 8,
        value_bytes: 32,
        compressible: true,
        families: 1,
        tables: 1,
    };
}

/// A column's name.
#[derive(Clone, Debug)]
pub struct Column {
    /// Its family.
    pub family: String,
    /// Its name within the family.
    pub qualifier: Vec<u8>,
}

/// A whole row to write.
pub struct NewRow<'a> {
    /// The number of its table.
    pub table: usize,
    /// Its key.
    pub key: Key,
    bytes: &'a [u8],
    bounds: &'a [usize],
}

impl<'a> NewRow<'a> {
    /// One value for each of the dataset's columns.
    #[inline]
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
        let bytes = self.bytes;
        self.bounds.windows(2).map(move |ends| &bytes[ends[0]..ends[1]])
    }

    /// The bytes of the key and the values.
    pub fn size_bytes(&self) -> usize {
        self.key.len() + self.bytes.len()
    }
}

/// One cell to write.
pub struct NewCell<'a> {
    /// The number of its table.
    pub table: usize,
    /// Its row's key.
    pub key: Key,
    /// Its place among the dataset's columns.
    pub column: usize,
    /// Its contents.
    pub value: &'a [u8],
}

/// Rows that all have the same columns.
///
/// Each cell comes in *generations*, so that an overwrite can be told from the original. An odd
/// generation holds the 8-byte words of the one before it in another order: a read that races
/// with such an overwrite can still be checked by its sum.
pub struct Dataset {
    /// The columns, in the order that reads return them.
    pub columns: Vec<Column>,
    /// The number of tables.
    pub tables: usize,
    /// The number of rows. Generated rows of higher rank may be added, and sort after these.
    pub rows: u64,
    /// Ranks in the order of writing. Empty if that is key order.
    arrivals: Vec<u32>,
    source: Source,
}

enum Source {
    Generated { keys: KeyMaker, pool: Pool, bounds: Vec<usize> },
    Given(Vec<GivenRow>),
}

struct GivenRow {
    key: Key,
    bytes: Vec<u8>,
    bounds: Vec<usize>,
}

impl Dataset {
    /// Makes up `rows` rows, the same ones each time.
    pub fn generate(shape: Shape, rows: u64) -> Self {
        let column = |n: usize| Column {
            family: format!("f{:02}", n * shape.families / shape.cells),
            qualifier: format!("c{n:03}").into(),
        };
        let shuffled = if shape.keys == Keys::Rising { 0 } else { rows as u32 };
        let mut arrivals = Vec::from_iter(0..shuffled);
        fastrand::Rng::with_seed(2).shuffle(&mut arrivals);
        let source = Source::Generated {
            keys: KeyMaker::new(shape.keys, rows),
            pool: Pool::new(shape.cells * shape.value_bytes, shape.compressible),
            bounds: (0..=shape.cells).map(|n| n * shape.value_bytes).collect(),
        };
        let columns = (0..shape.cells).map(column).collect();
        Self { columns, tables: shape.tables, rows, arrivals, source }
    }

    /// Takes `records`, each a key and a value for every column, in their order of writing.
    ///
    /// There must be at least one. Keys must be distinct and of one length, and columns sorted.
    pub fn given(columns: Vec<Column>, records: Vec<(Key, Vec<Vec<u8>>)>) -> Self {
        let mut sorted = Vec::from_iter(records.into_iter().enumerate());
        sorted.sort_by(|(_, a), (_, b)| a.0.cmp(&b.0));
        let mut arrivals = vec![0; sorted.len()];
        let mut rows = Vec::new();
        for (arrival, (key, values)) in sorted {
            arrivals[arrival] = rows.len() as u32;
            let mut bounds = vec![0];
            values.iter().for_each(|value| bounds.push(bounds[bounds.len() - 1] + value.len()));
            rows.push(GivenRow { key, bytes: values.concat(), bounds });
        }
        Self { columns, tables: 1, rows: rows.len() as u64, arrivals, source: Source::Given(rows) }
    }

    /// The names of the families, in order.
    pub fn families(&self) -> Vec<&str> {
        let mut families = Vec::from_iter(self.columns.iter().map(|column| &*column.family));
        families.dedup();
        families
    }

    /// The rank of the `n`th row to be written.
    #[inline]
    pub fn arrival(&self, n: u64) -> u64 {
        self.arrivals.get(n as usize).map_or(n, |&rank| rank.into())
    }

    /// The table that holds a row.
    #[inline]
    pub fn table(&self, rank: u64) -> usize {
        if self.tables == 1 { 0 } else { rank as usize % self.tables }
    }

    /// A row's key. Past the last row, a key that sorts after all of them.
    #[inline]
    pub fn key(&self, rank: u64) -> Key {
        match &self.source {
            Source::Generated { keys, .. } => keys.key(rank),
            Source::Given(rows) => match rows.get(rank as usize) {
                Some(row) => row.key.clone(),
                None => Key::from_elem(0xff, rows[0].key.len()),
            },
        }
    }

    /// A key next to a row's that no row has.
    #[inline]
    pub fn missing_key(&self, rank: u64) -> Key {
        let mut key = self.key(rank);
        let last = key.len() - 1;
        key[last] ^= 0x80;
        key
    }

    /// One generation of a whole row.
    #[inline]
    pub fn row(&self, rank: u64, generation: u8) -> NewRow<'_> {
        let (bytes, bounds) = self.contents(rank, generation);
        NewRow { table: self.table(rank), key: self.key(rank), bytes, bounds }
    }

    /// One generation of one cell.
    #[inline]
    pub fn cell(&self, rank: u64, column: usize, generation: u8) -> NewCell<'_> {
        let value = self.value(rank, column, generation);
        NewCell { table: self.table(rank), key: self.key(rank), column, value }
    }

    /// The contents of [`Dataset::cell`].
    #[inline]
    pub fn value(&self, rank: u64, column: usize, generation: u8) -> &[u8] {
        let (bytes, bounds) = self.contents(rank, generation);
        &bytes[bounds[column]..bounds[column + 1]]
    }

    #[inline]
    fn contents(&self, rank: u64, generation: u8) -> (&[u8], &[usize]) {
        match &self.source {
            Source::Generated { pool, bounds, .. } => (pool.row(rank, generation), bounds),
            Source::Given(rows) => (&rows[rank as usize].bytes, &rows[rank as usize].bounds),
        }
    }
}

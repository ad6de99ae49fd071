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
    /// The length of each value. Values compress about 2:1.
    pub value_bytes: usize,
    /// The families that a row's cells are spread over.
    pub families: usize,
    /// The tables that rows are dealt to in turn.
    pub tables: usize,
}

impl Shape {
    /// 21-byte keys in random order, and 8 cells of 32 bytes.
    pub const USUAL: Self =
        Self { keys: Keys::Text, cells: 8, value_bytes: 32, families: 1, tables: 1 };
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
    /// The number of rows. Rows of higher rank may be added, and sort after these.
    pub rows: u64,
    /// Ranks in the order of writing. Empty if that is key order.
    arrivals: Vec<u32>,
    keys: KeyMaker,
    pool: Pool,
    /// Where each value of a row starts, and where the last ends.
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
        Self {
            columns: (0..shape.cells).map(column).collect(),
            tables: shape.tables,
            rows,
            arrivals,
            keys: KeyMaker::new(shape.keys, rows),
            pool: Pool::new(shape.cells * shape.value_bytes),
            bounds: (0..=shape.cells).map(|n| n * shape.value_bytes).collect(),
        }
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
        self.keys.key(rank)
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
        let (bytes, bounds) = (self.pool.row(rank, generation), &self.bounds);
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
        &self.pool.row(rank, generation)[self.bounds[column]..self.bounds[column + 1]]
    }
}

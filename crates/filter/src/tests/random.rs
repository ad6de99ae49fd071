//! Random filters over random rows, judged by the naive evaluator.

use std::ops::Bound;

use fastrand::Rng;
use widerow_model::{Cell, Comparison, KeyRange, Timestamp, Value, ValueBuf};
use widerow_row::Builder;

use super::naive;
use crate::{Filter, Flow, Program};

const NAMES: [&str; 3] = ["a", "b", "c"];
const VALUES: [Value<'_>; 6] = [
    Value::Text("a"),
    Value::Bytes(b"b"),
    Value::Text(""),
    Value::Int(3),
    Value::Float(0.5),
    Value::Bool(true),
];

/// Filters a row as the engine does, and prints each cell. With `skips`, leaves out every cell that
/// the program says it does not need.
pub fn run(program: &mut Program, key: &[u8], row: &[Cell<'_>], skips: bool) -> Vec<String> {
    let selection = program.selection().clone();
    let selected = |cell: &Cell<'_>| {
        let holds = |(family, range): &(String, KeyRange)| {
            family == cell.family && range.contains(cell.qualifier)
        };
        selection.times.contains(cell.timestamp)
            && selection.columns.as_ref().is_none_or(|columns| columns.iter().any(holds))
    };
    let mut output = Vec::new();
    if !program.start_row(key) && skips {
        return output;
    }
    loop {
        let (mut column, mut flow) = (None, Flow::Next);
        for cell in row.iter().filter(|cell| !skips || selected(cell)) {
            let here = (cell.family, cell.qualifier);
            let new_column = column.replace(here) != Some(here);
            if !skips || flow == Flow::Next || flow == Flow::NextColumn && new_column {
                flow = program.feed(*cell, new_column, &mut |out| output.push(format!("{out:?}")));
            }
        }
        if !program.is_deciding() {
            return output;
        }
        assert!(output.is_empty(), "a deciding pass emitted {output:?}");
        program.next_pass();
    }
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

fn random_row(random: &mut Rng) -> Vec<Cell<'static>> {
    let mut row = Vec::new();
    let share = pick(random, [0.1, 0.4, 0.8]);
    for (family, qualifier) in NAMES.iter().flat_map(|f| NAMES.map(|q| (*f, q.as_bytes()))) {
        for timestamp in (0..4).rev().map(Timestamp::from_micros) {
            if random.f64() < share {
                let value = pick(random, VALUES);
                row.push(Cell { family, qualifier, timestamp, value, label: None });
            }
        }
    }
    row
}

fn random_bound<T>(random: &mut Rng, value: impl Fn(&mut Rng) -> T) -> Bound<T> {
    match random.u8(..4) {
        0 => Bound::Included(value(random)),
        1 => Bound::Excluded(value(random)),
        _ => Bound::Unbounded,
    }
}

fn random_range<T>(random: &mut Rng, value: impl Fn(&mut Rng) -> T) -> (Bound<T>, Bound<T>) {
    (random_bound(random, &value), random_bound(random, &value))
}

fn random_filter(random: &mut Rng, depth: u32) -> Filter {
    if depth > 0 && random.u8(..4) > 0 {
        let (kind, count) = (random.u8(..5), pick(random, [0, 1, 2, 2, 2, 2, 3, 3]));
        let mut member = || random_filter(random, depth - 1);
        return match kind {
            0 | 1 => Filter::Chain((0..count).map(|_| member()).collect()),
            2 | 3 => Filter::Interleave((0..count).map(|_| member()).collect()),
            _ => Filter::condition(member(), member(), member()),
        };
    }
    let name = |random: &mut Rng| pick(random, NAMES).as_bytes().to_vec();
    let pattern = pick(random, ["a", "b", "c", "", "a", "b", "a|c", "b|"]);
    match random.u8(..25) {
        0 => Filter::PassAll,
        1 => Filter::BlockAll,
        2 => Filter::KeyRegex(pattern.into()),
        3 => Filter::Sample(pick(random, [1e-300, 1.0 - f64::EPSILON])),
        4 => Filter::FamilyRegex(pattern.into()),
        5 => Filter::QualifierRegex(pattern.into()),
        6 => Filter::ValueRegex(pattern.into()),
        7..=9 => Filter::columns::<Vec<u8>>(pick(random, NAMES), random_range(random, name)),
        10 => Filter::ValueRange(random_bound(random, name), random_bound(random, name)),
        11 => {
            let relation = pick(random, [Comparison::NotEqual, Comparison::LessOrEqual]);
            Filter::ValueIs(relation, ValueBuf::from(pick(random, VALUES)))
        }
        12 => Filter::ValueBitmask(pick(random, [&b"\x01"[..], b"\0\0\0\0\0\0\0\x02"]).into()),
        13 | 14 => Filter::times(random_range(random, |r| Timestamp::from_micros(r.i64(0..4)))),
        15 | 16 => Filter::SkipCells(random.u64(0..6)),
        17 | 18 => Filter::FirstCells(random.u64(1..12)),
        19..=21 => Filter::Latest(random.u64(1..4)),
        22 => Filter::StripValue,
        23 => Filter::Label(pick(random, NAMES).into()),
        _ => Filter::Sink,
    }
}

fn printed(cells: &[Cell<'_>]) -> Vec<String> {
    cells.iter().map(|cell| format!("{cell:?}")).collect()
}

#[test]
fn programs_agree_with_the_naive_evaluator() {
    let (mut rows_with_output, mut passed_whole, mut by_column, mut masked) = (0, 0, 0, 0);
    for seed in 0..10_000 {
        let random = &mut Rng::with_seed(seed);
        let filter = random_filter(random, 1 + seed as u32 % 4);
        let Ok(mut program) = Program::compile(&filter, seed) else { continue };
        for key in NAMES.map(str::as_bytes) {
            let row = random_row(random);
            let expected = naive::evaluate(&filter, key, &row);
            rows_with_output += usize::from(!expected.is_empty());
            for skips in [false, true] {
                let output = run(&mut program, key, &row, skips);
                assert_eq!(output, printed(&expected), "seed {seed}, {skips}: {filter:?}");
            }
            assert!(program.has_labels() || expected.iter().all(|cell| cell.label.is_none()));
            let mut builder = Builder::default();
            row.iter().for_each(|cell| builder.push(&(*cell).into()));
            if let Ok(selected) = program.select(builder.finish(key, false).into()) {
                masked += 1;
                let cells = Vec::from_iter(selected.iter().flat_map(|row| row.cells()));
                assert_eq!(cells, expected, "seed {seed}: {filter:?}");
            }
            let columns = row.chunk_by(|a, b| (a.family, a.qualifier) == (b.family, b.qualifier));
            if program.passes_whole(columns.clone().map(<[_]>::len).max().unwrap_or(0) as u32) {
                passed_whole += 1;
                assert_eq!(expected, row, "seed {seed}: {filter:?}");
            }
            if program.is_columnwise() {
                by_column += 1;
                let apart = columns.flat_map(|column| naive::evaluate(&filter, key, column));
                assert_eq!(Vec::from_iter(apart), expected, "seed {seed}: {filter:?}");
            }
        }
    }
    assert!(rows_with_output > 10_000, "only {rows_with_output} rows had output");
    let shortcuts = [passed_whole, by_column, masked];
    assert!(
        shortcuts.iter().all(|&rows| rows > 1_000),
        "shortcuts were tried on {shortcuts:?} rows"
    );
}

#[test]
fn every_pass_over_a_row_sees_the_same_sample() {
    // Were the sample drawn again for the output, some cells would take the wrong branch.
    let strip = Filter::condition(Filter::PassAll, Filter::StripValue, Filter::PassAll);
    let mut program = Program::compile(&Filter::Sample(0.5).then(strip), 7).unwrap();
    let row = [super::cell("q", 1)];
    let outputs = Vec::from_iter((0..200).flat_map(|_| run(&mut program, b"a", &row, true)));
    assert!((70..130).contains(&outputs.len()));
    assert!(outputs.iter().all(|cell| cell.contains("Bytes([])")));
}

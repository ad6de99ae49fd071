//! Tests of what a program lets a read skip, and of validation.

mod naive;
mod patterns;
mod random;

use widerow_model::limits::{MAX_DEPTH, MAX_NODES};
use widerow_model::{Cell, ErrorKind, KeyRange, TimeRange, Timestamp, Value};

use super::{Filter, Flow, Program, Selection};

fn cell(qualifier: &'static str, micros: i64) -> Cell<'static> {
    let (qualifier, timestamp) = (qualifier.as_bytes(), Timestamp::from_micros(micros));
    Cell { family: "f", qualifier, timestamp, value: Value::Int(micros), label: None }
}

fn compile(filter: &Filter) -> Program {
    Program::compile(filter, 0).unwrap()
}

fn since(micros: i64) -> Filter {
    Filter::times(Timestamp::from_micros(micros)..)
}

/// The first pass's hints for three versions of one column.
fn flows(filter: Filter) -> [Flow; 3] {
    let mut program = compile(&filter);
    assert!(program.start_row(b"key"));
    [3, 2, 1].map(|micros| program.feed(cell("q", micros), micros == 3, &mut |_| ()))
}

#[test]
fn hints_come_as_soon_as_they_are_true() {
    use Flow::*;
    assert_eq!(flows(Filter::latest(2)), [Next, NextColumn, NextColumn]);
    assert_eq!(flows(Filter::FirstCells(2)), [Next, EndOfRow, EndOfRow]);
    assert_eq!(flows(since(2)), [Next, Next, NextColumn]);
    assert_eq!(flows(Filter::family("g")), [NextColumn; 3]);
    assert_eq!(flows(Filter::column("f", "p")), [EndOfRow; 3]);
    assert_eq!(flows(Filter::FirstCells(3).then(Filter::latest(1))), [Next, Next, EndOfRow]);
    let either = Filter::Interleave(vec![Filter::FirstCells(1), Filter::latest(2)]);
    assert_eq!(flows(either), [Next, NextColumn, NextColumn]);
    let test = Filter::condition(Filter::SkipCells(1), Filter::PassAll, Filter::BlockAll);
    assert_eq!(flows(test), [Next, EndOfRow, EndOfRow]);
}

#[test]
fn a_key_alone_can_decide_a_row() {
    let is_a = || Filter::KeyRegex(b"a".into());
    let mut program = compile(&Filter::latest(1).then(is_a()));
    assert!(program.start_row(b"a") && !program.start_row(b"b"));
    let mut program = compile(&Filter::condition(is_a(), Filter::PassAll, Filter::BlockAll));
    assert!(program.start_row(b"a") && !program.start_row(b"b"));
}

#[test]
fn a_sample_keeps_its_share_of_rows() {
    let mut program = compile(&Filter::Sample(0.25));
    let kept = (0..10_000).filter(|_| program.start_row(b"key")).count();
    assert!((2_300..2_700).contains(&kept), "{kept}");
}

#[test]
fn the_selection_is_narrowed_by_what_nothing_counts() {
    let selection = |filter: Filter| compile(&filter).selection().clone();
    let column = |family: &str, range| (family.to_string(), KeyRange::new::<&str>(range));
    let both = Filter::Interleave(vec![
        Filter::columns("g", "b".."d"),
        Filter::columns("f", "a".."b"),
        Filter::columns("g", "a".."c"),
    ]);
    let columns = Some(vec![column("f", "a".."b"), column("g", "a".."d")]);
    let times = TimeRange::new(Timestamp::from_micros(5)..);
    let narrow = Selection { columns: columns.clone(), times };
    assert_eq!(selection(both.clone().then(since(5)).then(Filter::latest(1))), narrow);
    let after = |first: Filter| selection(first.then(both.clone()).then(since(5)));
    assert_eq!(after(Filter::latest(1)), Selection { columns, times: TimeRange::ALL });
    assert_eq!(after(Filter::SkipCells(1)), Selection { columns: None, times: TimeRange::ALL });
}

#[test]
fn shortcuts_are_offered_for_plain_filters() {
    assert!(compile(&Filter::PassAll).passes_whole(u32::MAX));
    let latest = compile(&Filter::latest(2));
    assert!(latest.passes_whole(2) && !latest.passes_whole(3));
    assert!(latest.is_columnwise() && !latest.has_labels());
}

#[test]
fn bad_filters_are_refused_with_their_cause() {
    let label = |text: &str| Filter::Label(text.into());
    let twice = Filter::Interleave(vec![Filter::PassAll; 2]);
    let wrap = |inner, _| Filter::Chain(vec![inner]);
    for (filter, cause) in [
        (Filter::Sample(1.0), "strictly between"),
        (Filter::Sample(f64::NAN), "strictly between"),
        (Filter::latest(0), "at least 1"),
        (Filter::BlockAll.then(Filter::FirstCells(0)), "at least 1"),
        (label(""), "lower-case"),
        (label("A"), "lower-case"),
        (label("sixteen-letters-"), "label's length"),
        (Filter::Interleave(vec![label("a"), Filter::PassAll]).then(label("b")), "one member"),
        (Filter::condition(Filter::PassAll, Filter::PassAll, wrap(Filter::Sink, 0)), "sink"),
        ((0..=MAX_DEPTH).fold(Filter::PassAll, wrap), "nesting"),
        (Filter::Chain(vec![Filter::PassAll; MAX_NODES]), "number of nodes"),
        (Filter::Chain(vec![twice; 100]), "copies"),
        (Filter::Chain(vec![Filter::KeyRegex(b".".into()); 5_000]), "compiled patterns"),
    ] {
        let error = filter.validate().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_largest_filters_fit_the_stack() {
    let fork = |inner, _| Filter::Interleave(vec![inner, Filter::BlockAll]);
    let test = |inner, _| Filter::condition(inner, Filter::PassAll, Filter::BlockAll);
    for filter in [
        (0..MAX_DEPTH).fold(Filter::PassAll, fork),
        (0..MAX_DEPTH).fold(Filter::PassAll, test),
        Filter::Chain(vec![Filter::Interleave(vec![Filter::latest(1)]); MAX_NODES / 2 - 1]),
    ] {
        let row = [cell("q", 1)];
        let output = random::run(&mut compile(&filter), b"key", &row, true);
        assert_eq!(output, [format!("{:?}", row[0])]);
    }
}

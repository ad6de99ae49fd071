//! Checks [`Record::supersedes`] against the merge.

use widerow_model::retention::{Moment, Policy, Rules};
use widerow_model::{Family, Timestamp};

use crate::{Body, Builder, Deletes, Delta, Deltas, Entry, Merge, Record};

/// Every delta of one entry, with each kind of delete, in a few columns and at two times.
fn small_deltas() -> Vec<Record> {
    let bodies = [Body::Int(1), Body::Int(2), Body::DeleteDownTo(Timestamp::ZERO)];
    let columns = [("many", "a"), ("one", "a"), ("one", "b")];
    let delta = |n: usize| {
        let ((family, qualifier), deleted) = (columns[n % 3], n / 18);
        let time = Timestamp::from_micros(1 + n as i64 / 3 % 2);
        let entry = Entry::new(family.as_bytes(), qualifier.as_bytes(), time, bodies[n / 6 % 3]);
        let mut builder = Builder::default();
        builder.push(&Entry {
            column_deleted: deleted == 1,
            family_deleted: deleted == 2,
            ..entry
        });
        if deleted == 3 {
            builder.delete_row();
        }
        builder.finish(b"k", false)
    };
    (0..72).map(delta).collect()
}

#[test]
fn a_superseded_delta_does_not_change_a_merge() {
    let rules = Rules::new(&[Family::new("many"), Family::new("one").max_versions(1)]);
    let policy = Policy { rules: &rules, barriers: &[], at: Moment::exact(Timestamp::ZERO) };
    let merged = |records: &[&Record]| {
        let (mut deltas, mut builder) = (Deltas::default(), Builder::default());
        for &record in records {
            deltas.push(Delta { first: record.clone().into(), rest: None, epoch: 0 });
        }
        let whole = |_: &mut Builder| Ok(usize::MAX);
        Merge::default().rewrite(&deltas, &policy, Deletes::Drop, &mut builder, whole).unwrap();
        builder.finish(b"k", false).bytes().to_vec()
    };
    let (all, mut superseded) = (small_deltas(), 0);
    for (new, old) in all.iter().flat_map(|new| all.iter().map(move |old| (new, old))) {
        if new.supersedes(old, &rules) {
            superseded += 1;
            for below in &all {
                let (with, without) = (merged(&[new, old, below]), merged(&[new, below]));
                assert_eq!(with, without, "{new:?} over {old:?} over {below:?}");
            }
        }
    }
    assert!(superseded > 100, "only {superseded} pairs were tried");
}

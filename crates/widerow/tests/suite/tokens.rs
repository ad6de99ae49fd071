//! Idempotency tokens.

use std::time::Duration;

use widerow::*;

use crate::support::*;

fn withdraw(amount: i64) -> Mutation {
    let has_funds = Condition::compare("f", "q", Comparison::GreaterOrEqual, amount);
    Mutation::row("k").when(has_funds).increment("f", "q", -amount)
}

fn add(key: &str, amount: i64) -> Mutation {
    Mutation::row(key).increment("f", "q", amount)
}

#[test]
fn a_repeat_gets_the_first_branch_counters_and_timestamp() -> Result<()> {
    four_ways([Family::new("f").max_versions(1)], |rig| {
        put(&rig.table, -1, 5)?;
        let requests = [withdraw(100).idempotency_token("r"), withdraw(2).idempotency_token("s")];
        let first = [rig.table.apply(&requests[0])?, rig.table.apply(&requests[1])?];
        assert_eq!((first[0].matched, first[1].counter("f", "q")), (false, Some(3)));
        rig.table.increment("k", "f", "q", 1000)?;
        rig.stir()?;
        rig.vfs.advance(secs(60));
        rig.cut_power()?;
        for (request, mut first) in requests.iter().zip(first) {
            first.repeated = true;
            assert_eq!(rig.table.apply(request)?, first);
        }
        assert_eq!(versions(&rig.table)?, [1003]);
        Ok(())
    })
}

#[test]
fn a_token_is_refused_for_another_request_and_is_not_used_up_by_a_failure() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let guarded = add("k", 1).require(Condition::row_exists()).idempotency_token("r");
    assert_eq!(kind(rig.table.apply(&guarded)), ErrorKind::ConditionFailed);
    put(&rig.table, -1, 5)?;
    assert!(!rig.table.apply(&guarded)?.repeated);
    assert_eq!(kind(rig.table.apply(add("k", 2).idempotency_token("r"))), ErrorKind::InvalidInput);
    assert_eq!(kind(rig.table.apply(add("k", 2).idempotency_token(""))), ErrorKind::InvalidInput);
    assert_eq!(versions(&rig.table)?, [6, 5]);
    Ok(())
}

#[test]
fn a_batch_that_tokens_cover_only_in_part_is_refused() -> Result<()> {
    let rig = Rig::new(stepped(), plain())?;
    let debit = add("k", -1).idempotency_token("r");
    assert_eq!(kind(rig.table.apply_all(&[debit.clone(), add("to", 1)])), ErrorKind::InvalidInput);
    rig.table.apply(&debit)?;
    let half_repeated = [debit, add("to", 1).idempotency_token("s")];
    assert_eq!(kind(rig.table.apply_all(&half_repeated)), ErrorKind::InvalidInput);
    assert_eq!(rig.table.get_row("to")?, None);

    let each = rig.table.apply_each(&half_repeated).into_iter().map(|it| it.unwrap().repeated);
    assert!(each.eq([true, false]));
    Ok(())
}

#[test]
fn a_batch_with_a_token_of_its_own_is_applied_once() -> Result<()> {
    four_ways(plain(), |rig| {
        rig.db.create_table("other", plain())?;
        let payment = |db: &Database, amount: i64| {
            let batch = Batch::new().with(&db.table("t")?, add("k", -amount));
            db.commit(batch.with(&db.table("other")?, add("k", amount)).idempotency_token("r"))
        };
        let mut first = payment(&rig.db, 10)?;
        first.iter_mut().for_each(|outcome| outcome.repeated = true);
        rig.stir()?;
        assert_eq!(payment(&rig.db, 10)?, first);
        assert_eq!(kind(payment(&rig.db, 11)), ErrorKind::InvalidInput);
        assert_eq!(versions(&rig.db.table("other")?)?, [10]);

        rig.vfs.advance(limits::TOKEN_LIFETIME + Duration::from_millis(1));
        assert_eq!(payment(&rig.db, 11)?[1].counter("f", "q"), Some(21));
        Ok(())
    })
}

#[test]
fn of_racing_batches_with_one_token_only_one_is_applied() -> Result<()> {
    let rig = Rig::new(Options::default(), plain())?;
    in_parallel(4, |thread| {
        for token in 0..200 {
            let batch = Batch::new().with(&rig.table, add(&key(thread), 1));
            let _ = rig.db.commit(batch.idempotency_token(key(token)));
        }
        Ok(())
    })?;
    let counts = (0..4).map(|thread| rig.table.increment(key(thread), "f", "q", 0));
    assert_eq!(counts.sum::<Result<i64>>()?, 200);
    Ok(())
}

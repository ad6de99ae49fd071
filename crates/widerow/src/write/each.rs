//! Applying many mutations, each of which succeeds or fails alone.

use super::commit::PendingResult;
use super::{Commit, Outcomes, Write};
use crate::{Mutation, Outcome, Remedy, Result, Table};

impl Table {
    /// Applies each mutation by itself, in order, and gives each one's result. They share one log
    /// record unless one is refused, and one sync either way.
    #[must_use = "each mutation may have been refused"]
    pub fn apply_each(&self, mutations: &[Mutation]) -> Vec<Result<Outcome>> {
        result_for_each(self.apply_all(mutations), mutations.len()).unwrap_or_else(|| {
            let engine = self.db.engine();
            let submit = |one| {
                let (writes, mut outcomes) = (Write::all(self, one), Outcomes::new());
                let commit = Commit::new(engine, &writes, self.options, None)?;
                commit.submit(&mut outcomes).map(|pending| (pending, outcomes))
            };
            let wait = |(pending, mut outcomes): (PendingResult, Outcomes)| {
                pending.wait(&engine.pipeline.log).map(|()| outcomes.swap_remove(0))
            };
            let submitted = Vec::from_iter(mutations.chunks(1).map(submit));
            submitted.into_iter().map(|one| one.and_then(wait)).collect()
        })
    }

    /// As [`Self::apply_each`], on any async runtime. See [`Self::apply_async`].
    #[must_use = "each mutation may have been refused"]
    pub async fn apply_each_async(&self, mutations: &[Mutation]) -> Vec<Result<Outcome>> {
        let together = async { self.submit(mutations).await?.outcomes().await };
        if let Some(results) = result_for_each(together.await, mutations.len()) {
            return results;
        }
        let (mut submitted, mut results) = (Vec::new(), Vec::new());
        for one in mutations.chunks(1) {
            submitted.push(self.submit(one).await);
        }
        for commit in submitted {
            results.push(async { Ok(commit?.result().await?.swap_remove(0)) }.await);
        }
        results
    }
}

/// Turns a batch's result into one for each mutation. `None` if a single mutation may have caused
/// the failure, so that they must be tried one by one.
fn result_for_each(batch: Result<Vec<Outcome>>, count: usize) -> Option<Vec<Result<Outcome>>> {
    match batch {
        Ok(outcomes) => Some(outcomes.into_iter().map(Ok).collect()),
        Err(error) => {
            let may_be_one = error.row_key().is_some()
                || matches!(error.kind().remedy(), Remedy::FixCall | Remedy::Repair);
            (count == 1 || !may_be_one).then(|| vec![Err(error); count])
        }
    }
}

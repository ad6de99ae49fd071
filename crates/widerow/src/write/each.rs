//! Many mutations, of which each stands or falls alone.

use super::{Commit, Outcomes, changes_of};
use crate::{Mutation, Outcome, Remedy, Result, Table};

impl Table {
    /// Applies each mutation by itself, in order, and gives each one's result. They share one log
    /// record unless one is refused, and one sync either way.
    #[must_use = "each mutation may have been refused"]
    pub fn apply_each(&self, mutations: &[Mutation]) -> Vec<Result<Outcome>> {
        spread(self.apply_all(mutations), mutations.len()).unwrap_or_else(|| {
            let engine = self.db.engine();
            let submit = |one| {
                let (changes, mut outcomes) = (changes_of(self, one), Outcomes::new());
                let commit = Commit::checked(&changes, self.settings, None)?;
                engine.submit_blocking(commit, &mut outcomes).map(|pending| (pending, outcomes))
            };
            let wait = |(pending, mut outcomes): (_, Outcomes)| {
                engine.wait(pending).map(|()| outcomes.swap_remove(0))
            };
            let submitted = Vec::from_iter(mutations.chunks(1).map(submit));
            submitted.into_iter().map(|one| one.and_then(wait)).collect()
        })
    }

    /// As [`Self::apply_each`], on any async runtime. See [`Self::apply_async`].
    #[must_use = "each mutation may have been refused"]
    pub async fn apply_each_async(&self, mutations: &[Mutation]) -> Vec<Result<Outcome>> {
        let together = async { self.submit(mutations).await?.outcomes().await };
        if let Some(results) = spread(together.await, mutations.len()) {
            return results;
        }
        let (mut submitted, mut results) = (Vec::new(), Vec::new());
        for one in mutations.chunks(1) {
            submitted.push(self.submit(one).await);
        }
        for commit in submitted {
            results.push(async { Ok(commit?.answer().await?.swap_remove(0)) }.await);
        }
        results
    }
}

/// Each mutation's share of a batch's result, unless one of them may have spoilt it for the rest.
fn spread(batch: Result<Vec<Outcome>>, count: usize) -> Option<Vec<Result<Outcome>>> {
    match batch {
        Ok(outcomes) => Some(outcomes.into_iter().map(Ok).collect()),
        Err(error) => {
            let may_be_one = error.row_key().is_some()
                || matches!(error.kind().remedy(), Remedy::FixCall | Remedy::Repair);
            (count == 1 || !may_be_one).then(|| vec![Err(error); count])
        }
    }
}

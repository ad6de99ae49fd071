//! Idempotency tokens, each with its request and its first answer.

use std::collections::BTreeMap;
use std::time::Duration;

use widerow::limits::TOKEN_LIFETIME;
use widerow::{ErrorKind, Timestamp};

/// Each token's time of use, request and answer. An entry is `None` once the engine is free to have
/// forgotten it.
#[derive(Clone, Debug, PartialEq)]
pub struct Tokens<Key, Request, Answer>(BTreeMap<Key, Option<(Timestamp, Request, Answer)>>);

impl<K, R, A> Default for Tokens<K, R, A> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, R: PartialEq, A: Clone> Tokens<K, R, A> {
    pub fn may_have_forgotten(&self, key: &K) -> bool {
        matches!(self.0.get(key), Some(None))
    }

    /// The answer that the token first got, or a refusal if it was used for another request.
    pub(super) fn recall(&self, key: &K, request: &R) -> Option<Result<A, ErrorKind>> {
        let (_, first, answer) = self.0.get(key)?.as_ref()?;
        Some(if first == request { Ok(answer.clone()) } else { Err(ErrorKind::InvalidInput) })
    }

    pub(super) fn record(&mut self, key: K, clock: Timestamp, request: R, answer: A) {
        self.0.insert(key, Some((clock, request, answer)));
    }

    pub(super) fn has_old(&self, clock: Timestamp) -> bool {
        self.0.values().flatten().any(|(used, ..)| is_old(*used, clock))
    }

    pub(super) fn age(&mut self, clock: Timestamp) {
        self.may_forget(|(used, ..)| is_old(*used, clock));
    }

    pub(super) fn may_forget(&mut self, is_affected: impl Fn(&(Timestamp, R, A)) -> bool) {
        self.0.values_mut().for_each(|entry| drop(entry.take_if(|entry| is_affected(entry))));
    }
}

fn is_old(used: Timestamp, clock: Timestamp) -> bool {
    clock.since(used) >= TOKEN_LIFETIME - Duration::from_millis(2)
}

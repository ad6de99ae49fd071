//! Where random decisions come from.

use std::ops::RangeInclusive;

/// A stream of decisions, so that a seed and a fuzzer can drive the same generator.
pub enum Choices<'a> {
    /// Decisions from a random number generator, which never run out.
    Seeded(fastrand::Rng),
    /// Decisions from a fuzzer's input. Once it runs out, each decision takes its first option.
    Bytes(&'a [u8]),
}

impl Choices<'_> {
    /// The decisions that follow from `seed`.
    pub fn seeded(seed: u64) -> Self {
        Self::Seeded(fastrand::Rng::with_seed(seed))
    }

    /// Whether there are no decisions left.
    pub fn is_exhausted(&self) -> bool {
        matches!(self, Self::Bytes([]))
    }

    /// A number below `bound`, which is at least 1.
    pub fn below(&mut self, bound: usize) -> usize {
        match self {
            Self::Seeded(rng) => rng.usize(..bound),
            Self::Bytes(bytes) => {
                let needed = (usize::BITS - (bound - 1).leading_zeros()).div_ceil(8) as usize;
                let taken;
                (taken, *bytes) = bytes.split_at(needed.min(bytes.len()));
                taken.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)) % bound
            }
        }
    }

    /// A number in `range`.
    pub fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    /// True one time in `times`, which is at least 2.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 1
    }

    /// One of `options`.
    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// One of `options`, in proportion to its weight.
    pub fn weighted<T: Clone>(&mut self, options: &[(usize, T)]) -> T {
        let mut left = self.below(options.iter().map(|(weight, _)| weight).sum());
        for (weight, option) in options {
            if left < *weight {
                return option.clone();
            }
            left -= weight;
        }
        unreachable!("the draw is below the sum of the weights")
    }
}

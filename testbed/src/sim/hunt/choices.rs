//! Draws the small numbers that encode a case, and turns each into one of a list of options.

use foldhash::quality::FixedState;
use std::hash::BuildHasher;

/// How many choices a case has, which is more than its scenario reads.
pub(super) const CHOICES: usize = 112;
/// Each choice is a number below this. The length of every list of options must divide it.
const CHOICE_RANGE: u8 = 60;

/// A repeatable source of random numbers. Its fields are the seed and the count of numbers drawn.
pub(super) struct Rng(pub u64, pub u64);

impl Rng {
    pub fn below(&mut self, count: usize) -> usize {
        self.1 += 1;
        (FixedState::with_seed(self.0).hash_one(self.1) % count as u64) as usize
    }

    pub fn choice(&mut self) -> u8 {
        self.below(CHOICE_RANGE.into()) as u8
    }
}

pub(super) struct ChoiceReader<'a> {
    pub choices: std::slice::Iter<'a, u8>,
    pub has_faults: bool,
}

impl ChoiceReader<'_> {
    pub fn pick<T: Copy, const N: usize>(&mut self, options: [T; N]) -> T {
        const { assert!((CHOICE_RANGE as usize).is_multiple_of(N)) };
        let choice = *self.choices.next().expect("there are enough choices");
        options[usize::from(choice) * N / usize::from(CHOICE_RANGE)]
    }

    /// Like `pick`, where every option but the first is a fault. With faults off, it picks the
    /// first.
    pub fn pick_fault<T: Copy, const N: usize>(&mut self, options: [T; N]) -> T {
        Some(self.pick(options)).filter(|_| self.has_faults).unwrap_or(options[0])
    }
}

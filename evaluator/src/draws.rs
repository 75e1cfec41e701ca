//! Numbers drawn from a seed. They are SHA-256 in counter mode, so that no library's release can
//! change them.

use scrutineer_config::Digest;

pub(crate) struct Draws {
    key: Digest,
    /// How many numbers have been drawn.
    drawn: u64,
    /// The latest hash, which holds four numbers.
    block: Digest,
}

impl Draws {
    /// Each `purpose` and `number` gives a stream of its own.
    pub fn new(seed: Digest, purpose: &str, number: usize) -> Self {
        let key = Digest::of(format!("{seed}:{purpose}:{number}"));
        Self {
            key,
            drawn: 0,
            block: key,
        }
    }

    fn next(&mut self) -> u64 {
        let place = (self.drawn % 4) as usize;
        if place == 0 {
            self.block = Digest::of([&self.key.0[..], &self.drawn.to_le_bytes()].concat());
        }
        self.drawn += 1;
        u64::from_le_bytes(self.block.0.as_chunks().0[place])
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound.max(1) as u64) as usize
    }

    /// From 0 up to 1.
    pub fn share(&mut self) -> f64 {
        // An `f64` holds 53 bits exactly.
        (self.next() >> 11) as f64 / (1_u64 << 53) as f64
    }

    pub fn shares(mut self) -> impl Iterator<Item = f64> {
        std::iter::repeat_with(move || self.share())
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}

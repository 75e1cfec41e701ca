//! Where each line of a file stands, now that hunks have added and removed others.

/// The file is a row of slots, which each hold one line at first. This is a Fenwick tree in which
/// each node holds how many lines a run of slots has gained or lost.
pub(super) struct Offsets(Vec<i32>);

pub(super) struct Location {
    pub slot: usize,
    /// How many of the slot's lines come before this one.
    pub depth: usize,
}

impl Offsets {
    pub fn new(slots: usize) -> Self {
        Self(vec![0; slots + 1])
    }

    pub fn grow(&mut self, slot: usize, lines: i32) {
        let mut node = slot + 1;
        while node < self.0.len() {
            self.0[node] += lines;
            node += span(node);
        }
    }

    /// How many lines the slots before this one hold.
    pub fn start_of(&self, slot: usize) -> usize {
        let mut lines = 0;
        let mut node = slot;
        while node > 0 {
            lines += self.lines_in(node);
            node -= span(node);
        }
        lines
    }

    /// Finds the line that is now at `position` in the file.
    pub fn locate(&self, position: usize) -> Location {
        let mut slot = 0;
        let mut rest = position;
        let mut step = self.0.len().next_power_of_two();
        while step > 0 {
            let node = slot + step;
            if node < self.0.len() && self.lines_in(node) <= rest {
                rest -= self.lines_in(node);
                slot = node;
            }
            step /= 2;
        }
        Location { slot, depth: rest }
    }

    fn lines_in(&self, node: usize) -> usize {
        span(node).saturating_add_signed(self.0[node] as isize)
    }
}

/// How many slots a node covers.
fn span(node: usize) -> usize {
    1 << node.trailing_zeros()
}

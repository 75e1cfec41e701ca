//! Where each line of a file stands now that hunks have added and removed others, as a Fenwick tree.

/// The file is a row of slots, which each begin with one line. Each node holds how much a run of them has grown.
pub(super) struct Offsets(Vec<i32>);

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

    /// The slot that holds the line at `position`, and how many of its lines come before that one.
    pub fn locate(&self, position: usize) -> (usize, usize) {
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
        (slot, rest)
    }

    fn lines_in(&self, node: usize) -> usize {
        span(node).saturating_add_signed(self.0[node] as isize)
    }
}

/// How many slots a node covers.
fn span(node: usize) -> usize {
    1 << node.trailing_zeros()
}

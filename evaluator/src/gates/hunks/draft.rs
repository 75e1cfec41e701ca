//! One file while hunks are applied to it. Nothing is moved until the last hunk has its place.
//!
//! The rules are git's. A hunk goes to the place nearest its line number where its old lines stand,
//! the later one in a tie, and never onto a line that an earlier hunk has written or used as
//! context.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use scrutineer_report::Failure;

use super::offsets::{Location, Offsets};
use super::{Budget, LineId, MOVES_IN_A_STEP};

/// A hunk, with its context on both sides.
pub(super) struct Splice {
    pub before: Vec<LineId>,
    pub after: Vec<LineId>,
    /// From 0, in the file as the earlier hunks leave it.
    pub expected_at: usize,
    /// Whether it fits only at the start of the file.
    pub is_at_start: bool,
    /// Whether it fits only at the end.
    pub is_at_end: bool,
}

/// What has become of one original line. One more slot follows the last, for lines that are added
/// at the end.
#[derive(Default)]
struct Slot {
    /// They stand before the original line.
    added: VecDeque<LineId>,
    is_removed: bool,
}

pub(super) struct Draft<'a> {
    original: &'a [LineId],
    splices: &'a [Splice],
    changed: BTreeMap<usize, Slot>,
    offsets: Offsets,
    length: usize,
    /// For each line that a hunk looks for, the slots that still hold it. Empty until a hunk is
    /// out of place.
    places: HashMap<LineId, BTreeSet<usize>>,
}

impl<'a> Draft<'a> {
    pub fn new(original: &'a [LineId], splices: &'a [Splice]) -> Self {
        Self {
            original,
            splices,
            changed: BTreeMap::new(),
            offsets: Offsets::new(original.len() + 1),
            length: original.len(),
            places: HashMap::new(),
        }
    }

    /// Returns whether the hunk has a place.
    pub fn apply(&mut self, splice: &Splice, budget: &mut Budget) -> Result<bool, Failure> {
        let Some(position) = self.find(splice, budget)? else {
            return Ok(false);
        };
        for _ in &splice.before {
            self.remove(position);
        }
        self.insert(position, &splice.after, budget)?;
        Ok(true)
    }

    pub fn finish(self) -> Vec<LineId> {
        let mut lines = Vec::with_capacity(self.length);
        let mut next = 0;
        for (number, slot) in self.changed {
            lines.extend_from_slice(&self.original[next..number]);
            lines.extend(slot.added);
            next = number + usize::from(slot.is_removed);
        }
        lines.extend_from_slice(&self.original[next..]);
        lines
    }

    fn find(&mut self, splice: &Splice, budget: &mut Budget) -> Result<Option<usize>, Failure> {
        let Some(last_start) = self.length.checked_sub(splice.before.len()) else {
            return Ok(None);
        };
        let expected = match (splice.is_at_start, splice.is_at_end) {
            (true, true) if last_start > 0 => return Ok(None),
            (true, _) => 0,
            (false, true) => last_start,
            (false, false) => splice.expected_at.min(last_start),
        };
        if self.has_at(expected, &splice.before, budget)? {
            return Ok(Some(expected));
        }
        if splice.is_at_start || splice.is_at_end {
            return Ok(None);
        }

        if self.places.is_empty() {
            budget.spend(self.original.len())?;
            self.note_places();
        }
        self.search(expected, &splice.before, budget)
    }

    fn note_places(&mut self) {
        let sought = self.splices.iter().flat_map(|splice| &splice.before);
        self.places = sought.map(|line| (*line, BTreeSet::new())).collect();
        for (number, line) in self.original.iter().enumerate() {
            let Some(places) = self.places.get_mut(line) else {
                continue;
            };
            let is_removed = self
                .changed
                .get(&number)
                .is_some_and(|slot| slot.is_removed);
            if !is_removed {
                places.insert(number);
            }
        }
    }

    /// Tries only the places of the rarest of the lines, outwards from where it was expected.
    fn search(
        &self,
        expected: usize,
        lines: &[LineId],
        budget: &mut Budget,
    ) -> Result<Option<usize>, Failure> {
        let rarest = lines
            .iter()
            .enumerate()
            .filter_map(|(index, line)| Some((index, self.places.get(line)?)))
            .min_by_key(|(_, places)| places.len());
        let Some((index_in_hunk, places)) = rarest else {
            return Ok(None);
        };

        let target = expected + index_in_hunk;
        let middle = self.offsets.locate(target).slot;
        let mut later = places
            .range(middle..)
            .map(|slot| self.position_of(*slot))
            .peekable();
        let mut earlier = places
            .range(..middle)
            .rev()
            .map(|slot| self.position_of(*slot))
            .peekable();
        loop {
            let is_later_nearer = match (later.peek(), earlier.peek()) {
                (Some(ahead), Some(behind)) => ahead.abs_diff(target) <= behind.abs_diff(target),
                (ahead, _) => ahead.is_some(),
            };
            let nearest = if is_later_nearer {
                later.next()
            } else {
                earlier.next()
            };
            let Some(position) = nearest else {
                return Ok(None);
            };

            budget.spend(1)?;
            let Some(start) = position.checked_sub(index_in_hunk) else {
                continue;
            };
            if self.has_at(start, lines, budget)? {
                return Ok(Some(start));
            }
        }
    }

    /// Whether these lines stand at `start`, untouched by any hunk.
    fn has_at(&self, start: usize, lines: &[LineId], budget: &mut Budget) -> Result<bool, Failure> {
        for (position, line) in (start..).zip(lines) {
            budget.spend(1)?;
            let Location { slot, depth } = self.offsets.locate(position);
            let is_original = depth == self.added_to(slot);
            if !is_original || self.original.get(slot) != Some(line) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn added_to(&self, slot: usize) -> usize {
        self.changed.get(&slot).map_or(0, |slot| slot.added.len())
    }

    /// Where a slot's original line now stands in the file.
    fn position_of(&self, slot: usize) -> usize {
        self.offsets.start_of(slot) + self.added_to(slot)
    }

    /// The line at `position` must be an original one.
    fn remove(&mut self, position: usize) {
        let slot = self.offsets.locate(position).slot;
        self.changed.entry(slot).or_default().is_removed = true;
        if let Some(places) = self.places.get_mut(&self.original[slot]) {
            places.remove(&slot);
        }
        self.offsets.grow(slot, -1);
        self.length -= 1;
    }

    fn insert(
        &mut self,
        position: usize,
        lines: &[LineId],
        budget: &mut Budget,
    ) -> Result<(), Failure> {
        let Location { slot, depth } = self.offsets.locate(position);
        let added = &mut self.changed.entry(slot).or_default().added;
        budget.spend(depth.min(added.len() - depth) / MOVES_IN_A_STEP)?;

        // A rotation moves only the shorter part, so adding at either end is cheap.
        added.rotate_left(depth);
        added.extend(lines);
        added.rotate_right(depth + lines.len());

        self.offsets.grow(slot, lines.len() as i32);
        self.length += lines.len();
        Ok(())
    }
}

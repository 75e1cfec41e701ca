//! A cursor over the lines of a patch.

pub(super) struct Lines<'a> {
    lines: Vec<&'a str>,
    taken: usize,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            lines: text.split_terminator('\n').collect(),
            taken: 0,
        }
    }

    /// The number of the next line, from 1.
    pub fn number(&self) -> usize {
        self.taken + 1
    }

    pub fn advance(&mut self) {
        self.taken += 1;
    }

    /// The line that lies `ahead` of the next one, with any CR that it ends in.
    pub fn raw(&self, ahead: usize) -> Option<&'a str> {
        self.lines.get(self.taken + ahead).copied()
    }

    /// The same line without CRs or a byte-order mark, which matter only in a file's content.
    pub fn trimmed(&self, ahead: usize) -> Option<&'a str> {
        let line = self.raw(ahead)?;
        Some(line.trim_end_matches('\r').trim_start_matches('\u{feff}'))
    }

    /// What follows `---` and `+++`, if such a pair of lines begins `ahead` of the next line.
    pub fn sides(&self, ahead: usize) -> Option<Sides<&'a str>> {
        Some(Sides {
            old: self.trimmed(ahead)?.strip_prefix("--- ")?,
            new: self.trimmed(ahead + 1)?.strip_prefix("+++ ")?,
        })
    }
}

/// Something that a diff gives twice: for the file before the change, and after it.
#[derive(Clone, Copy)]
pub(super) struct Sides<T> {
    pub old: T,
    pub new: T,
}

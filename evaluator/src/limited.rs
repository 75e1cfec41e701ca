//! A reader that fails past a limit, where `Read::take` would only end.

use std::cell::Cell;
use std::io::{self, Read};

pub(crate) struct Limited<'a, R> {
    source: R,
    /// Its owner may renew this between rows, or share it among files.
    bytes_left: &'a Cell<u64>,
    problem: &'static str,
}

impl<'a, R> Limited<'a, R> {
    pub fn new(source: R, bytes_left: &'a Cell<u64>, problem: &'static str) -> Self {
        Self {
            source,
            bytes_left,
            problem,
        }
    }
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let left = self.bytes_left.get().checked_sub(length as u64);
        let left = left.ok_or_else(|| io::Error::other(self.problem))?;
        self.bytes_left.set(left);
        Ok(length)
    }
}

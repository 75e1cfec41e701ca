//! How a container or a process ended.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Exit {
    /// As a shell gives it: 128 plus the signal's number, if a signal ended it.
    pub code: i64,
    pub out_of_memory: bool,
}

impl Exit {
    pub const SIGKILL_CODE: i64 = 137;
    const SIGTERM_CODE: i64 = 143;

    /// By SIGKILL, SIGTERM or the memory limit, any of which the host may have caused.
    pub fn was_killed(self) -> bool {
        self.out_of_memory || matches!(self.code, Self::SIGKILL_CODE | Self::SIGTERM_CODE)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {}", self.code)?;
        if self.out_of_memory {
            f.write_str(", out of memory")?;
        }
        Ok(())
    }
}

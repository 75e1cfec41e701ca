//! What a log says went wrong. A patch can forge its log, so this explains a verdict and never
//! decides one.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

/// Every text in it is one bounded line that is safe to print.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Diagnosis {
    /// An exception's class without its module, or a signal such as `SIGSEGV`.
    pub error_type: Option<String>,
    /// `None` if the log shows no failure.
    pub message: Option<String>,
    /// With `line`, the place of the innermost frame.
    pub file: Option<String>,
    pub line: Option<u32>,
    pub kind: Option<CauseKind>,
    /// The innermost frame in a file that the patch changed.
    pub patched_frame: Option<Frame>,
    /// How many ranks or processes failed in the same way.
    pub ranks: Option<u32>,
    /// What the program was last doing.
    pub last_activity: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Frame {
    pub file: String,
    pub line: u32,
    pub function: Option<String>,
    /// The line of source, which only the patch's owner may see.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CauseKind {
    Code,
    Config,
    Memory,
    Environment,
    Hardware,
}

impl Display for CauseKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One line, with no source in it.
impl Display for Diagnosis {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(message) = &self.message else {
            f.write_str("the log shows no failure")?;
            if let Some(activity) = &self.last_activity {
                write!(f, "; it ends on: {activity}")?;
            }
            return Ok(());
        };

        if let Some(error_type) = &self.error_type
            && error_type != message
        {
            write!(f, "{error_type}: ")?;
        }
        f.write_str(message)?;

        let innermost = self.file.as_ref().zip(self.line);
        if let Some((file, line)) = innermost {
            write!(f, " (at {file}:{line})")?;
        }
        if let Some(frame) = &self.patched_frame
            && innermost != Some((&frame.file, frame.line))
        {
            write!(f, " (through the patch's {}:{})", frame.file, frame.line)?;
        }
        if let Some(ranks) = self.ranks
            && ranks > 1
        {
            write!(f, " (on {ranks} ranks)")?;
        }
        Ok(())
    }
}

//! What is known of a winner as a layer of the leader's tree: where it lies, and whether its tree is
//! still as fast as it was.

use scrutineer_config::{BlockNumber, Campaign, SubmissionId};
use serde::{Deserialize, Serialize};

use crate::pair_noise::{least_gain, pair_noise};

/// In standard deviations. A pair that is further than this and the minimum gain below a tree's
/// floor is **short**.
const SHORT_BY: f64 = 3.0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    /// The winner that it lay on when it won. `None` is the baseline.
    pub on: Option<SubmissionId>,
    pub state: LayerState,
    /// The speed that its tree must keep. It does not fall while another winner lies on it.
    pub(crate) floor: f64,
    pub(crate) lag: Lag,
    /// Its tree has changed, so its credit stands until the new tree has been timed.
    pub(crate) is_untimed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LayerState {
    Sound,
    /// The tree above it has gone bad, and its own has had so many starts since.
    OnTrial {
        starts: usize,
    },
    /// This seat has found it to be the first bad winner. It stays in the tree until the panel
    /// agrees. The newest round that showed the tree to be bad opened at this block.
    Blamed {
        at: BlockNumber,
    },
    /// The panel's evictions count from 0.
    Evicted {
        number: usize,
    },
}

impl Layer {
    pub fn new(on: Option<SubmissionId>) -> Self {
        Self {
            on,
            state: LayerState::Sound,
            floor: 0.0,
            lag: Lag::NONE,
            is_untimed: false,
        }
    }

    /// Its place among the evictions.
    pub fn eviction(&self) -> Option<usize> {
        match self.state {
            LayerState::Evicted { number } => Some(number),
            _ => None,
        }
    }

    /// Whether this seat would have it out of the tree.
    pub fn is_condemned(&self) -> bool {
        matches!(
            self.state,
            LayerState::Blamed { .. } | LayerState::Evicted { .. }
        )
    }
}

/// The least gain over the baseline that is not short, for a tree with this floor.
pub(crate) fn least_sound_gain(campaign: &Campaign, floor: f64) -> f64 {
    floor - least_gain(&campaign.round) - SHORT_BY * pair_noise(&campaign.calibration, floor)
}

/// Tells a tree that has turned slow from a host that slows some starts. Like
/// [`crate::Strikes`], it is Page's CUSUM: a short pair adds two, and any other takes off one. So it
/// rises only while more than a third of the pairs are short, and a rough host slows a fifth.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lag(u8);

impl Lag {
    pub const NONE: Self = Self(0);
    /// Four short pairs in a row.
    const DOUBTFUL: u8 = 8;
    /// Twelve.
    const PROVED: u8 = 24;

    /// Once it is proved, it stays so.
    #[must_use]
    pub fn after(self, is_short: bool) -> Self {
        match is_short {
            _ if self.is_proved() => self,
            true => Self(self.0 + 2),
            false => Self(self.0.saturating_sub(1)),
        }
    }

    pub fn is_doubtful(self) -> bool {
        self.0 >= Self::DOUBTFUL
    }

    pub fn is_proved(self) -> bool {
        self.0 >= Self::PROVED
    }
}

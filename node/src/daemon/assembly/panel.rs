//! Makes the workers that keep the node in step with its panels.

use scrutineer_config::Digest;

use crate::daemon::Daemon;
use crate::daemon::panel::{PanelWatch, Pulse, Reporter};

impl Daemon {
    pub(in crate::daemon) fn panel_watch(&self) -> PanelWatch {
        PanelWatch {
            records: self.records.clone(),
            campaigns: self.campaigns.clone(),
            tip: self.tip.clone(),
            alarms: self.alarms.clone(),
            driven: self.driven.clone(),
            validator: self.chain.validator(),
            is_follower: self.following.is_some(),
            pulse: Pulse::default(),
        }
    }

    pub(in crate::daemon) fn reporter(&self) -> Reporter {
        // The worker needs a secret that outlives the ledger, and has no need of the key itself.
        let secret = Digest::of(format!("scrutineer.seat.v1\n{}", self.hotkey.to_key_file()));
        Reporter {
            records: self.records.clone(),
            campaigns: self.campaigns.clone(),
            tip: self.tip.clone(),
            alarms: self.alarms.clone(),
            chain: self.chain.clone(),
            driven: self.driven.clone(),
            secret,
            pulse: Pulse::default(),
            attempts: Default::default(),
        }
    }
}

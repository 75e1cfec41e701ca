//! Makes the workers that set weights, and those that sign, mirror and read evidence.

use std::sync::Arc;

use crate::daemon::Daemon;
use crate::daemon::evidence_signer::EvidenceSigner;
use crate::daemon::following::Following;
use crate::daemon::following::peer_reader::PeerReader;
use crate::daemon::following::peer_watch::PeerWatch;
use crate::daemon::mirror::Mirror;
use crate::daemon::weight_setter::backlog::Backlog;
use crate::daemon::weight_setter::{VectorSender, WeightSetter};
use crate::remote::store::Store;

impl Daemon {
    pub(in crate::daemon) fn weight_setter(&self) -> WeightSetter {
        let sender = VectorSender {
            records: self.records.clone(),
            campaigns: self.campaigns.clone(),
            alarms: self.alarms.clone(),
            chain: self.chain.clone(),
            subnet_watch: self.subnet_watch(),
            backlog: self.backlog(),
            settings: self.weights.clone(),
            signing: self.signing,
            hotkey: self.hotkey.hotkey(),
            is_follower: self.following.is_some(),
        };
        WeightSetter::new(sender, self.tip.clone(), self.block_time)
    }

    pub(in crate::daemon) fn backlog(&self) -> Backlog {
        Backlog {
            records: self.records.clone(),
            campaigns: self.campaigns.clone(),
            tip: self.tip.clone(),
            driven: self.driven.clone(),
            is_follower: self.following.is_some(),
        }
    }

    pub(in crate::daemon) fn evidence_signer(&self) -> EvidenceSigner {
        let is_follower = self.following.is_some();
        EvidenceSigner::new(
            self.records.clone(),
            self.campaigns.clone(),
            self.alarms.clone(),
            self.hotkey.clone(),
            is_follower,
        )
    }

    pub(in crate::daemon) fn mirror(&self, store: Store) -> Mirror {
        let signer = self.hotkey.hotkey();
        Mirror::new(self.records.clone(), self.alarms.clone(), signer, store)
    }

    pub(in crate::daemon) fn peer_readers(&self, following: Arc<Following>) -> Vec<PeerReader> {
        following
            .peers()
            .map(|peer| PeerReader {
                records: self.records.clone(),
                campaigns: self.campaigns.clone(),
                tip: self.tip.clone(),
                chain: self.chain.clone(),
                following: following.clone(),
                peer,
                log: None,
            })
            .collect()
    }

    pub(in crate::daemon) fn peer_watch(&self, following: Arc<Following>) -> PeerWatch {
        PeerWatch {
            records: self.records.clone(),
            campaigns: self.campaigns.clone(),
            tip: self.tip.clone(),
            alarms: self.alarms.clone(),
            hotkey: self.hotkey.hotkey(),
            following,
            began_at: None,
            manifest_hashes: Default::default(),
        }
    }
}

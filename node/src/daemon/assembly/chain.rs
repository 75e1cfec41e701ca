//! Makes the workers that read the chain, fetch patches and look after the ledger.

use scrutineer_config::FollowSettings;
use tokio::time::Instant;

use crate::daemon::Daemon;
use crate::daemon::chain_sync::ChainSync;
use crate::daemon::chain_sync::intake::Intake;
use crate::daemon::chain_sync::joining::Joining;
use crate::daemon::chain_sync::lists::ListSync;
use crate::daemon::cleanup::retention::{FollowedPeers, Retention, RetentionPlan};
use crate::daemon::cleanup::unloader::Unloader;
use crate::daemon::fetcher::{Fetcher, WinnerFetcher};
use crate::daemon::subnet_watch::SubnetWatch;
use crate::daemon::write_check::WriteCheck;

impl Daemon {
    pub(in crate::daemon) fn chain_sync(&self) -> ChainSync {
        ChainSync {
            records: self.records.clone(),
            tip: self.tip.clone(),
            alarms: self.alarms.clone(),
            chain: self.chain.clone(),
            intake: self.intake(),
            lists: self.list_sync(),
            joining: self.joining(),
            subnet_watch: self.subnet_watch(),
            block_time: self.block_time,
            stall_after: self.stall_after,
            moved_at: Instant::now(),
        }
    }

    fn intake(&self) -> Intake {
        Intake {
            records: self.records.clone(),
            campaigns: self.campaigns.clone(),
            validator: self.chain.validator(),
            is_follower: self.following.is_some(),
        }
    }

    fn joining(&self) -> Joining {
        let fallback_seat = match &self.following {
            Some(following) => following.settings.lone_evaluator(),
            None => Some(self.chain.validator()),
        };
        Joining {
            records: self.records.clone(),
            campaigns: self.campaigns.clone(),
            chain: self.chain.clone(),
            peers: self.patch_sources.clone(),
            following: self.following.clone(),
            publisher: self.subscription.as_ref().map(|it| it.publisher),
            fallback_seat,
            tried_revision: None,
            retry_at: None,
        }
    }

    fn list_sync(&self) -> Option<ListSync> {
        Some(ListSync {
            subscription: self.subscription.clone()?,
            records: self.records.clone(),
            campaigns: self.campaigns.clone(),
            alarms: self.alarms.clone(),
            chain: self.chain.clone(),
        })
    }

    pub(in crate::daemon) fn winner_fetcher(&self) -> WinnerFetcher {
        WinnerFetcher {
            records: self.records.clone(),
            campaigns: self.campaigns.clone(),
            patch_sources: self.patch_sources.clone(),
            stored: Default::default(),
            missed: Default::default(),
        }
    }

    pub(in crate::daemon) fn subnet_watch(&self) -> SubnetWatch {
        SubnetWatch {
            records: self.records.clone(),
            alarms: self.alarms.clone(),
            chain: self.chain.clone(),
            publisher: self
                .subscription
                .as_ref()
                .map(|subscription| subscription.publisher),
        }
    }

    pub(in crate::daemon) fn fetcher(&self) -> Fetcher {
        Fetcher::new(
            self.records.clone(),
            self.campaigns.clone(),
            self.tip.clone(),
            self.alarms.clone(),
            self.patch_sources.clone(),
            self.chain.validator(),
            self.block_time,
        )
    }

    pub(in crate::daemon) fn write_check(&self) -> WriteCheck {
        WriteCheck::new(
            self.records.clone(),
            self.alarms.clone(),
            self.run_lock.clone(),
        )
    }

    pub(in crate::daemon) fn unloader(&self) -> Unloader {
        Unloader {
            ledger: self.records.ledger.reader(),
            campaigns: self.campaigns.clone(),
            tip: self.tip.clone(),
            evaluator: self.evaluator.clone(),
            retiming_starts_per_day: self.retiming_starts_per_day(),
        }
    }

    pub(in crate::daemon) fn retention(&self, plan: RetentionPlan) -> Retention {
        let followed = match &self.following {
            Some(following) => followed_peers(&following.settings),
            None => FollowedPeers::default(),
        };
        Retention {
            plan,
            records: self.records.clone(),
            campaigns: self.campaigns.clone(),
            tip: self.tip.clone(),
            evaluator: self.evaluator.clone(),
            mirror: self.mirror.clone(),
            signer: self.hotkey.hotkey(),
            attests: self.attests(),
            followed,
        }
    }
}

fn followed_peers(settings: &FollowSettings) -> FollowedPeers {
    FollowedPeers {
        evaluators: settings.evaluators.iter().map(|peer| peer.hotkey).collect(),
        auditors: settings.auditors.iter().map(|peer| peer.hotkey).collect(),
    }
}

//! The workers by which a follower checks the peers that it lists. They only raise alarms: its
//! weights come from the reports on chain.
//!
//! A peer reader for each peer verifies that peer's evidence, and leaves a [`View`] of it here. The
//! peer watch reads the views. The auditor, if there is one, runs some of the verdicts again.

mod audited_files;
pub(super) mod auditor;
pub(super) mod peer_reader;
pub(super) mod peer_watch;
mod sampler;
mod seat_reports;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(super) use sampler::Sampler;
use scrutineer_config::{FollowSettings, Hotkey};
use scrutineer_protocol::evidence::Summary;

use crate::remote::evidence::Source;

/// One day. The operator has heard of a dispute or a false finding by then.
const ALARM_BLOCKS: u64 = 7200;

/// What a follower's workers share.
pub(super) struct Following {
    pub settings: FollowSettings,
    /// `None` unless the node audits.
    pub sampler: Option<Sampler>,
    /// One for each of a peer's URLs.
    sources: BTreeMap<Hotkey, Vec<Box<dyn Source>>>,
    views: Mutex<BTreeMap<Hotkey, View>>,
}

/// What has come of reading one peer's evidence.
#[derive(Clone, Default)]
struct View {
    /// Its log, at its newest head that was borne out. `None` while it stands by something that is
    /// wrong.
    verified: Option<Arc<Summary>>,
    /// What was wrong with the last that it showed.
    refusal: Option<String>,
    /// What it has reported on chain that its log does not bear out.
    contradiction: Option<String>,
    /// Why a source could not be read. That is no refusal: the evidence merely goes stale.
    outage: Option<String>,
}

impl Following {
    /// `open` makes a source of a URL.
    pub fn new(
        settings: &FollowSettings,
        sampler: Option<Sampler>,
        open: &dyn Fn(&str) -> anyhow::Result<Box<dyn Source>>,
    ) -> anyhow::Result<Self> {
        let mut sources = BTreeMap::new();
        for peer in settings.evaluators.iter().chain(&settings.auditors) {
            let opened: anyhow::Result<Vec<_>> = peer.urls.iter().map(|url| open(url)).collect();
            sources.insert(peer.hotkey, opened?);
        }
        Ok(Self {
            settings: settings.clone(),
            sampler,
            sources,
            views: Mutex::default(),
        })
    }

    /// The evaluators and the auditors.
    pub fn peers(&self) -> impl Iterator<Item = Hotkey> {
        self.sources.keys().copied()
    }

    /// Empty for a hotkey that is no peer.
    pub fn sources_of(&self, peer: Hotkey) -> &[Box<dyn Source>] {
        self.sources.get(&peer).map_or(&[], Vec::as_slice)
    }

    fn is_evaluator(&self, peer: Hotkey) -> bool {
        let evaluators = &self.settings.evaluators;
        evaluators.iter().any(|evaluator| evaluator.hotkey == peer)
    }

    /// `None` until the peer has been tried once.
    fn view(&self, peer: Hotkey) -> Option<View> {
        self.views().get(&peer).cloned()
    }

    fn set_view(&self, peer: Hotkey, view: View) {
        self.views().insert(peer, view);
    }

    fn views(&self) -> MutexGuard<'_, BTreeMap<Hotkey, View>> {
        self.views.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

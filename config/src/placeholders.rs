//! Finds the values that an example or an import left for the owner to fill in.

use url::Url;

use crate::{Account, Campaign, Digest, GitCommit, PoolSource, Rao};

impl Campaign {
    /// The keys that hold a placeholder, such as `fees[0].recipient`. Nothing may run, publish or
    /// pay such a campaign.
    pub fn placeholders(&self) -> Vec<String> {
        let mut keys = Vec::new();
        self.schedule_placeholders(&mut keys);
        self.engine_placeholders(&mut keys);
        self.workload_placeholders(&mut keys);
        keys
    }

    fn schedule_placeholders(&self, keys: &mut Vec<String>) {
        for (index, fee) in self.fees.iter().enumerate() {
            // A fee of nothing has no recipient to name.
            if fee.recipient == Account::PLACEHOLDER && fee.amount > Rao(0) {
                keys.push(format!("fees[{index}].recipient"));
            }
        }
        for (index, panel) in self.panels.iter().enumerate() {
            let mut seats = panel.seats.iter();
            if let Some(place) = seats.position(|seat| seat.0 == Account::PLACEHOLDER) {
                keys.push(format!("panels[{index}].seats[{place}]"));
            }
        }
        let prefixes = &self.intake.url_prefixes;
        if prefixes.iter().all(|prefix| is_example(prefix)) {
            keys.push("intake.url_prefixes".into());
        }
    }

    fn engine_placeholders(&self, keys: &mut Vec<String>) {
        if self.engine.image_digest() == Some(Digest::PLACEHOLDER) {
            keys.push("engine.base_image".into());
        }

        let inherits = self.engine.inherits.as_ref();
        let commits = [
            ("engine.baseline_commit", Some(self.engine.baseline_commit)),
            (
                "engine.inherits.origin_commit",
                inherits.map(|inherits| inherits.origin_commit),
            ),
            ("model.revision", Some(self.model.revision)),
            (
                "draft_model.revision",
                self.draft_model.as_ref().map(|draft| draft.revision),
            ),
        ];
        for (key, commit) in commits {
            if commit == Some(GitCommit::PLACEHOLDER) {
                keys.push(key.into());
            }
        }

        for (index, patch) in self.engine.inherited_patches().iter().enumerate() {
            if patch.hash == Digest::PLACEHOLDER {
                keys.push(format!("engine.inherits.patches[{index}].hash"));
            }
        }
    }

    fn workload_placeholders(&self, keys: &mut Vec<String>) {
        let workload = &self.workload;
        pool_placeholders("workload", &workload.pool, workload.pool_hash, keys);
        if let Some(trace) = &workload.trace
            && trace.hash == Digest::PLACEHOLDER
        {
            keys.push("workload.trace.hash".to_owned());
        }
        if let Some(held_out) = &workload.held_out {
            pool_placeholders(
                "workload.held_out",
                &held_out.pool,
                held_out.pool_hash,
                keys,
            );
        }
    }
}

fn pool_placeholders(table: &str, location: &str, hash: Digest, keys: &mut Vec<String>) {
    if let Some(PoolSource::Hub { revision, .. }) = PoolSource::of(location)
        && revision == GitCommit::PLACEHOLDER
    {
        keys.push(format!("{table}.pool"));
    }
    if hash == Digest::PLACEHOLDER {
        keys.push(format!("{table}.pool_hash"));
    }
}

/// The domain is reserved for documents, so no miner could put a patch there.
fn is_example(prefix: &str) -> bool {
    let Ok(url) = Url::parse(prefix) else {
        return false;
    };
    url.domain()
        .is_some_and(|host| host == "example.com" || host.ends_with(".example.com"))
}

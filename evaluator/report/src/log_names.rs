//! The names of logs, without their endings: how each is made, and what one says of its origin.

use scrutineer_config::{CampaignId, PatchHash};

const BUILD: &str = "build-";
const IMPORTS: &str = "imports-";
const START: &str = "-start-";
const PRIMING: &str = "-priming";
const CAMPAIGN_ID_LENGTH: usize = 36;

/// `stage_prefix` is empty for the step that finishes an image.
pub fn build(campaign: CampaignId, stage_prefix: &str, hash: PatchHash) -> String {
    format!("{campaign}-{BUILD}{stage_prefix}{}", hash.0.hex())
}

pub fn imports(campaign: CampaignId, hash: PatchHash) -> String {
    format!("{campaign}-{IMPORTS}{}", hash.0.hex())
}

/// The name of a start's job. Starts are counted from 1. In a node, `comparison` is the campaign's
/// id, a hyphen, and a round's ordinal or an audit's label.
pub fn job(comparison: &str, start: usize) -> String {
    format!("{comparison}{START}{start}")
}

/// Those of a job's priming start, its own start and its scorer's start.
pub fn starts_of(job: &str) -> [String; 3] {
    [PRIMING, "", "-scorer"].map(|suffix| format!("{job}{suffix}"))
}

/// The name of the job that starts the baseline for another job's sake.
pub fn baseline_job_for(job: &str) -> String {
    format!("{job}-baseline")
}

/// What has printed a log, where that may be a patch.
#[derive(Debug, PartialEq, Eq)]
pub enum Origin<'a> {
    /// The build or the import check.
    Build {
        campaign: CampaignId,
        hash: PatchHash,
    },
    /// A start, or its priming.
    Start {
        campaign: CampaignId,
        /// A round's ordinal, or an audit's label.
        comparison: &'a str,
        start: usize,
    },
}

impl<'a> Origin<'a> {
    /// `None` where no patch runs: in a stage of the baseline's build, and in the starts of the
    /// scorer and the baseline that a job brings with it.
    pub fn of(name: &'a str) -> Option<Self> {
        let (id, rest) = name.split_at_checked(CAMPAIGN_ID_LENGTH)?;
        let campaign: CampaignId = id.parse().ok()?;
        let rest = rest.strip_prefix('-')?;

        if let Some(hex) = rest.strip_prefix(BUILD).or(rest.strip_prefix(IMPORTS)) {
            let hash = format!("sha256:{hex}").parse().ok()?;
            return Some(Self::Build { campaign, hash });
        }

        let job = rest.strip_suffix(PRIMING).unwrap_or(rest);
        let (comparison, start) = job.rsplit_once(START)?;
        Some(Self::Start {
            campaign,
            comparison,
            start: start.parse().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_back_its_origin_only_where_a_patch_may_have_printed_the_log() {
        let campaign: CampaignId = "0a1b2c3d-0000-4000-8000-00000000000a".parse().unwrap();
        let hash = PatchHash::of(b"a patch");
        for name in [build(campaign, "", hash), imports(campaign, hash)] {
            assert_eq!(Origin::of(&name), Some(Origin::Build { campaign, hash }));
        }

        let job = job(&format!("{campaign}-7"), 3);
        let [priming, own, scorer] = starts_of(&job);
        for name in [priming, own] {
            let expected = Origin::Start {
                campaign,
                comparison: "7",
                start: 3,
            };
            assert_eq!(Origin::of(&name), Some(expected));
        }

        let stage = build(campaign, "flat-", hash);
        for name in [scorer, baseline_job_for(&job), stage, "notes".into()] {
            assert_eq!(Origin::of(&name), None, "{name}");
        }
    }
}

//! The folder that a release is written to, and the names of its files.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use scrutineer_config::{CampaignId, Digest, private};
use scrutineer_evaluator::BuildContext;
use serde::Deserialize;

use super::markdown;
use super::report::Report;
use super::wins::Win;
use crate::host::errors::CommandError;
use crate::host::hint;

const JSON_REPORT: &str = "report.json";
const MARKDOWN_REPORT: &str = "report.md";
const PATCHES: &str = "patches";
const REVIEW: &str = "review";

pub(super) struct Folder {
    path: PathBuf,
    /// What an earlier release has written here.
    earlier_patches: Vec<EarlierPatch>,
}

/// The first two fields tell a release's report from another program's `report.json`.
#[derive(Deserialize)]
struct EarlierReport {
    #[serde(rename = "campaign_id")]
    _campaign_id: CampaignId,
    #[serde(rename = "manifest_hash")]
    _manifest_hash: Digest,
    patches: Vec<EarlierPatch>,
}

#[derive(Deserialize)]
struct EarlierPatch {
    file: PathBuf,
    review_file: PathBuf,
}

pub(super) fn patch_file(place: usize, win: &Win) -> String {
    format!("{PATCHES}/{}.patch", stem(place, win))
}

pub(super) fn review_file(place: usize, win: &Win) -> String {
    format!("{REVIEW}/{}.diff", stem(place, win))
}

/// Names sort in the order of the series.
fn stem(place: usize, win: &Win) -> String {
    let number = place + 1;
    match win.submission {
        Some(id) => format!("{number:04}-submission-{id}"),
        None => format!("{number:04}-inherited-{:.12}", win.patch_hash.0.hex()),
    }
}

impl Folder {
    /// It must be new or empty, or hold an earlier release. Nothing is written yet.
    pub fn at(path: &Path) -> Result<Self, CommandError> {
        let is_empty = path.read_dir().is_ok_and(|mut it| it.next().is_none());
        let earlier_patches = if is_empty || !path.exists() {
            Some(Vec::new())
        } else {
            let report = std::fs::read(path.join(JSON_REPORT)).unwrap_or_default();
            let report = serde_json::from_slice::<EarlierReport>(&report);
            report.ok().map(|report| report.patches)
        };
        let Some(earlier_patches) = earlier_patches else {
            return Err(CommandError::bad_input(anyhow!(
                "{} is not an empty folder or an earlier release; give another --out",
                hint::word(path)
            )));
        };
        Ok(Self {
            path: path.to_owned(),
            earlier_patches,
        })
    }

    /// The report comes before the files that it lists, so that a run which is cut short can be
    /// repeated.
    pub fn begin(&self, report: &Report) -> anyhow::Result<()> {
        // The patches may still be private.
        for folder in [
            self.path.clone(),
            self.path.join(PATCHES),
            self.path.join(REVIEW),
        ] {
            private::create_folder(&folder)
                .with_context(|| format!("cannot make {}", hint::word(&folder)))?;
        }

        // Beside the new report, they would build an image that it does not describe.
        for name in BuildContext::FILE_NAMES {
            remove_if_present(&self.path.join(name))?;
        }
        // `git am patches/*` would take a stale one too.
        for patch in &self.earlier_patches {
            self.remove(PATCHES, &patch.file)?;
            self.remove(REVIEW, &patch.review_file)?;
        }
        self.write_report(report)
    }

    /// Only the name of `file` counts, so no report can point outside the folder.
    fn remove(&self, subfolder: &str, file: &Path) -> anyhow::Result<()> {
        let name = file.file_name().unwrap_or_default();
        remove_if_present(&self.path.join(subfolder).join(name))
    }

    pub fn write_report(&self, report: &Report) -> anyhow::Result<()> {
        let json = serde_json::to_string_pretty(report)? + "\n";
        self.write(JSON_REPORT, json.as_bytes())?;
        self.write(MARKDOWN_REPORT, markdown::render(report).as_bytes())
    }

    pub fn write(&self, name: &str, content: &[u8]) -> anyhow::Result<()> {
        let path = self.path.join(name);
        std::fs::write(&path, content)
            .with_context(|| format!("cannot write {}", hint::word(&path)))
    }
}

fn remove_if_present(path: &Path) -> anyhow::Result<()> {
    if path.is_file() {
        std::fs::remove_file(path)
            .with_context(|| format!("cannot remove {}", hint::word(path)))?;
    }
    Ok(())
}

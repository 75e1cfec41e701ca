//! A worker's side of one job: it runs the round's starts, and writes each report as it comes. It has no key.

use std::path::Path;

use anyhow::Context;
use scrutineer_config::{Campaign, Digest, PatchHash, durable};
use scrutineer_evaluator::{Evaluator, Settings};
use scrutineer_protocol::jobs;
use scrutineer_protocol::round::Provenance;
use scrutineer_report::Reason;
use scrutineer_weights::{Judgement, Next, judge};

use super::files::{
    Answer, CLAIM, ERROR, FILES, FORMAT, Folder, JOB, Job, READY, name_of, named_by_path,
};
use crate::remote::store::Store;
use crate::runner::Evaluate;
use crate::runner::comparison::{Stage, is_the_hosts};

pub(crate) struct Assignment {
    pub id: Digest,
    job: Job,
    campaign: Campaign,
    folder: Folder,
    files: Folder,
}

impl Assignment {
    /// The outer error is the store's, and the inner one the job's.
    pub async fn read(
        store: Store,
        path: &str,
        cache_dir: &Path,
    ) -> anyhow::Result<anyhow::Result<Self>> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let (above, own) = folder.rsplit_once('/').unwrap_or(("", folder));
        let files = Folder {
            store: store.clone(),
            path: above.into(),
        }
        .inner(FILES);
        let folder = Folder {
            store,
            path: folder.into(),
        };
        let bytes = folder.read(name).await?;
        let parsed = || {
            let bytes = bytes.with_context(|| format!("the store has no {path}"))?;
            let id = Digest::of(&bytes);
            // The path comes through Nomad, so whoever can write to the store cannot change the job.
            anyhow::ensure!(
                name == JOB && own == id.hex(),
                "a job with its hash lies at {}/{JOB}, so it has been changed",
                id.hex()
            );
            let job: Job =
                serde_json::from_slice(&bytes).context("it is not a job of this release")?;
            anyhow::ensure!(
                job.format == FORMAT,
                "it has format {}; give the node and its workers one release",
                job.format
            );
            let is_plain = job
                .comparison
                .name
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
            anyhow::ensure!(
                is_plain,
                "its name may hold only letters, digits and hyphens"
            );
            let beside_its_files = cache_dir.join(FILES).join("manifest");
            let campaign = Campaign::parse_published(
                &job.manifest.to_string(),
                &beside_its_files.to_string_lossy(),
                cache_dir,
            )?;
            anyhow::ensure!(
                campaign.manifest_hash() == job.manifest_hash,
                "this release reads its manifest otherwise"
            );
            Ok(Self {
                id,
                job,
                campaign,
                folder,
                files,
            })
        };
        Ok(parsed())
    }

    /// False if another worker has had it.
    pub async fn claim(&self) -> anyhow::Result<bool> {
        Ok(self
            .folder
            .store
            .put_new(&self.folder.path_of(CLAIM), Vec::new())
            .await?)
    }

    /// For the node's log.
    pub async fn give_up(&self, error: &anyhow::Error) {
        if self.folder.has(JOB).await.unwrap_or(false) {
            let _ = self.folder.write(ERROR, format!("{error:#}").into()).await;
        }
    }

    /// Runs to the verdict, or to the first fault of this host. Returns the number of starts too.
    pub async fn run(
        &self,
        evaluator: &Evaluator,
        settings: &Settings,
    ) -> anyhow::Result<(Judgement, usize)> {
        let (campaign, comparison) = (&self.campaign, &self.job.comparison);
        self.fetch_files(&settings.cache_dir.join(FILES)).await?;
        let patches = comparison.patches.values().map(|patch| &patch.0[..]);
        evaluator
            .remove_images(&Vec::from_iter(
                patches.chain([&b""[..]]).map(PatchHash::of),
            ))
            .await?;
        let slot = &evaluator.take_slot(campaign).await?;
        self.folder.write(READY, Vec::new()).await?;
        // No build may fall between two timings. One that fails is tried again at its start, and blamed there.
        for (id, patch) in &comparison.patches {
            let failure = evaluator.build(campaign, Some(&patch.0)).await.err();
            // It was within the limits on the node. A leader gets no such doubt, or it could stop every round.
            if let Some(failure) = failure.filter(|it| {
                it.reason == Reason::BuildKilled && comparison.entrants.leader != Some(*id)
            }) {
                anyhow::bail!(
                    "this host cannot build submission {id} within the campaign's limits: {failure}"
                );
            }
        }

        let (stage, mut reports) = (
            Stage {
                evaluator,
                slot,
                campaign,
                comparison,
            },
            self.job.reports.clone(),
        );
        let mut provenance = Provenance {
            hardware: Some(evaluator.machine(slot).await),
            images: Vec::new(),
        };
        loop {
            let judgement = judge(campaign, &comparison.entrants, &reports);
            let Next::Run(step) = judgement.next.clone() else {
                return Ok((judgement, reports.len()));
            };
            let (start, report) = (
                reports.len() + 1,
                stage.run(&step, &reports, &mut provenance).await,
            );
            anyhow::ensure!(
                self.folder.has(JOB).await?,
                "the node has withdrawn the job"
            );
            for log in settings
                .start_files(&jobs::name(&comparison.name, start))
                .iter()
                .filter(|log| log.exists())
            {
                self.folder
                    .write(&name_of(log), tokio::fs::read(log).await?)
                    .await?;
            }
            let answer = Answer {
                job: self.id,
                start,
                step,
                provenance: provenance.clone(),
                report,
            };
            self.folder
                .write(&Answer::name(start), serde_json::to_vec(&answer)?)
                .await?;
            match answer.report {
                Err(failure) if is_the_hosts(&answer.step, &failure) => return Err(failure.into()),
                report => reports.push(report),
            }
        }
    }

    /// Their hashes are checked when they are used.
    async fn fetch_files(&self, folder: &Path) -> anyhow::Result<()> {
        durable::private_folder(folder)?;
        for (location, hash) in named_by_path(&self.campaign) {
            let path = folder.join(hash.hex());
            if std::fs::read(&path).ok().map(Digest::of) != Some(hash) {
                let bytes = self.files.read(&hash.hex()).await?;
                durable::write(
                    &path,
                    &bytes.with_context(|| format!("the store lacks {location}"))?,
                )?;
            }
        }
        Ok(())
    }
}

//! What `check` can do with a built patch to help find a gain: profile it, and leave it serving.

mod profile;
mod serve;

use std::pin::{Pin, pin};

use anyhow::{Context, anyhow};
pub(crate) use profile::{ComparedOperation, Profile};
use scrutineer_config::redacted;
use scrutineer_evaluator::Reuse;
use serde::Serialize;
pub(crate) use serve::Served;
use serve::Server;

use super::check::{Checked, Options};
use super::rehearsal::{Built, Depth, Rehearsal};
use crate::host::errors::CommandError;

/// The tools that a miner has asked for.
pub(crate) struct ToolChoice {
    pub profile: bool,
    /// `None` takes as many as the campaign sends at once.
    pub profiled_requests: Option<u32>,
    pub serve: bool,
    /// `None` takes a free one.
    pub port: Option<u16>,
}

/// What the tools have given.
#[derive(Default, Serialize)]
pub(crate) struct ToolResults {
    pub profile: Option<Profile>,
    pub serving: Option<Served>,
    /// Why a tool failed. The rehearsal's findings stand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

pub(super) struct Tools<'a> {
    options: &'a Options,
    server: Option<Server>,
}

impl<'a> Tools<'a> {
    /// Refuses what cannot work before anything is built. `None` if no tool is asked for.
    pub async fn prepare(options: &'a Options) -> Result<Option<Self>, CommandError> {
        let choice = &options.tools;
        if !choice.profile && !choice.serve {
            return Ok(None);
        }
        if options.rehearsal.up_to == Depth::Gates {
            return Err(CommandError::bad_input(anyhow!(
                "--profile and --serve need the patch built; to skip only the timing, give \
                 `--up-to build`"
            )));
        }

        let mut server = None;
        if choice.serve {
            let bound = Server::bind(choice.port).await;
            server = Some(bound.map_err(CommandError::bad_input)?);
        }
        Ok(Some(Self { options, server }))
    }

    /// Adds the tools' results to `checked`, which `on_serving` gets as soon as the engine is up.
    pub async fn run(
        self,
        rehearsal: &Rehearsal<'_>,
        checked: &mut Checked,
        interrupted: impl Future<Output = ()>,
        on_serving: impl FnOnce(&Checked),
    ) {
        let outcome = match Built::of(rehearsal) {
            Ok(Some(built)) => {
                let interrupted = pin!(interrupted);
                let used = self.run_on(&built, checked, interrupted, on_serving).await;
                used.and(built.tidy().await)
            }
            // The findings say why there is no engine.
            Ok(None) if rehearsal.is_refused() => Ok(()),
            Ok(None) => Err(anyhow!(
                "there is no engine to profile or serve; the `build` step says why it was skipped"
            )),
            Err(error) => Err(error),
        };

        if let Err(error) = outcome {
            let error = redacted(&format!("{error:#}"));
            tracing::error!("{error}");
            checked.tools.error = Some(error);
        }
    }

    async fn run_on(
        self,
        built: &Built<'_>,
        checked: &mut Checked,
        mut interrupted: Pin<&mut impl Future<Output = ()>>,
        on_serving: impl FnOnce(&Checked),
    ) -> anyhow::Result<()> {
        let options = self.options;
        if options.tools.profile {
            let requests = options.tools.profiled_requests;
            let may_reuse = options.rehearsal.reuse != Reuse::Nothing;
            let compared = tokio::select! {
                compared = profile::compare(built, requests, may_reuse) => compared,
                () = &mut interrupted => Err(anyhow!("it was interrupted")),
            };
            checked.tools.profile = Some(compared.context("cannot profile")?);
        }

        // In a start of its own, since an engine that has been profiled may stay slower.
        if let Some(server) = self.server {
            let served = server.describe(options, built.campaign());
            let on_ready = move || {
                checked.tools.serving = Some(served);
                on_serving(checked);
            };
            let outcome = server.run(built, interrupted, on_ready).await;
            outcome.context("cannot serve the patch")?;
        }
        Ok(())
    }
}

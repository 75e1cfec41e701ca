//! `scrutineer campaign add-validator` and `remove-validator`: change who may read patches, and who
//! sits on the panel, in several manifests at once.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, ListedPanel, NodeFile};
use scrutineer_evaluator::seal_patch;
use serde::Serialize;

use super::draft::Draft;
use super::notice::Present;
use super::when::When;
use crate::host::chain_choice::ChainChoice;
use crate::host::errors::CommandError;
use crate::host::files::node_file;

pub(crate) struct Options {
    /// The manifests.
    pub files: Vec<PathBuf>,
    pub hotkey: Hotkey,
    pub change: Change,
    /// When the seats change. With none, a change of seats that is still to come takes this one in.
    pub when: Option<When>,
    /// A node file, which takes the place of `chain`.
    pub config: Option<PathBuf>,
    pub chain: ChainChoice,
}

pub(crate) enum Change {
    Add(Newcomer),
    Remove,
}

pub(crate) struct Newcomer {
    pub sealing_key: String,
    /// With none, a validator that is listed already keeps its own.
    pub url: Option<String>,
    pub gets_a_seat: bool,
}

#[derive(Serialize)]
pub(crate) struct Changed {
    pub hotkey: Hotkey,
    pub campaigns: Vec<ChangedCampaign>,
}

#[derive(Serialize)]
pub(crate) struct ChangedCampaign {
    pub id: CampaignId,
    pub validators: Vec<Hotkey>,
    /// `None` if the seats stay as they are.
    pub new_panel: Option<ListedPanel>,
    /// About how long that panel can still be published.
    pub publish_within_s: Option<u64>,
}

/// As `validators` has it.
#[derive(Serialize)]
struct Entry<'a> {
    hotkey: Hotkey,
    sealing_key: &'a str,
    url: Option<&'a str>,
}

/// One manifest, changed and not yet written.
struct Edit<'a> {
    file: &'a Path,
    before: Campaign,
    draft: Draft,
    /// `None` if they stay as they are.
    new_seats: Option<Vec<Hotkey>>,
}

/// It writes no manifest unless all of them can take the change.
pub(crate) async fn change(options: &Options) -> Result<Changed, CommandError> {
    let node = node_file(options.config.as_deref())?;
    let publisher = node.as_ref().and_then(|node| node.campaigns_from);

    let mut edits = Vec::new();
    for file in &options.files {
        let edit = Edit::of(file, options, publisher).with_context(|| file.display().to_string());
        edits.push(edit.map_err(CommandError::bad_input)?);
    }
    let present = present_if_needed(&edits, options, node.as_ref()).await?;

    let mut campaigns = Vec::new();
    for edit in &mut edits {
        campaigns.push(edit.finish(present.as_ref(), options)?);
    }
    for edit in &edits {
        edit.draft.save(edit.file)?;
    }
    Ok(Changed {
        hotkey: options.hotkey,
        campaigns,
    })
}

/// Only a change of seats has a block, and so needs the chain.
async fn present_if_needed(
    edits: &[Edit<'_>],
    options: &Options,
    node: Option<&NodeFile>,
) -> Result<Option<Present>, CommandError> {
    if edits.iter().all(|edit| edit.new_seats.is_none()) {
        return Ok(None);
    }
    let settings = options.chain.settings(node)?;
    Ok(Some(Present::connect(&settings, node).await?))
}

impl<'a> Edit<'a> {
    fn of(file: &'a Path, options: &Options, publisher: Option<Hotkey>) -> anyhow::Result<Self> {
        let mut edit = Self {
            file,
            before: Campaign::load(file)?,
            draft: Draft::load(file)?,
            new_seats: None,
        };
        match &options.change {
            Change::Add(newcomer) => edit.add(options.hotkey, newcomer, publisher)?,
            Change::Remove => edit.remove(options.hotkey, publisher)?,
        }
        Ok(edit)
    }

    fn add(
        &mut self,
        hotkey: Hotkey,
        newcomer: &Newcomer,
        publisher: Option<Hotkey>,
    ) -> anyhow::Result<()> {
        let mut validators = self.before.validators.iter();
        let listed = validators.find(|listed| listed.hotkey == hotkey);
        let old_url = listed.and_then(|listed| listed.url.clone());
        let entry = Entry {
            hotkey,
            sealing_key: &newcomer.sealing_key,
            url: newcomer.url.as_deref().or(old_url.as_deref()),
        };
        self.unlist(hotkey)?;
        self.draft.push("validators", entry)?;

        if !newcomer.gets_a_seat {
            return Ok(());
        }
        let mut seats = self.newest_seats(publisher)?;
        if !seats.contains(&hotkey) {
            seats.push(hotkey);
            self.new_seats = Some(seats);
        }
        Ok(())
    }

    fn remove(&mut self, hotkey: Hotkey, publisher: Option<Hotkey>) -> anyhow::Result<()> {
        let validators = &self.before.validators;
        let Some(listed) = validators.iter().find(|listed| listed.hotkey == hotkey) else {
            bail!("{hotkey} is not among its validators; leave this manifest out");
        };
        ensure!(
            validators.iter().any(|other| other.hotkey != hotkey),
            "{hotkey} is its only validator, and with none patches would not be sealed; \
             add another first"
        );
        let prefixes = &self.before.intake.url_prefixes;
        let takes_uploads = listed.url.as_ref().is_some_and(|url| {
            let store = format!("{}/", url.trim_end_matches('/'));
            prefixes.iter().any(|prefix| prefix.starts_with(&store))
        });
        ensure!(
            !takes_uploads,
            "miners upload to the server of {hotkey}, and `intake.url_prefixes` is a term of the \
             campaign; close it, and open one without that validator"
        );

        let mut seats = self.newest_seats(publisher)?;
        if seats.contains(&hotkey) {
            seats.retain(|seat| *seat != hotkey);
            ensure!(
                !seats.is_empty(),
                "{hotkey} is its only seat; first seat another, with \
                 `scrutineer campaign add-validator --seat`"
            );
            self.new_seats = Some(seats);
        }
        self.unlist(hotkey)
    }

    fn unlist(&mut self, hotkey: Hotkey) -> anyhow::Result<()> {
        for (index, listed) in self.before.validators.iter().enumerate().rev() {
            if listed.hotkey == hotkey {
                self.draft.remove_at("validators", index)?;
            }
        }
        Ok(())
    }

    /// Where a campaign lists no panel, its publisher is the one seat.
    fn newest_seats(&self, publisher: Option<Hotkey>) -> anyhow::Result<Vec<Hotkey>> {
        if let Some(panel) = self.before.panels.last() {
            return Ok(panel.seats.clone());
        }
        let publisher = publisher.context(
            "it lists no panel, so its one seat is its publisher, who is not known here; \
             give --config with a node file whose `campaigns_from` names that hotkey",
        )?;
        Ok(vec![publisher])
    }

    /// Adds any new panel to the draft, and checks the whole.
    fn finish(
        &mut self,
        present: Option<&Present>,
        options: &Options,
    ) -> Result<ChangedCampaign, CommandError> {
        let mut new_panel = None;
        let mut publish_within_s = None;
        if let Some((seats, present)) = self.new_seats.take().zip(present) {
            let panel = self.seat(seats, present, options.when)?;
            present.check(&self.draft.campaign(self.file)?, panel.from_block)?;
            publish_within_s = Some(present.seconds_to_publish(panel.from_block));
            new_panel = Some(panel);
        }

        let after = self.draft.campaign(self.file)?;
        // Sealing an empty patch tries every key, and finds one that was mistyped.
        if let Err(failure) = seal_patch(&after, options.hotkey, b"") {
            return Err(CommandError::bad_input(anyhow!(
                "{}; nothing was written: copy the key as `scrutineer identity` prints it",
                failure.detail
            )));
        }
        Ok(ChangedCampaign {
            id: after.id,
            validators: after.validators.iter().map(|it| it.hotkey).collect(),
            new_panel,
            publish_within_s,
        })
    }

    fn seat(
        &mut self,
        seats: Vec<Hotkey>,
        present: &Present,
        when: Option<When>,
    ) -> anyhow::Result<ListedPanel> {
        let newest = self.before.panels.last();
        let pending = newest
            .map(|panel| panel.from_block)
            .filter(|block| *block >= present.first_open_block());
        // Seats that are added one after another then begin together. Each change of seats voids
        // every seal, and of two seats either could crown a patch alone.
        let when = when.or(pending.map(When::At)).unwrap_or(When::USUAL);
        let block = present.clock.block_at(when);
        if pending == Some(block) {
            let last = self.before.panels.len() - 1;
            self.draft.remove_at("panels", last)?;
        }

        let panel = panel_after(newest, block, seats);
        self.draft.push("panels", &panel)?;
        Ok(panel)
    }
}

/// It keeps the patience of the `old` one, and any number of liars that was set and still fits.
fn panel_after(old: Option<&ListedPanel>, block: BlockNumber, seats: Vec<Hotkey>) -> ListedPanel {
    let mut usual = ListedPanel::new(block, seats.clone());
    let Some(old) = old else {
        return usual;
    };
    usual.patience_blocks = old.patience_blocks;

    let mut kept = old.clone();
    kept.from_block = block;
    kept.seats = seats;
    let are_liars_few = 2 * usize::from(kept.liars()) < kept.seats.len();
    if are_liars_few { kept } else { usual }
}

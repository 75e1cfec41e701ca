//! `scrutineer campaign publish`: puts a list of campaigns where anyone can fetch it, and its hash
//! on chain.

mod files;
mod list;
mod manifests;

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use scrutineer_chain::{Client, ERA_BLOCKS, Keypair, ListPointer, Standing};
use scrutineer_config::{
    BlockNumber, Campaign, CampaignId, Digest, Hotkey, ListedPanel, NodeFile, holds_secret,
};
use scrutineer_protocol::lists::{NOTICE_BLOCKS, check_succession, newest_list};
use serde::Serialize;

use self::list::{NextList, Past};
use super::notice::Present;
use super::overdue;
use super::schedule::open_at;
use super::when::{ChainClock, When};
use crate::host::chain_choice::ChainChoice;
use crate::host::errors::{CommandError, Refusal};
use crate::host::files::node_file;
use crate::host::wallet;
use crate::host::wallet_choice::WalletChoice;
use crate::remote::chain::Connection;
use crate::remote::lists::ListReader;
use crate::remote::signed::network_name;
use crate::remote::store::{PUBLISHED, Store};

pub(crate) struct Options {
    /// Every manifest that the list is to hold.
    pub files: Vec<PathBuf>,
    /// A node file, which gives the chain, the hotkey and the store.
    pub config: Option<PathBuf>,
    /// A folder that takes the place of the node's store, and the URL at which it is served.
    pub out: Option<PathBuf>,
    pub url: Option<String>,
    /// When each campaign that is not yet published is to open. It is written into its manifest.
    pub open: Option<When>,
    pub dry_run: bool,
    pub ignore_findings: bool,
    /// Whether to skip the comparison with the list in force.
    pub force: bool,
    pub chain: ChainChoice,
    pub wallet: WalletChoice,
}

#[derive(Serialize)]
pub(crate) struct Publication {
    /// Always true: a refusal is an error.
    ok: bool,
    status: Status,
    /// Since when the list is on chain. `None` for a dry run.
    pub block: Option<BlockNumber>,
    pub publisher: Hotkey,
    list_hash: Digest,
    pub url: String,
    pub campaigns: Vec<Listed>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    DryRun,
    AlreadyPublished,
    Published,
}

#[derive(Serialize)]
pub(crate) struct Listed {
    pub id: CampaignId,
    manifest_hash: Digest,
    pub opens_at_block: BlockNumber,
    /// `None` if it has opened, or the chain has stopped answering.
    pub opens_in_s: Option<u64>,
    pub panels: Vec<ListedPanel>,
    /// Whether the list in force has the campaign with other panels. False if the two are not
    /// compared.
    pub changes_panels: bool,
}

/// A campaign, and the text that it was read from. It is the text that is published.
type Manifest = (Campaign, String);

/// Where a list is published.
struct Place {
    netuid: u16,
    /// The URL of the folder that holds the files.
    base: String,
}

impl Place {
    /// Every file is named by its hash.
    fn url_of(&self, file: Digest) -> String {
        format!("{}/{}", self.base, file.hex())
    }
}

/// The step from the list in force to the new one.
struct Succession {
    /// `None` if the two are not to be compared.
    old: Option<Vec<Campaign>>,
    new: Vec<Campaign>,
}

impl Succession {
    fn changes_panels_of(&self, campaign: &Campaign) -> bool {
        let mut old = self.old.iter().flatten();
        old.any(|before| before.id == campaign.id && before.panels != campaign.panels)
    }

    /// The validators' own rule, for a commitment that lands in `block`.
    fn check_at(&self, block: BlockNumber) -> Result<(), String> {
        match &self.old {
            Some(old) => check_succession(old, &self.new, block),
            None => Ok(()),
        }
    }

    /// Tries the last and the first block in which a commitment that is sent now should land.
    fn check_after(&self, head: BlockNumber) -> Result<(), Refusal> {
        for blocks in [ERA_BLOCKS, 1] {
            let landing = BlockNumber(head.0 + blocks);
            if let Err(why) = self.check_at(landing) {
                let detail = format!("{why}; {}", self.advice_at(landing));
                return Err(Refusal::new("changes_the_past", detail));
            }
        }
        Ok(())
    }

    /// What to do about a list that may not land in `block`.
    fn advice_at(&self, block: BlockNumber) -> String {
        let first_open = BlockNumber(block.0 + NOTICE_BLOCKS);
        for before in self.old.iter().flatten() {
            let written = self.new.iter().find(|now| now.id == before.id);
            if let Some(advice) = written.and_then(|it| overdue::advice(before, it, first_open)) {
                return format!("in campaign {}, {advice}", before.id);
            }
        }
        "see --open, and `scrutineer campaign schedule`".to_owned()
    }
}

/// A list that has passed every check.
struct Plan {
    list: NextList,
    succession: Succession,
}

/// All that publishing needs, read and opened.
struct Publisher<'a> {
    options: &'a Options,
    node: Option<NodeFile>,
    manifests: Vec<Manifest>,
    keypair: Keypair,
    client: Client,
    place: Place,
}

pub(crate) async fn publish(options: &Options) -> Result<Publication, CommandError> {
    let mut publisher = Publisher::open(options).await?;
    if let Some(when) = options.open {
        publisher.schedule_openings(when).await?;
    }
    let Plan { list, succession } = publisher.plan().await?;

    let (status, block) = if options.dry_run {
        (Status::DryRun, None)
    } else {
        // The files come first, so that the chain never names a list that cannot be fetched.
        publisher.serve(&list).await?;
        match list.published_at {
            Some(block) => (Status::AlreadyPublished, Some(block)),
            None => {
                let block = publisher.commit(&list.pointer, &succession).await?;
                (Status::Published, Some(block))
            }
        }
    };

    // The list may be on chain by now, so nothing more can fail the command.
    let clock = ChainClock::read(&publisher.client, publisher.node.as_ref()).await;
    let clock = clock.ok();
    let campaigns = succession.new.iter().map(|campaign| Listed {
        id: campaign.id,
        manifest_hash: campaign.manifest_hash(),
        opens_at_block: campaign.opens_at_block,
        opens_in_s: clock
            .filter(|clock| clock.head < campaign.opens_at_block)
            .map(|clock| clock.seconds_until(campaign.opens_at_block)),
        panels: campaign.panels.clone(),
        changes_panels: succession.changes_panels_of(campaign),
    });
    Ok(Publication {
        ok: true,
        status,
        block,
        publisher: publisher.keypair.hotkey(),
        list_hash: list.pointer.hash,
        url: list.pointer.url,
        campaigns: campaigns.collect(),
    })
}

impl<'a> Publisher<'a> {
    async fn open(options: &'a Options) -> Result<Self, CommandError> {
        let node = node_file(options.config.as_deref())?;
        let manifests = manifests::read(&options.files, options.ignore_findings).await?;
        let keypair = signer(&options.wallet, node.as_ref())?;
        let chain = Connection::open(&options.chain.settings(node.as_ref())?).await?;
        let place = Place {
            netuid: chain.netuid,
            base: base_url(options.url.as_deref(), node.as_ref())?,
        };
        Ok(Self {
            options,
            node,
            manifests,
            keypair,
            client: chain.client,
            place,
        })
    }

    /// Campaigns that are published already keep theirs, so the same command can be run again.
    async fn schedule_openings(&mut self, when: When) -> Result<(), CommandError> {
        let options = self.options;
        let node = self.node.as_ref();
        let settings = options.chain.settings(node)?;
        let present = Present::read(&self.client, &settings, node, self.keypair.hotkey()).await?;
        let published = present.published.as_ref().map_err(|error| {
            anyhow!("cannot read the list that is on chain, to see what is new: {error:#}")
        })?;

        let block = present.clock.block_at(when);
        for (file, (campaign, _)) in options.files.iter().zip(&self.manifests) {
            if published.iter().all(|before| before.id != campaign.id) {
                open_at(file, block, &present)?;
            }
        }
        self.manifests = manifests::read(&options.files, options.ignore_findings).await?;
        Ok(())
    }

    /// Makes the list, and checks all that can be checked without writing anything.
    async fn plan(&self) -> Result<Plan, CommandError> {
        let standing = self.client.standing(self.keypair.hotkey()).await?;
        self.check_registered(&standing)?;
        self.check_reachable()?;

        let newest = newest_list(standing.commitment);
        let own_store = self.node.as_ref().and_then(Store::existing);
        let mut reader = ListReader::new(own_store.as_ref(), self.place.netuid)?;
        let past = Past::read(&mut reader, newest.clone()).await;
        let in_force = past.campaigns.as_deref().unwrap_or_default();
        for (path, manifest) in self.options.files.iter().zip(&self.manifests) {
            manifests::refuse_secrets_and_placeholders(path, manifest, in_force)?;
            manifests::refuse_held_out_shard(path, &manifest.0, in_force)?;
            if let Some(out) = &self.options.out {
                manifests::refuse_served_held_out_pool(&manifest.0, out)?;
            }
        }

        let list = NextList::of(&mut reader, &self.place, &self.manifests, newest, past.link).await;
        let needs_a_commitment = list.published_at.is_none();
        let old = if needs_a_commitment && !self.options.force {
            Some(past.campaigns.context(
                "cannot read the list that is on chain, to compare with it; \
                 --force goes on without",
            )?)
        } else {
            None
        };
        if needs_a_commitment {
            self.check_can_commit(&list.pointer).await?;
        }

        let new = self.manifests.iter().map(|(campaign, _)| campaign.clone());
        let succession = Succession {
            old,
            new: new.collect(),
        };
        succession.check_after(standing.head)?;
        Ok(Plan { list, succession })
    }

    fn check_registered(&self, standing: &Standing) -> Result<(), Refusal> {
        if standing.uid.is_none() {
            let hotkey = self.keypair.hotkey();
            let detail = format!("{hotkey} must be registered on the subnet to commit");
            return Err(Refusal::new("not_registered", detail));
        }
        Ok(())
    }

    fn check_reachable(&self) -> Result<(), Refusal> {
        let base = &self.place.base;
        if is_loopback(base) && network_name(self.client.genesis()) != "local" {
            let detail = format!("nobody else can reach {base}; set `server.url`");
            return Err(Refusal::new("list_not_served", detail));
        }
        Ok(())
    }

    async fn check_can_commit(&self, pointer: &ListPointer) -> Result<(), CommandError> {
        let hotkey = self.keypair.hotkey();
        let bytes = pointer.to_string().len();
        match self.client.check_commitment(hotkey, bytes).await? {
            Ok(()) => Ok(()),
            Err(refusal) => Err(Refusal::new("cannot_commit", refusal).into()),
        }
    }

    /// Writes the list and its files, and makes sure that they can be fetched.
    async fn serve(&self, list: &NextList) -> Result<(), CommandError> {
        let out = self.options.out.as_deref();
        let named = files::put(out, self.node.as_ref(), &self.manifests, &list.text).await?;

        if let Err(error) = files::check_served(&self.place, &list.pointer, &named).await {
            let mend = if out.is_some() {
                "copy the folder to that URL"
            } else {
                "start the node"
            };
            let detail = format!("{error:#}; nothing was committed: {mend}, and run this again");
            return Err(Refusal::new("list_not_served", detail).into());
        }
        Ok(())
    }

    /// Returns the block in which the commitment landed.
    async fn commit(
        &self,
        pointer: &ListPointer,
        succession: &Succession,
    ) -> anyhow::Result<BlockNumber> {
        let payload = pointer.to_string();
        let landed = self
            .client
            .set_commitment(&self.keypair, payload.as_bytes())
            .await?;

        if let Err(why) = succession.check_at(landed.block) {
            anyhow::bail!(
                "it landed late, so validators will refuse it: {why}; \
                 schedule it later, and publish with --force"
            );
        }
        Ok(landed.block)
    }
}

/// A wallet that is named outranks the node's.
fn signer(choice: &WalletChoice, node: Option<&NodeFile>) -> Result<Keypair, CommandError> {
    let keypair = match node {
        Some(node) if choice.wallet.is_none() => {
            wallet::open(&node.wallet).map_err(CommandError::bad_input)?
        }
        _ => choice.hotkey()?,
    };

    let hotkey = keypair.hotkey();
    if let Some(followed) = node.and_then(|node| node.campaigns_from)
        && followed != hotkey
    {
        let error = anyhow!("the node follows {followed}, and the hotkey is {hotkey}");
        return Err(CommandError::bad_input(error));
    }
    Ok(keypair)
}

/// A URL that is `given` outranks that of the node's server.
fn base_url(given: Option<&str>, node: Option<&NodeFile>) -> Result<String, CommandError> {
    let server = node.and_then(|node| node.server.as_ref());
    let base = match (given, server) {
        (Some(url), _) => url.trim_end_matches('/').to_owned(),
        (None, Some(server)) => format!("{}/{PUBLISHED}", server.public_url()),
        (None, None) => {
            return Err(CommandError::bad_input(anyhow!(
                "the node file has no [server]; add one, or give --out and --url"
            )));
        }
    };
    if holds_secret(&base) {
        return Err(CommandError::bad_input(anyhow!(
            "--url or `server.url` holds a secret, and it would go on chain"
        )));
    }
    Ok(base)
}

pub(super) fn is_loopback(address: &str) -> bool {
    url::Url::parse(address).is_ok_and(|url| match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        _ => url.domain() == Some("localhost"),
    })
}

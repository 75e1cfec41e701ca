//! `scrutineer campaign publish`: puts a list of campaigns where anyone can fetch it, and its hash on chain.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::Args;
use scrutineer_chain::{ERA_BLOCKS, Keypair, ListPointer};
use scrutineer_config::{
    BlockNumber, Campaign, Digest, NodeFile, PoolSource, holds_secret, printable, read_document,
};
use scrutineer_evaluator::fetch_file;
use scrutineer_protocol::lists::{
    Link, ListError, MOST_CAMPAIGNS, check_succession, describe_faults, list_of, new_placeholders,
    newest_list,
};
use serde_json::json;

use super::findings::Severity;
use crate::cli::keys::WalletFlags;
use crate::cli::network::ChainFlags;
use crate::host::files::node_file;
use crate::host::errors::{CommandError, Refusal};
use crate::cli::{Output, check};
use crate::host::wallet;
use crate::remote::http;
use crate::remote::lists::ListReader;
use crate::remote::signed::network_name;
use crate::remote::store::{PUBLISHED, Store};

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// Every manifest that the list is to hold, not only those that have changed
    #[arg(required = true, num_args = 1..=MOST_CAMPAIGNS)]
    files: Vec<PathBuf>,
    /// A node file. It gives the chain and the hotkey, and its running node serves the files
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A folder to write the files into, in place of the node's store
    #[arg(
        long,
        value_name = "DIR",
        requires = "url",
        required_unless_present = "config"
    )]
    out: Option<PathBuf>,
    /// Where a web server shows that folder
    #[arg(long, requires = "out")]
    url: Option<String>,
    /// Check everything, and write and commit nothing
    #[arg(long)]
    dry_run: bool,
    /// Publish a campaign that `campaign check` finds unfair or unrunnable, unless for a secret or a placeholder
    #[arg(long)]
    ignore_findings: bool,
    /// Do not check the succession from the list in force. Validators still refuse a change to the list that they follow
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    chain: ChainFlags,
    #[command(flatten)]
    wallet: WalletFlags,
}

pub(in crate::cli) async fn publish(arguments: &Arguments) -> Result<Output, CommandError> {
    let node = node_file(arguments.config.as_deref())?;
    let manifests = manifests(arguments).await?;
    let (hotkey, chain) = (
        signer(arguments, node.as_ref())?,
        arguments.chain.connect(node.as_ref()).await?,
    );
    let own_url = node
        .iter()
        .flat_map(|node| &node.server)
        .map(|server| format!("{}/{PUBLISHED}", server.public_url()))
        .next();
    let no_place = || {
        CommandError::bad_input(anyhow!(
            "the node file has no [server]; add one, or give --out and --url"
        ))
    };
    let base = arguments
        .url
        .as_ref()
        .map(|url| url.trim_end_matches('/').to_owned())
        .or(own_url)
        .ok_or_else(no_place)?;
    if holds_secret(&base) {
        return Err(CommandError::bad_input(anyhow!(
            "--url or `server.url` holds a secret, and it would go on chain"
        )));
    }

    let standing = chain.client.standing(hotkey.hotkey()).await?;
    if standing.uid.is_none() {
        return Err(Refusal::new(
            "not_registered",
            format!(
                "{} must be registered on the subnet to commit",
                hotkey.hotkey()
            ),
        )
        .into());
    }
    let is_loopback = url::Url::parse(&base).is_ok_and(|url| match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        _ => url.domain() == Some("localhost"),
    });
    if is_loopback && network_name(chain.client.genesis()) != "local" {
        return Err(Refusal::new(
            "list_not_served",
            format!("nobody else can reach {base}; set `server.url`"),
        )
        .into());
    }

    let newest = newest_list(standing.commitment);
    let own_store = node.as_ref().and_then(Store::existing);
    let mut reader = ListReader::new(own_store.as_ref(), chain.netuid)?;
    let past = Past::read(&mut reader, newest.clone()).await;
    for (path, (campaign, text)) in arguments.files.iter().zip(&manifests) {
        refuse_secrets_and_placeholders(
            path,
            campaign,
            text,
            past.campaigns.as_deref().unwrap_or_default(),
        )?;
    }

    let place = Place {
        netuid: chain.netuid,
        base: &base,
    };
    let NextList {
        list,
        pointer,
        published_at,
    } = next_list(&mut reader, &place, &manifests, newest, past.link).await;
    let old = if published_at.is_none() && !arguments.force {
        Some(past.campaigns.context(
            "cannot read the list that is on chain, to compare with it; --force goes on without",
        )?)
    } else {
        None
    };
    if published_at.is_none()
        && let Err(refusal) = chain
            .client
            .check_commitment(hotkey.hotkey(), pointer.to_string().len())
            .await?
    {
        return Err(Refusal::new("cannot_commit", refusal).into());
    }

    let new = Vec::from_iter(manifests.iter().map(|(campaign, _)| campaign.clone()));
    let check_at = |block| {
        old.iter()
            .try_for_each(|old| check_succession(old, &new, block))
    };
    // The validators' own rule, for the last and the first block in which the commitment should land.
    for blocks in [ERA_BLOCKS, 1] {
        let refused = |why| {
            Refusal::new(
                "changes_the_past",
                format!("{why}; see `scrutineer campaign schedule`"),
            )
        };
        check_at(BlockNumber(standing.head.0 + blocks)).map_err(refused)?;
    }
    let (status, block) = if arguments.dry_run {
        ("dry_run", None)
    } else {
        let files = put_files(arguments, node.as_ref(), &manifests, list).await?;
        check_served(&pointer, chain.netuid, &base, &files)
            .await
            .map_err(|error| {
                let mend = if arguments.out.is_some() {
                    "copy the folder to that URL"
                } else {
                    "start the node"
                };
                Refusal::new(
                    "list_not_served",
                    format!("{error:#}; nothing was committed: {mend}, and run this again"),
                )
            })?;
        match published_at {
            Some(block) => ("already_published", Some(block)),
            None => {
                let block = chain
                    .client
                    .set_commitment(&hotkey, pointer.to_string().as_bytes())
                    .await?
                    .block;
                let mend = "schedule it later, and publish with --force";
                check_at(block).map_err(|why| {
                    anyhow!("it landed late, so validators will refuse it: {why}; {mend}")
                })?;
                ("published", Some(block))
            }
        }
    };

    let (count, publisher) = (manifests.len(), hotkey.hotkey());
    let text = match block {
        None => format!(
            "Dry run. It would publish {count} campaign(s) at {}.",
            pointer.url
        ),
        Some(block) => format!(
            "The list of {count} campaign(s) is on chain since block {block}: {}\n\
             Validators follow it with: campaigns_from = \"{publisher}\"",
            pointer.url
        ),
    };
    let campaigns = manifests
        .iter()
        .map(|(it, _)| json!({"id": it.id, "manifest_hash": it.manifest_hash()}));
    let json = json!({
        "ok": true, "status": status, "block": block, "publisher": publisher, "list_hash": pointer.hash, "url": pointer.url,
        "campaigns": Vec::from_iter(campaigns),
    });
    Ok(Output::new(json, text))
}

async fn manifests(arguments: &Arguments) -> Result<Vec<(Campaign, String)>, CommandError> {
    let mut manifests: Vec<(Campaign, String)> = Vec::new();
    for path in &arguments.files {
        let text = read_document(path).map_err(CommandError::bad_input)?;
        let campaign = Campaign::parse(&text, path).map_err(CommandError::bad_input)?;
        if manifests
            .iter()
            .any(|(earlier, _)| earlier.id == campaign.id)
        {
            return Err(CommandError::bad_input(anyhow!(
                "{}: another manifest has the id {}",
                path.display(),
                campaign.id
            )));
        }
        if !arguments.ignore_findings {
            let findings = check::examine(&campaign, &text, path).await?.findings;
            if let Some(worst) = findings
                .first()
                .filter(|finding| finding.severity != Severity::Advice)
            {
                let why = format!(
                    "{}: {worst} See `scrutineer campaign check`",
                    path.display()
                );
                return Err(Refusal::new("campaign_has_faults", why).into());
            }
        }
        manifests.push((campaign, text));
    }
    Ok(manifests)
}

/// A wallet that is named outranks the node's.
fn signer(arguments: &Arguments, node: Option<&NodeFile>) -> Result<Keypair, CommandError> {
    let hotkey = match node.filter(|_| arguments.wallet.wallet.is_none()) {
        Some(node) => wallet::open(&node.wallet).map_err(CommandError::bad_input)?,
        None => arguments.wallet.hotkey()?,
    };
    match node
        .and_then(|node| node.campaigns_from)
        .filter(|followed| *followed != hotkey.hotkey())
    {
        Some(followed) => Err(CommandError::bad_input(anyhow!(
            "the node follows {followed}, and the hotkey is {}",
            hotkey.hotkey()
        ))),
        None => Ok(hotkey),
    }
}

/// The list that a new one follows.
struct Past {
    link: Option<Link>,
    campaigns: Result<Vec<Campaign>, ListError>,
}

impl Past {
    /// That is the list in force, which is not the newest if validators have refused that one.
    async fn read(reader: &mut ListReader<'_>, newest: Option<(ListPointer, BlockNumber)>) -> Self {
        let Some((pointer, block)) = newest else {
            return Self {
                link: None,
                campaigns: Ok(Vec::new()),
            };
        };
        let unread = Link::to(&pointer, block);
        match reader.history(pointer, block).await {
            Ok(history) => {
                if let Some(warning) = &history.warning {
                    tracing::warn!("{warning}");
                }
                let edition = history.in_force;
                Self {
                    link: Some(Link::to(&edition.pointer, edition.block)),
                    campaigns: edition.campaigns(Path::new("")),
                }
            }
            Err(error) => Self {
                link: Some(unread),
                campaigns: Err(error),
            },
        }
    }
}

/// No flag overrides this. What is `in_force` is public already, and must stay listed until it ends.
fn refuse_secrets_and_placeholders(
    path: &Path,
    campaign: &Campaign,
    text: &str,
    in_force: &[Campaign],
) -> Result<(), Refusal> {
    let before = in_force.iter().find(|before| before.id == campaign.id);
    let has_same_terms =
        before.is_some_and(|before| before.manifest_hash() == campaign.manifest_hash());
    let has_nothing_new =
        has_same_terms && campaign.clone().without_secrets_outside_the_hash() == *campaign;
    let secrets = if has_nothing_new {
        Vec::new()
    } else {
        campaign.secrets()
    };

    let mut faults = describe_faults(&secrets, &new_placeholders(campaign, before));
    if let Some(line) = Campaign::secret_comments(text).first() {
        faults.get_or_insert_with(|| format!("a secret in the comment on line {line}"));
    }
    let Some(faults) = faults else { return Ok(()) };
    Err(Refusal::new(
        "campaign_has_faults",
        format!(
            "{} has {faults}. See `scrutineer campaign check`",
            path.display()
        ),
    ))
}

struct Place<'a> {
    netuid: u16,
    /// The URL of the folder that holds the files.
    base: &'a str,
}

struct NextList {
    list: String,
    pointer: ListPointer,
    /// The block since which this very list is on chain, if it is.
    published_at: Option<BlockNumber>,
}

impl NextList {
    fn new(place: &Place, previous: Option<Link>, manifests: &[(Campaign, String)]) -> Self {
        let list = list_of(place.netuid, previous, manifests);
        let hash = Digest::of(&list);
        Self {
            list,
            pointer: ListPointer {
                hash,
                url: format!("{}/{}", place.base, hash.hex()),
            },
            published_at: None,
        }
    }
}

/// The `newest` list again if nothing has changed, and otherwise one that names `previous`.
async fn next_list(
    reader: &mut ListReader<'_>,
    place: &Place<'_>,
    manifests: &[(Campaign, String)],
    newest: Option<(ListPointer, BlockNumber)>,
    previous: Option<Link>,
) -> NextList {
    if let Some((pointer, block)) = newest {
        let its_previous = reader.previous_of(&pointer).await.unwrap_or_default();
        let is_first = its_previous.is_none();
        let same = NextList::new(place, its_previous, manifests);
        if same.pointer == pointer {
            return NextList {
                published_at: Some(block),
                ..same
            };
        }
        // A first list has no past to keep, so it moves to another URL as it is.
        if is_first && same.pointer.hash == pointer.hash {
            return same;
        }
    }
    NextList::new(place, previous, manifests)
}

/// A held-out pool is never among them. Returns the hashes of the files that manifests name.
async fn put_files(
    arguments: &Arguments,
    node: Option<&NodeFile>,
    manifests: &[(Campaign, String)],
    list: String,
) -> anyhow::Result<Vec<Digest>> {
    let (store, folder) = match (&arguments.out, node) {
        (Some(out), _) => (Store::in_folder(out, 0o755)?, ""),
        (None, node) => (
            Store::of_node(node.context("give --config or --out")?)?,
            PUBLISHED,
        ),
    };
    let put = async |bytes: Vec<u8>| {
        store
            .put_new(&format!("{folder}/{}", Digest::of(&bytes).hex()), bytes)
            .await
    };
    let models = node.map(|node| node.models.clone()).unwrap_or_default();
    let mut named = Vec::new();
    for (campaign, text) in manifests {
        let patches = campaign
            .engine
            .inherits
            .iter()
            .flat_map(|inherits| &inherits.patches)
            .map(|it| (&it.file, it.hash));
        let files = patches.chain([(&campaign.workload.pool, campaign.workload.pool_hash)]);
        for (location, hash) in files
            .filter(|(location, _)| matches!(PoolSource::of(location), Some(PoolSource::Path(_))))
        {
            put(fetch_file(campaign, &models, location, hash).await?).await?;
            named.push(hash);
        }
        put(text.clone().into()).await?;
    }
    put(list.into()).await?;
    Ok(named)
}

async fn check_served(
    pointer: &ListPointer,
    netuid: u16,
    base: &str,
    files: &[Digest],
) -> anyhow::Result<()> {
    ListReader::new(None, netuid)?
        .edition(pointer.clone(), BlockNumber(0))
        .await?;
    for url in files.iter().map(|file| format!("{base}/{}", file.hex())) {
        let (status, _) = http::send(http::client()?.head(&url), 0).await?;
        anyhow::ensure!(
            status.is_success(),
            "{} answers HTTP {status}",
            printable(&url, 500)
        );
    }
    Ok(())
}

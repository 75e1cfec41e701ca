//! Finds the checkout that a command runs in, and the campaign that `checkout` made it for.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use scrutineer_config::{Campaign, CampaignId, Hotkey, durable, printable, read_document};
use serde::{Deserialize, Serialize};

use super::terms::CampaignChoice;
use crate::host::errors::CommandError;

/// In git's own folder, so that it is in no patch and no commit.
const FILE: &str = ".git/scrutineer.json";

/// The checkout that holds the current folder.
pub(crate) fn current_checkout() -> Result<PathBuf, CommandError> {
    let current = std::env::current_dir().context("cannot read the current folder")?;
    let checkout = current.ancestors().find(|it| it.join(".git").exists());
    checkout.map(Path::to_owned).ok_or_else(|| {
        CommandError::bad_input(anyhow!(
            "this folder is in no checkout; name a patch or a checkout, or make one with \
             `scrutineer checkout DIR`"
        ))
    })
}

/// Where a checkout's campaign came from.
#[derive(Serialize, Deserialize)]
pub(super) struct Origin {
    campaign: CampaignId,
    /// `None` if the terms came from the published list.
    manifest: Option<String>,
    network: Option<String>,
    netuid: Option<u16>,
    publisher: Option<Hotkey>,
}

impl Origin {
    /// `choice` is the one that has led to `campaign`.
    pub fn new(campaign: CampaignId, choice: &CampaignChoice) -> Self {
        let manifest = choice.path().and_then(|path| path.canonicalize().ok());
        Self {
            campaign,
            manifest: manifest.map(|path| path.to_string_lossy().into_owned()),
            network: choice.chain.network.clone(),
            netuid: choice.chain.netuid,
            publisher: choice.publisher,
        }
    }

    /// Only the user can read it, since an endpoint's URL may hold a key.
    pub fn write(&self, checkout: &Path) -> anyhow::Result<()> {
        let path = checkout.join(FILE);
        let text = serde_json::to_string_pretty(self)?;
        durable::write(&path, text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Whether `checkout` has made this folder.
    pub fn is_in(checkout: &Path) -> bool {
        checkout.join(FILE).is_file()
    }

    /// The campaign that a checkout remembers, if its record can be read.
    pub fn campaign_of(checkout: &Path) -> Option<CampaignId> {
        let origin = Self::read(checkout).ok()??;
        Some(origin.campaign)
    }

    /// The manifest's path while that file holds the campaign, and otherwise the campaign's id.
    fn id_or_file(&self) -> String {
        let id = self.campaign;
        let Some(path) = self.manifest.as_ref().filter(|it| Path::new(it).is_file()) else {
            return id.to_string();
        };
        if Campaign::load(Path::new(path)).is_ok_and(|found| found.id == id) {
            return path.clone();
        }
        tracing::warn!(
            "{} no longer holds campaign {id}, so the published one is used; see --campaign",
            printable(path, 300)
        );
        id.to_string()
    }

    /// `None` for a patch file, or a checkout that was made in another way.
    fn read(checkout: &Path) -> Result<Option<Self>, CommandError> {
        let path = checkout.join(FILE);
        if !path.is_file() {
            return Ok(None);
        }
        let text = read_document(&path).map_err(CommandError::bad_input)?;
        serde_json::from_str(&text).map(Some).map_err(|_| {
            CommandError::bad_input(anyhow!(
                "{} is damaged; remove it, and name the campaign with --campaign",
                path.display()
            ))
        })
    }
}

impl CampaignChoice {
    /// Where no campaign is named, it is the checkout's, on the chain where that was found.
    pub(crate) fn or_that_of(mut self, checkout: &Path) -> Result<Self, CommandError> {
        let Some(origin) = Origin::read(checkout)? else {
            return Ok(self);
        };

        if self.id_or_file.is_none() {
            self.id_or_file = Some(origin.id_or_file());
        }

        self.chain.network = self.chain.network.or(origin.network.clone());
        self.chain.netuid = self.chain.netuid.or(origin.netuid);
        if self.chain.network == origin.network && self.chain.netuid == origin.netuid {
            self.publisher = self.publisher.or(origin.publisher);
        }
        Ok(self)
    }

    /// Takes only the campaign's id. A checkout may have come from someone else, so it has no say
    /// in the chain, the publisher or the terms, which decide who gets the fee.
    pub(crate) fn or_the_id_of(mut self, checkout: &Path) -> Result<Self, CommandError> {
        if self.id_or_file.is_none() {
            let origin = Origin::read(checkout)?;
            self.id_or_file = origin.map(|origin| origin.campaign.to_string());
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Account;

    use super::*;
    use crate::host::chain_choice::ChainChoice;

    const ID: &str = "0a1b2c3d-0000-4000-8000-000000abcdef";
    /// The campaign with that id.
    const SAMPLE: &str = include_str!("../../../config/tests/format-2.toml");
    const PUBLISHER: Hotkey = Hotkey(Account([7; 32]));

    fn choice(id_or_file: Option<&str>, network: Option<&str>) -> CampaignChoice {
        CampaignChoice {
            id_or_file: id_or_file.map(String::from),
            publisher: None,
            chain: ChainChoice {
                network: network.map(String::from),
                netuid: network.map(|_| 10),
                fallback_endpoints: Vec::new(),
                archive_endpoints: Vec::new(),
            },
        }
    }

    fn checkout(id_or_file: Option<&str>) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join(".git")).unwrap();
        let mut made_with = choice(id_or_file, Some("test"));
        made_with.publisher = Some(PUBLISHER);
        let origin = Origin::new(ID.parse().unwrap(), &made_with);
        origin.write(dir.path()).unwrap();
        dir
    }

    #[test]
    fn a_checkout_gives_what_is_not_named_and_its_publisher_only_on_its_own_chain() {
        let dir = checkout(None);

        let found = choice(None, None).or_that_of(dir.path()).ok().unwrap();
        assert_eq!(found.id_or_file.as_deref(), Some(ID));
        assert_eq!(found.chain.network.as_deref(), Some("test"));
        assert_eq!(found.chain.netuid, Some(10));
        assert_eq!(found.publisher, Some(PUBLISHER));

        let named = choice(Some("beef"), Some("local"));
        let found = named.or_that_of(dir.path()).ok().unwrap();
        assert_eq!(found.id_or_file.as_deref(), Some("beef"));
        assert_eq!(found.chain.network.as_deref(), Some("local"));
        assert_eq!(found.publisher, None);
    }

    #[test]
    fn a_checkout_has_no_say_in_who_gets_the_fee() {
        let manifest = tempfile::NamedTempFile::with_suffix(".toml").unwrap();
        std::fs::write(manifest.path(), SAMPLE).unwrap();
        let dir = checkout(manifest.path().to_str());

        let to_check = choice(None, None).or_that_of(dir.path()).ok().unwrap();
        assert!(to_check.path().is_some());

        let to_submit = choice(None, None).or_the_id_of(dir.path()).ok().unwrap();
        assert_eq!(to_submit.id_or_file.as_deref(), Some(ID));
        assert_eq!(to_submit.chain.network, None);
        assert_eq!(to_submit.publisher, None);
    }

    #[test]
    fn a_manifest_that_now_holds_another_campaign_gives_way_to_the_id() {
        let manifest = tempfile::NamedTempFile::with_suffix(".toml").unwrap();
        let dir = checkout(manifest.path().to_str());
        let other = SAMPLE.replace(ID, "00000000-0000-4000-8000-000000000002");
        std::fs::write(manifest.path(), other).unwrap();

        let found = choice(None, None).or_that_of(dir.path()).ok().unwrap();
        assert_eq!(found.id_or_file.as_deref(), Some(ID));
    }

    #[test]
    fn a_damaged_record_is_bad_input() {
        let dir = checkout(None);
        std::fs::write(dir.path().join(FILE), "{").unwrap();
        let outcome = choice(None, None).or_that_of(dir.path());
        assert!(matches!(outcome, Err(CommandError::BadInput(_))));
    }
}

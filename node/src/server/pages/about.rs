//! Whose pages these are, how to check them, and how to start mining.

use maud::{Markup, html};
use scrutineer_config::Hotkey;
use scrutineer_protocol::pay::mechanisms;

use crate::server::error::Result;
use crate::server::site::Site;

impl Site {
    /// The server has no wallet, so this is `None` until the node has run.
    pub(super) fn validator(&self) -> Result<Option<Hotkey>> {
        for mechanism in mechanisms(&self.in_force()?) {
            if let Some(last_sent) = self.ledger.last_sent(mechanism)? {
                return Ok(Some(last_sent.hotkey));
            }
        }
        Ok(self.ledger.evidence_signer()?)
    }
}

pub(super) fn validator(site: &Site) -> Result<Markup> {
    let hotkey = site.validator()?;
    let signer = site.ledger.evidence_signer()?;
    Ok(html! {
        section.card #validator {
            h2 { "This validator" }
            @if let Some(hotkey) = hotkey {
                p { "These are the records of " code { (hotkey.to_string()) } ", on subnet " (site.netuid) "." }
            }
            p {
                "See " a href="/weights" { "whom it pays and why" } ", and "
                a href="/weights#consensus" { "whether the other validators agree" } "."
            }
            @if let Some(signer) = signer {
                p {
                    "It signs " a href="/v1/evidence/head.json" { "its evidence" } ". To check that, run "
                    code { "scrutineer evidence verify SITE/v1/evidence --signer " (signer.to_string()) }
                    ", with this site's address for SITE."
                }
            }
            p {
                "To work out the weights from the chain, run "
                code { "scrutineer weights explain --network NETWORK --netuid " (site.netuid) } "."
            }
        }
    })
}

pub(super) fn mining(site: &Site) -> Markup {
    html! {
        section.card #mining {
            h2 { "Start mining" }
            p {
                "You need the " code { "scrutineer" } " program, git, and a wallet with a hotkey that is registered on subnet " (site.netuid) ". "
                "Set " code { "SCRUTINEER_NETUID=" (site.netuid) } ", " code { "BT_NETWORK" } " and " code { "BT_WALLET" } ". Then:"
            }
            ol {
                li { code { "scrutineer checkout engine" } " gets the engine's source, and shows the campaign's terms." }
                li { "Make it faster. " code { "scrutineer check engine" } " tries your change as a validator would, and needs Docker." }
                li { code { "scrutineer submit engine" } " pays the fee and commits the patch." }
                li { code { "scrutineer watch" } " follows it to its verdict." }
            }
            p.muted { "The miner's guide, " code { "docs/miner.md" } " in Scrutineer's source, has the rest." }
        }
    }
}

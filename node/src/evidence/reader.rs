//! Reads a source into a log: signatures, links, entries and, where there is one, the chain.

use scrutineer_config::{Digest, Hotkey, printable};

use super::fault::{Fault, require};
use super::files::{Signed, open};
use super::{Bundle, Entry, FileName, Head, Log, Source, on_chain};
use crate::daemon::ports::Blocks;
use crate::ledger::Home;

const FIRST_FORMAT_WITH_SWAPS: u32 = 2;

pub(crate) struct Read {
    pub bundle: Bundle,
    pub digest: Digest,
    pub file: Vec<u8>,
}

async fn fetch(source: &dyn Source, name: FileName) -> Result<Vec<u8>, Fault> {
    let unavailable =
        |error| Fault::Unavailable(printable(&format!("cannot read {name}: {error:#}"), 300));
    let found = source
        .read(&name.to_string(), name.size_limit())
        .await
        .map_err(unavailable)?;
    found.ok_or_else(|| Fault::Incomplete(name.to_string()))
}

/// With no `signer`, anyone's will do.
pub(crate) async fn read_head(
    source: &dyn Source,
    signer: Option<Hotkey>,
) -> Result<(Hotkey, Head), Fault> {
    let opened = open(&fetch(source, FileName::Head).await?, signer)
        .map_err(|fault| fault.within(FileName::Head))?;
    Ok((opened.signer, opened.body))
}

impl Log {
    /// A hotkey may sign for several chains and subnets, so a stray file is no proof of a fork.
    fn check_chain(&self, chain: &Home, name: FileName) -> Result<(), Fault> {
        let is_ours = *chain == self.summary.chain;
        if is_ours {
            Ok(())
        } else {
            Err(Fault::Forged(format!(
                "{name} is of another chain or subnet"
            )))
        }
    }

    /// Whether the log holds all that the head names. It keeps the head, if that is its freshest.
    pub fn has_reached(&mut self, head: &Head) -> Result<bool, Fault> {
        self.check_chain(&head.chain, FileName::Head)?;
        if head.bundles > self.summary.bundles {
            return Ok(false);
        }
        match self.digest(head.bundles)? {
            // It is too old to be checked, or to count.
            None if head.bundles > 0 => return Ok(true),
            digest if digest != head.newest => return Err(Fault::Forked(head.bundles)),
            _ => {}
        }
        let age = |head: &Head| (head.bundles, head.unix_ms);
        if self
            .summary
            .head
            .as_ref()
            .is_none_or(|known| age(known) <= age(head))
        {
            self.summary.head = Some(head.clone());
        }
        Ok(true)
    }

    /// After an error, part of the bundle may have been applied.
    pub async fn read_next(
        &mut self,
        source: &dyn Source,
        chain: Option<&dyn Blocks>,
    ) -> Result<Read, Fault> {
        let number = self.summary.bundles + 1;
        let name = FileName::Bundle(number);
        let file = fetch(source, name).await?;
        let Signed::<Bundle> {
            body: bundle,
            digest,
            format,
            ..
        } = open(&file, Some(self.summary.signer)).map_err(|fault| fault.within(name))?;
        self.check_chain(&bundle.chain, name)?;
        if bundle.number != number {
            return Err(Fault::Forged(format!(
                "{name} holds bundle {}",
                bundle.number
            )));
        } else if bundle.previous != self.summary.newest {
            return Err(Fault::Forked(number - 1));
        }
        self.apply_all(&bundle, chain)
            .await
            .map_err(|fault| fault.within(name))?;
        if format >= FIRST_FORMAT_WITH_SWAPS {
            self.has_every_swap_from = self.has_every_swap_from.or(Some(bundle.next_block));
        }
        self.close_bundle(digest);
        Ok(Read {
            bundle,
            digest,
            file,
        })
    }

    async fn apply_all(
        &mut self,
        bundle: &Bundle,
        chain: Option<&dyn Blocks>,
    ) -> Result<(), Fault> {
        let has_a_round = bundle
            .entries
            .iter()
            .any(|entry| matches!(entry, Entry::Round(_)));
        require(
            !has_a_round || bundle.entries.len() == 1,
            "a round shares its bundle",
        )?;
        for entry in &bundle.entries {
            let found = match chain {
                Some(chain) => on_chain::check(chain, self, entry)
                    .await
                    .map_err(|fault| fault.within(entry))?,
                None => None,
            };
            self.apply(entry, bundle.next_block, bundle.unix_ms)?;
            if let (Entry::Intake(intake), Some(_)) = (entry, &found) {
                let mut submission = self.known_submission(intake.identity.submission)?;
                submission.commitment = found;
                self.keep(submission);
            }
        }
        Ok(())
    }
}

//! A patch sealed with age. Inside, it names its campaign and hotkey, so that nobody else can
//! commit to it.

#![expect(
    deprecated,
    reason = "age now prefers post-quantum keys, which are 2,000 characters long in a manifest"
)]

use std::io::{Read, Write};

use age::secrecy::ExposeSecret;
use age::x25519::{Identity, Recipient};
use age::{Decryptor, Encryptor};
use scrutineer_config::{Campaign, CampaignId, Hotkey};
use scrutineer_report::{Failure, Reason};

use crate::OrHostFault;

const AGE_MARK: &[u8] = b"age-encryption.org/v1\n";
/// Room for 128 validators. The library reads a header in more than linear time.
const HEADER_LIMIT: usize = 16 << 10;
const HEADER_LINES: usize = 300;
/// The most by which an envelope is longer than its patch.
pub(crate) const OVERHEAD: usize = 2 * HEADER_LIMIT;

/// A validator's secret, which opens envelopes.
#[derive(Clone)]
pub struct SealingKey(Identity);

impl SealingKey {
    pub fn generate() -> Self {
        Self(Identity::generate())
    }

    /// Reads a file as `age-keygen` writes it.
    pub fn parse(text: &str) -> Option<Self> {
        text.lines()
            .find_map(|line| line.trim().parse().ok())
            .map(Self)
    }

    pub fn to_key_file(&self) -> String {
        format!(
            "# public key: {}\n{}\n",
            self.public(),
            self.0.to_string().expose_secret()
        )
    }

    /// As a manifest lists it.
    pub fn public(&self) -> String {
        self.0.to_public().to_string()
    }

    pub(crate) fn open(
        &self,
        envelope: &[u8],
        campaign: CampaignId,
        hotkey: Hotkey,
    ) -> Result<Vec<u8>, Failure> {
        if !has_short_header(envelope) {
            return Err(unreadable(
                "its header is cut short, or longer than 16 KiB or 300 lines",
            ));
        }

        let decryptor = Decryptor::new_buffered(envelope).map_err(unreadable)?;
        let mut opened = decryptor
            .decrypt([&self.0 as _].into_iter())
            .map_err(unreadable)?;
        let mut content = Vec::new();
        opened.read_to_end(&mut content).map_err(unreadable)?;

        let patch = content.strip_prefix(label(campaign, hotkey).as_bytes());
        patch
            .map(Vec::from)
            .ok_or_else(|| unreadable("it does not name this campaign and this hotkey"))
    }
}

/// Whether the header's last line, which begins with `--- `, comes within the limits.
fn has_short_header(envelope: &[u8]) -> bool {
    let beginning = &envelope[..envelope.len().min(HEADER_LIMIT)];
    beginning
        .split(|byte| *byte == b'\n')
        .take(HEADER_LINES)
        .any(|line| line.starts_with(b"--- "))
}

fn unreadable(why: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::EnvelopeUnreadable, why)
}

/// The line that comes before the patch, inside the envelope.
fn label(campaign: CampaignId, hotkey: Hotkey) -> String {
    format!("scrutineer-patch-1 {campaign} {hotkey}\n")
}

pub fn is_sealed(bytes: &[u8]) -> bool {
    bytes.starts_with(AGE_MARK)
}

/// Seals a patch to all of the campaign's validators.
pub fn seal_patch(campaign: &Campaign, hotkey: Hotkey, patch: &[u8]) -> Result<Vec<u8>, Failure> {
    let doing = "seal the patch";
    let keys = sealing_keys(campaign)?;
    let encryptor =
        Encryptor::with_recipients(keys.iter().map(|key| key as _)).or_host_fault(doing)?;

    let mut envelope = encryptor.wrap_output(Vec::new()).or_host_fault(doing)?;
    envelope
        .write_all(&[label(campaign.id, hotkey).as_bytes(), patch].concat())
        .or_host_fault(doing)?;
    envelope.finish().or_host_fault(doing)
}

fn sealing_keys(campaign: &Campaign) -> Result<Vec<Recipient>, Failure> {
    let mut keys = Vec::new();
    for validator in &campaign.validators {
        let Ok(key) = validator.sealing_key.parse::<Recipient>() else {
            let hotkey = &validator.hotkey;
            return Err(Failure::host(format!(
                "the sealing key of validator {hotkey} is mistyped"
            )));
        };
        keys.push(key);
    }
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Account;
    use serde_json::json;

    use super::*;
    use crate::gates::SIZE_LIMIT;

    const MINER: Hotkey = Hotkey(Account([1; 32]));

    fn sealed_to(keys: &[SealingKey], patch: &[u8]) -> (CampaignId, Vec<u8>) {
        let mut campaign = Campaign::parse(
            include_str!("../../config/tests/format-2.toml"),
            "sample".as_ref(),
        )
        .unwrap();
        let listed = keys
            .iter()
            .map(|key| json!({"hotkey": MINER, "sealing_key": key.public()}));
        campaign.validators = serde_json::from_value(listed.collect()).unwrap();
        (campaign.id, seal_patch(&campaign, MINER, patch).unwrap())
    }

    #[test]
    fn the_largest_envelope_fits_its_limit_and_opens_for_the_first_and_the_last_validator() {
        let keys = Vec::from_iter((0..128).map(|_| SealingKey::generate()));
        let patch = vec![b'+'; SIZE_LIMIT];
        let (campaign, envelope) = sealed_to(&keys, &patch);
        assert!(is_sealed(&envelope) && envelope.len() <= SIZE_LIMIT + OVERHEAD);
        for key in [
            &keys[0],
            &SealingKey::parse(&keys[127].to_key_file().replace('\n', " \r\n")).unwrap(),
        ] {
            assert!(key.open(&envelope, campaign, MINER).unwrap() == patch);
        }
    }

    #[test]
    fn an_envelope_is_useless_to_another_key_hotkey_or_campaign_and_when_it_is_damaged() {
        let key = SealingKey::generate();
        let (campaign, envelope) = sealed_to(std::slice::from_ref(&key), b"a secret");
        let thief = Hotkey(Account([2; 32]));
        let elsewhere = "00000000-0000-4000-8000-000000000000".parse().unwrap();
        let endless_header = [AGE_MARK, &b"-> x\n\n".repeat(SIZE_LIMIT / 6)].concat();
        for outcome in [
            SealingKey::generate().open(&envelope, campaign, MINER),
            key.open(&envelope, campaign, thief),
            key.open(&envelope, elsewhere, MINER),
            key.open(&envelope[..envelope.len() - 1], campaign, MINER),
            key.open(&endless_header, campaign, MINER),
        ] {
            assert_eq!(outcome.unwrap_err().reason, Reason::EnvelopeUnreadable);
        }
    }
}

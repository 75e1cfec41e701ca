//! Keys from btcli's wallet files. No error or debug output here shows a secret.

use std::io::Read;
use std::path::{Path, PathBuf};

use crypto_secretbox::aead::Aead;
use crypto_secretbox::{KeyInit, XSalsa20Poly1305};
use scrutineer_config::{Account, Hotkey, decode_text};
use serde::Deserialize;
use sp_core::{Pair, ed25519, sr25519};
use subxt::SubstrateConfig;
use subxt::utils::{AccountId32, MultiSignature};
use zeroize::Zeroizing;

const SIZE_LIMIT: u64 = 64 << 10;
const ED25519: u64 = 0;
const SR25519: u64 = 1;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WalletError {
    #[error("cannot read the key file {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, std::io::Error),
    #[error("the key file is encrypted, and no password was given")]
    PasswordNeeded,
    #[error("the password does not open the key file")]
    WrongPassword,
    #[error("the key file has a retired kind of encryption; regenerate it with btcli")]
    OldEncryption,
    #[error("the key file is not btcli's JSON")]
    Malformed,
    #[error("the key is of type {0}; only sr25519 and ed25519 are supported")]
    KeyType(u64),
    #[error("the key file holds no usable secret; is it a public key file?")]
    NoSecret,
    #[error("the key file's secret does not belong to its address")]
    AddressMismatch,
}

#[derive(Clone)]
pub struct Keypair(Scheme);

#[derive(Clone)]
enum Scheme {
    Sr25519(Box<sr25519::Pair>),
    Ed25519(Box<ed25519::Pair>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct KeyFile {
    ss58_address: Option<String>,
    crypto_type: Option<u64>,
    secret_phrase: Option<String>,
    secret_seed: Option<String>,
    private_key: Option<String>,
}

impl KeyFile {
    fn pair<P: Pair>(&self) -> Option<Box<P>> {
        let from_hex = |text: &String| {
            let bytes = Zeroizing::new(hex::decode(text.trim().trim_start_matches("0x")).ok()?);
            // A 64-byte ed25519 key is its seed followed by its public half.
            P::from_seed_slice(&bytes)
                .ok()
                .or_else(|| P::from_seed_slice(bytes.get(..32)?).ok())
        };
        let from_phrase = self
            .secret_phrase
            .as_ref()
            .and_then(|phrase| P::from_phrase(phrase, None).ok());
        let pair = from_phrase.map(|(pair, _)| pair);
        pair.or_else(|| {
            self.secret_seed
                .iter()
                .chain(&self.private_key)
                .find_map(from_hex)
        })
        .map(Box::new)
    }
}

impl Keypair {
    /// An sr25519 key from a secret URI such as `//Alice`.
    pub fn from_uri(uri: &str) -> Result<Self, WalletError> {
        let pair = sr25519::Pair::from_string(uri, None).map_err(|_| WalletError::NoSecret)?;
        Ok(Self(Scheme::Sr25519(pair.into())))
    }

    pub fn load(path: &Path, password: Option<&str>) -> Result<Self, WalletError> {
        Self::decode(&read(path)?, password)
    }

    /// The address in a `pub.txt` file, or in a key file that is not encrypted.
    pub fn load_address(path: &Path) -> Result<Account, WalletError> {
        let text = Zeroizing::new(decode_text(&read(path)?).ok_or(WalletError::Malformed)?);
        let file: KeyFile = serde_json::from_str(&text).map_err(|_| WalletError::Malformed)?;
        file.ss58_address
            .and_then(|address| address.parse().ok())
            .ok_or(WalletError::Malformed)
    }

    /// As btcli's wallets sign a message.
    pub fn sign_message(&self, message: &[u8]) -> [u8; 64] {
        match &self.0 {
            Scheme::Sr25519(pair) => pair.sign(message).0,
            Scheme::Ed25519(pair) => pair.sign(message).0,
        }
    }

    /// An address does not tell its scheme, so both are tried.
    pub fn verify(signer: Account, message: &[u8], signature: [u8; 64]) -> bool {
        sr25519::Pair::verify(&signature.into(), message, &signer.0.into())
            || ed25519::Pair::verify(&signature.into(), message, &signer.0.into())
    }

    fn decode(bytes: &[u8], password: Option<&str>) -> Result<Self, WalletError> {
        if let Some(sealed) = bytes.strip_prefix(b"$NACL") {
            return Self::decode(
                &unseal(sealed, password.ok_or(WalletError::PasswordNeeded)?)?,
                None,
            );
        } else if bytes.starts_with(b"$ANSIBLE_VAULT") || bytes.starts_with(b"gAAAAA") {
            return Err(WalletError::OldEncryption);
        }
        let text = Zeroizing::new(decode_text(bytes).ok_or(WalletError::Malformed)?);
        let file: KeyFile = serde_json::from_str(&text).map_err(|_| WalletError::Malformed)?;
        let scheme = match file.crypto_type.unwrap_or(SR25519) {
            SR25519 => file.pair().map(Scheme::Sr25519),
            ED25519 => file.pair().map(Scheme::Ed25519),
            other => return Err(WalletError::KeyType(other)),
        };
        let keypair = Self(scheme.ok_or(WalletError::NoSecret)?);
        match file.ss58_address {
            Some(address) if address != keypair.account().to_string() => {
                Err(WalletError::AddressMismatch)
            }
            _ => Ok(keypair),
        }
    }

    /// The key, secret included, as an unencrypted btcli file.
    pub fn to_key_file(&self) -> String {
        let (crypto_type, secret) = match &self.0 {
            Scheme::Sr25519(pair) => (SR25519, pair.to_raw_vec()),
            Scheme::Ed25519(pair) => (ED25519, pair.to_raw_vec()),
        };
        let mut file = self.public_fields();
        (file["cryptoType"], file["privateKey"]) = (
            crypto_type.into(),
            format!("0x{}", hex::encode(secret)).into(),
        );
        file.to_string()
    }

    /// The key's `pub.txt` file.
    pub fn to_public_file(&self) -> String {
        self.public_fields().to_string()
    }

    fn public_fields(&self) -> serde_json::Value {
        let public = format!("0x{}", hex::encode(self.account().0));
        serde_json::json!({"accountId": public, "publicKey": public, "ss58Address": self.account()})
    }

    pub fn account(&self) -> Account {
        Account(match &self.0 {
            Scheme::Sr25519(pair) => pair.public().0,
            Scheme::Ed25519(pair) => pair.public().0,
        })
    }

    pub fn hotkey(&self) -> Hotkey {
        Hotkey(self.account())
    }
}

impl std::fmt::Debug for Keypair {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Keypair({})", self.account())
    }
}

impl subxt::tx::Signer<SubstrateConfig> for Keypair {
    fn account_id(&self) -> AccountId32 {
        AccountId32(self.account().0)
    }

    fn sign(&self, payload: &[u8]) -> MultiSignature {
        match &self.0 {
            Scheme::Sr25519(pair) => MultiSignature::Sr25519(pair.sign(payload).0),
            Scheme::Ed25519(pair) => MultiSignature::Ed25519(pair.sign(payload).0),
        }
    }
}

fn read(path: &Path) -> Result<Zeroizing<Vec<u8>>, WalletError> {
    let mut bytes = Zeroizing::new(Vec::new());
    let read =
        std::fs::File::open(path).and_then(|file| file.take(SIZE_LIMIT).read_to_end(&mut bytes));
    read.map(|_| bytes)
        .map_err(|error| WalletError::Unreadable(path.to_owned(), error))
}

/// btcli's `$NACL` form: a nonce and a secretbox, keyed by Argon2i with these fixed parameters.
fn unseal(sealed: &[u8], password: &str) -> Result<Zeroizing<Vec<u8>>, WalletError> {
    const SALT: &[u8] = b"\x13\x71\x83\xdf\xf1\x5a\x09\xbc\x9c\x90\xb5\x51\x87\x39\xe9\xb1";
    let (nonce, body) = sealed
        .split_first_chunk::<24>()
        .ok_or(WalletError::Malformed)?;
    let mut key = Zeroizing::new([0; 32]);
    argon2::Params::new(512 << 10, 8, 1, Some(key.len()))
        .map(|params| {
            argon2::Argon2::new(argon2::Algorithm::Argon2i, argon2::Version::V0x13, params)
        })
        .and_then(|argon| argon.hash_password_into(password.as_bytes(), SALT, &mut *key))
        .map_err(|_| WalletError::WrongPassword)?;
    let opened = XSalsa20Poly1305::new((&*key).into()).decrypt(nonce.into(), body);
    opened
        .map(Zeroizing::new)
        .map_err(|_| WalletError::WrongPassword)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn vector(key: &str) -> String {
        let vector: Value =
            serde_json::from_str(include_str!("../fixtures/keyfile-vector.json")).unwrap();
        vector[key].as_str().unwrap().into()
    }

    fn address(file: &Value) -> Result<String, WalletError> {
        Keypair::decode(file.to_string().as_bytes(), None).map(|key| key.account().to_string())
    }

    #[test]
    fn each_of_a_files_three_secrets_gives_its_address() {
        let file: Value = serde_json::from_str(&vector("plain_keyfile")).unwrap();
        for secret in ["secretPhrase", "secretSeed", "privateKey"] {
            assert_eq!(
                address(&json!({secret: file[secret]})).unwrap(),
                vector("ss58"),
                "{secret}"
            );
        }
    }

    #[test]
    fn an_encrypted_file_opens_with_its_password() {
        let sealed = hex::decode(vector("nacl_keyfile_hex")).unwrap();
        assert!(matches!(
            Keypair::decode(&sealed, None),
            Err(WalletError::PasswordNeeded)
        ));
        assert_eq!(
            Keypair::decode(&sealed, Some(&vector("password")))
                .unwrap()
                .account()
                .to_string(),
            vector("ss58")
        );
    }

    #[test]
    fn an_ed25519_seed_gives_the_public_key_of_rfc_8032() {
        let seed = "0x9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60";
        let key = Keypair::decode(
            json!({"cryptoType": 0, "secretSeed": seed})
                .to_string()
                .as_bytes(),
            None,
        )
        .unwrap();
        assert_eq!(
            hex::encode(key.account().0),
            "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a"
        );
        assert_eq!(
            Keypair::decode(key.to_key_file().as_bytes(), None)
                .unwrap()
                .account(),
            key.account()
        );
    }

    #[test]
    fn unusable_files_are_refused_for_their_cause() {
        let mut file: Value =
            serde_json::from_str(&Keypair::from_uri("//Bob").unwrap().to_key_file()).unwrap();
        file["ss58Address"] = vector("ss58").into();
        assert!(matches!(address(&file), Err(WalletError::AddressMismatch)));
        assert!(matches!(
            address(&json!({"ss58Address": vector("ss58")})),
            Err(WalletError::NoSecret)
        ));
        assert!(matches!(
            address(&json!({"cryptoType": 4})),
            Err(WalletError::KeyType(4))
        ));
        assert!(matches!(
            Keypair::decode(b"$ANSIBLE_VAULT;1.1", None),
            Err(WalletError::OldEncryption)
        ));
    }
}

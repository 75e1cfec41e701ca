//! Keys from btcli's wallet files. No error or debug output here shows a secret.

use std::io::Read;
use std::path::{Path, PathBuf};

use crypto_secretbox::aead::Aead;
use crypto_secretbox::{KeyInit, XSalsa20Poly1305};
use scrutineer_chain_types::SignsMessages;
use scrutineer_config::{Account, Hotkey, decode_text};
use serde::{Deserialize, Serialize};
use sp_core::{Pair, ed25519, sr25519};
use subxt::SubstrateConfig;
use subxt::utils::{AccountId32, MultiSignature};
use zeroize::Zeroizing;

const SIZE_LIMIT: u64 = 64 << 10;
// The values of a key file's `cryptoType`.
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

/// What we read of a key file.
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
    fn parse(bytes: &[u8]) -> Result<Self, WalletError> {
        let text = Zeroizing::new(decode_text(bytes).ok_or(WalletError::Malformed)?);
        // The parser's own message is dropped, since it may quote the file.
        serde_json::from_str(&text).map_err(|_| WalletError::Malformed)
    }

    /// The key from the first secret that gives one: the phrase, the seed or the private key.
    fn pair<P: Pair>(&self) -> Option<Box<P>> {
        if let Some(phrase) = &self.secret_phrase
            && let Ok((pair, _seed)) = P::from_phrase(phrase, None)
        {
            return Some(Box::new(pair));
        }
        let mut secrets = self.secret_seed.iter().chain(&self.private_key);
        secrets
            .find_map(|secret| pair_from_hex::<P>(secret))
            .map(Box::new)
    }
}

fn pair_from_hex<P: Pair>(secret: &str) -> Option<P> {
    let digits = secret.trim().trim_start_matches("0x");
    let bytes = Zeroizing::new(hex::decode(digits).ok()?);
    if let Ok(pair) = P::from_seed_slice(&bytes) {
        return Some(pair);
    }
    // A 64-byte ed25519 key is its seed followed by its public half.
    P::from_seed_slice(bytes.get(..32)?).ok()
}

/// What we write as a key file. A `pub.txt` file has neither of the optional fields.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WrittenKeyFile {
    account_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    crypto_type: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    private_key: Option<String>,
    public_key: String,
    ss58_address: Account,
}

impl WrittenKeyFile {
    fn public(account: Account) -> Self {
        let public_key = const_hex::encode_prefixed(account.0);
        Self {
            account_id: public_key.clone(),
            crypto_type: None,
            private_key: None,
            public_key,
            ss58_address: account,
        }
    }

    fn to_json(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers always serialize")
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
        let file = KeyFile::parse(&read(path)?)?;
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

    fn decode(bytes: &[u8], password: Option<&str>) -> Result<Self, WalletError> {
        if let Some(sealed) = bytes.strip_prefix(b"$NACL") {
            let password = password.ok_or(WalletError::PasswordNeeded)?;
            let opened = unseal(sealed, password)?;
            return Self::decode(&opened, None);
        }
        // Older versions of btcli encrypted with Ansible Vault, or with Fernet.
        if bytes.starts_with(b"$ANSIBLE_VAULT") || bytes.starts_with(b"gAAAAA") {
            return Err(WalletError::OldEncryption);
        }

        let file = KeyFile::parse(bytes)?;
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
        let file = WrittenKeyFile {
            crypto_type: Some(crypto_type),
            private_key: Some(const_hex::encode_prefixed(secret)),
            ..WrittenKeyFile::public(self.account())
        };
        file.to_json()
    }

    /// The key's `pub.txt` file.
    pub fn to_public_file(&self) -> String {
        WrittenKeyFile::public(self.account()).to_json()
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

impl SignsMessages for Keypair {
    fn hotkey(&self) -> Hotkey {
        Keypair::hotkey(self)
    }

    fn sign_message(&self, message: &[u8]) -> [u8; 64] {
        Keypair::sign_message(self, message)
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
    std::fs::File::open(path)
        .and_then(|file| file.take(SIZE_LIMIT).read_to_end(&mut bytes))
        .map_err(|error| WalletError::Unreadable(path.to_owned(), error))?;
    Ok(bytes)
}

/// Opens btcli's `$NACL` form, which is a nonce and a secretbox.
fn unseal(sealed: &[u8], password: &str) -> Result<Zeroizing<Vec<u8>>, WalletError> {
    let (nonce, body) = sealed
        .split_first_chunk::<24>()
        .ok_or(WalletError::Malformed)?;
    let mut key = Zeroizing::new([0_u8; 32]);
    derive_key(password, &mut key).map_err(|_| WalletError::WrongPassword)?;

    let opened = XSalsa20Poly1305::new((&*key).into()).decrypt(nonce.into(), body);
    opened
        .map(Zeroizing::new)
        .map_err(|_| WalletError::WrongPassword)
}

/// Argon2i, with the salt and the costs that btcli fixes.
fn derive_key(password: &str, key: &mut [u8; 32]) -> Result<(), argon2::Error> {
    const SALT: &[u8] = b"\x13\x71\x83\xdf\xf1\x5a\x09\xbc\x9c\x90\xb5\x51\x87\x39\xe9\xb1";
    const MEMORY_KIB: u32 = 512 << 10;
    const PASSES: u32 = 8;
    const LANES: u32 = 1;

    let params = argon2::Params::new(MEMORY_KIB, PASSES, LANES, Some(key.len()))?;
    let argon = argon2::Argon2::new(argon2::Algorithm::Argon2i, argon2::Version::V0x13, params);
    argon.hash_password_into(password.as_bytes(), SALT, key)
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

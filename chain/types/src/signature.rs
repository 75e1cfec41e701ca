//! Signatures on messages, as btcli's wallets make them.

use scrutineer_config::{Account, Hotkey};
use sp_core::{Pair, ed25519, sr25519};

/// A hotkey with its secret, for code that must sign but reads no key files.
pub trait SignsMessages {
    fn hotkey(&self) -> Hotkey;

    fn sign_message(&self, message: &[u8]) -> [u8; 64];
}

/// An address does not tell its scheme, so both are tried.
pub fn is_signed_by(signer: Account, message: &[u8], signature: [u8; 64]) -> bool {
    sr25519::Pair::verify(&signature.into(), message, &signer.0.into())
        || ed25519::Pair::verify(&signature.into(), message, &signer.0.into())
}

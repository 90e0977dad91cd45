//! Checkpoints and keys in C2SP's `tlog-checkpoint` and `signed-note` formats.

use std::fmt;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use sha2::{Digest, Sha256};

use super::tree::Hash;

const ED25519: u8 = 1;
const PRIVATE_PREFIX: &str = "PRIVATE+KEY+";

#[derive(Debug, Clone, PartialEq)]
pub struct Checkpoint<'a> {
    pub origin: &'a str,
    pub size: u64,
    pub root: Hash,
    /// What is signed.
    text: &'a str,
    signatures: &'a str,
}

impl<'a> Checkpoint<'a> {
    pub fn parse(note: &'a str) -> Result<Checkpoint<'a>> {
        let read = || {
            let note = note.trim_start();
            let (text, signatures) = note.split_at(note.find("\n\n")? + 1);
            let mut lines = text.lines();
            let origin = lines.next()?;
            let size = lines.next()?.parse().ok()?;
            let root = BASE64.decode(lines.next()?).ok()?.try_into().ok()?;
            Some(Checkpoint { origin, size, root, text, signatures })
        };
        read().context("not a checkpoint: expected an origin, a size, a root hash, a blank line and signatures")
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        let is_valid = |line: &str| {
            let (name, encoded) = line.trim().strip_prefix("— ")?.split_once(' ')?;
            if name != key.name {
                return None;
            }
            let bytes = BASE64.decode(encoded).ok()?;
            let signature = Signature::from_slice(bytes.strip_prefix(&key.id())?).ok()?;
            key.key.verify_strict(self.text.as_bytes(), &signature).ok()
        };
        self.signatures.lines().any(|line| is_valid(line).is_some())
    }
}

pub fn sign(origin: &str, size: u64, root: &Hash, keys: &[&PrivateKey]) -> String {
    let text = format!("{origin}\n{size}\n{}\n", BASE64.encode(root));
    let line = |key: &&PrivateKey| {
        let signature = [&key.public.id()[..], &key.key.sign(text.as_bytes()).to_bytes()].concat();
        format!("— {} {}\n", key.public.name, BASE64.encode(signature))
    };
    format!("{text}\n{}", keys.iter().map(line).collect::<String>())
}

/// `NAME+ID+BASE64`, with the algorithm's byte before the key.
fn split_key(text: &str) -> Option<(&str, &str, [u8; 32])> {
    let (name, rest) = text.trim().split_once('+')?;
    let (id, encoded) = rest.split_once('+')?;
    Some((name, id, BASE64.decode(encoded).ok()?.strip_prefix(&[ED25519])?.try_into().ok()?))
}

#[derive(Debug, Clone, PartialEq)]
pub struct PublicKey {
    pub name: String,
    key: VerifyingKey,
}

impl PublicKey {
    pub fn parse(text: &str) -> Result<PublicKey> {
        let (name, id, bytes) = split_key(text).context("not a verifier key, as `sentinel audit key` prints it")?;
        let key = PublicKey { name: name.into(), key: VerifyingKey::from_bytes(&bytes)? };
        ensure!(hex::encode(key.id()).eq_ignore_ascii_case(id), "the key's id does not match the key");
        Ok(key)
    }

    fn id(&self) -> [u8; 4] {
        let hash =
            Sha256::new().chain_update(&self.name).chain_update([b'\n', ED25519]).chain_update(self.key).finalize();
        [hash[0], hash[1], hash[2], hash[3]]
    }

    fn encode(&self, bytes: &[u8; 32]) -> String {
        format!("{}+{}+{}", self.name, hex::encode(self.id()), BASE64.encode([&[ED25519], &bytes[..]].concat()))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.encode(self.key.as_bytes()))
    }
}

pub struct PrivateKey {
    pub public: PublicKey,
    key: SigningKey,
}

impl PrivateKey {
    fn from_seed(name: &str, seed: &[u8; 32]) -> PrivateKey {
        let key = SigningKey::from_bytes(seed);
        PrivateKey { public: PublicKey { name: name.into(), key: key.verifying_key() }, key }
    }

    pub fn generate(name: &str) -> Result<PrivateKey> {
        let mut seed = [0; 32];
        hex::decode_to_slice(crate::store::files::random_hex(32)?, &mut seed)?;
        Ok(PrivateKey::from_seed(name, &seed))
    }

    pub fn parse(text: &str) -> Result<PrivateKey> {
        let (name, _, seed) = text.strip_prefix(PRIVATE_PREFIX).and_then(split_key).context("not a signing key")?;
        Ok(PrivateKey::from_seed(name, &seed))
    }

    pub fn to_text(&self) -> String {
        format!("{PRIVATE_PREFIX}{}\n", self.public.encode(self.key.as_bytes()))
    }
}

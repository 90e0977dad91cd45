//! Short texts in which nothing was found. Telemetry repeats the same few names and values, and looking one up costs
//! far less than searching it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64_with_seed;

const SLOTS: usize = 2048;
/// Longer texts seldom come twice, and would push out those that do.
const MAX_BYTES: usize = 48;

/// Each slot has the hash of the latest text that fell into it.
pub struct Cleared {
    /// It comes from the redaction key, so nobody can make a secret whose hash is that of a harmless text.
    seed: u64,
    hashes: Box<[AtomicU64; SLOTS]>,
}

impl Cleared {
    pub fn new(seed: u64) -> Cleared {
        Cleared { seed, hashes: Box::new([const { AtomicU64::new(0) }; SLOTS]) }
    }

    /// Whether `is_clear` holds for the text. It is not asked again about one for which it lately did.
    #[inline(always)]
    pub fn check(&self, text: &str, is_clear: impl FnOnce() -> bool) -> bool {
        if text.len() > MAX_BYTES {
            return is_clear();
        }
        let hash = xxh3_64_with_seed(text.as_bytes(), self.seed);
        let slot = &self.hashes[hash as usize % SLOTS];
        if slot.load(Relaxed) == hash {
            return true;
        }
        let is_clear = is_clear();
        if is_clear {
            slot.store(hash, Relaxed);
        }
        is_clear
    }
}

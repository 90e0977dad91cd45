//! The Merkle tree of RFC 6962.

use anyhow::{Context, Result};
use rusqlite::{Connection, params};
use sha2::{Digest, Sha256};

pub type Hash = [u8; 32];

pub fn leaf_hash(body: &[u8]) -> Hash {
    Sha256::new().chain_update([0]).chain_update(body).finalize().into()
}

pub fn node_hash(left: &Hash, right: &Hash) -> Hash {
    Sha256::new().chain_update([1]).chain_update(left).chain_update(right).finalize().into()
}

/// The roots of the complete subtrees, largest first: all that appending needs.
#[derive(Debug, Clone, Default)]
pub struct Frontier {
    pub size: u64,
    peaks: Vec<Hash>,
}

impl Frontier {
    /// The subtrees that cover `size` entries from `start`, which must be aligned to the largest.
    pub fn load(connection: &Connection, mut start: u64, size: u64) -> Result<Frontier> {
        let mut select = connection.prepare_cached("SELECT hash FROM audit_tree WHERE level = ? AND position = ?")?;
        let mut peaks = Vec::new();
        for level in (0..64_u32).rev().filter(|level| size >> level & 1 == 1) {
            let peak = select.query_row(params![level, (start >> level) as i64], |row| row.get(0));
            peaks.push(peak.with_context(|| format!("the audit tree has no hash for the entries from {start}"))?);
            start += 1 << level;
        }
        Ok(Frontier { size, peaks })
    }

    /// Appends a leaf. `completed` gets each subtree that this completes: its level, position and hash.
    pub fn push(&mut self, leaf: Hash, mut completed: impl FnMut(u32, u64, Hash)) {
        let mut hash = leaf;
        let mut level = 0;
        completed(0, self.size, hash);
        while self.size >> level & 1 == 1
            && let Some(left) = self.peaks.pop()
        {
            hash = node_hash(&left, &hash);
            level += 1;
            completed(level, self.size >> level, hash);
        }
        self.peaks.push(hash);
        self.size += 1;
    }

    pub fn root(&self) -> Hash {
        let folded = self.peaks.iter().rev().copied().reduce(|right, left| node_hash(&left, &right));
        folded.unwrap_or_else(|| Sha256::digest([]).into())
    }
}

/// The hashes that lead from an entry to the root of the first `size` entries, lowest first.
pub fn inclusion_path(connection: &Connection, index: u64, size: u64) -> Result<Vec<Hash>> {
    let mut start = 0;
    let mut end = size;
    let mut path = Vec::new();
    while end - start > 1 {
        let split = start + (end - start).next_power_of_two() / 2;
        let (from, to) = if index < split {
            (split, std::mem::replace(&mut end, split))
        } else {
            (std::mem::replace(&mut start, split), split)
        };
        path.push(Frontier::load(connection, from, to - from)?.root());
    }
    path.reverse();
    Ok(path)
}

//! A partition's snapshot on disk: a head, and then its services in slices.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use crate::bus::Position;
use crate::detect::Memory;
use crate::respond::SharedDetector;
use crate::store::files;
use crate::system::Joiner;

#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot<M, J> {
    pub position: Position,
    pub memory: M,
    #[serde(default)]
    pub joiner: Option<J>,
}

pub fn load(path: &Path, tell_damage: impl FnOnce(&str)) -> Result<Snapshot<Memory, Joiner>> {
    let loaded = files::load_state_with(path, tell_damage, |mut file, format| {
        let mut snapshot: Snapshot<Memory, Joiner> = rmp_serde::from_read(&mut file)?;
        // In format 1, the services are within the memory.
        if format > 1 {
            snapshot.memory.read_slices(file, format > 2)?;
        }
        Ok(snapshot)
    });
    Ok(loaded?.unwrap_or_default())
}

/// The detector must have read exactly up to `position`. It may go on at once: it is locked only for a slice at a time,
/// and never while the disk is written.
pub async fn begin(
    path: PathBuf,
    detector: SharedDetector,
    position: Position,
    joiner: Option<&Joiner>,
) -> JoinHandle<Result<Position>> {
    let head = (detector.lock().await)
        .begin_snapshot(|memory| rmp_serde::to_vec_named(&Snapshot { position, memory, joiner }));
    tokio::task::spawn_blocking(move || {
        let saved = files::save_state_with(&path, |file| {
            file.write_all(&head?)?;
            loop {
                let slice = detector.blocking_lock().next_slice();
                let is_last = slice.is_last;
                slice.write(&mut *file)?;
                if is_last {
                    return Ok(());
                }
            }
        });
        detector.blocking_lock().abandon_snapshot();
        saved.map(|()| position)
    })
}

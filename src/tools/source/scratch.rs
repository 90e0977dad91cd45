//! A patched copy of the tree, for the user's check command to run in.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use anyhow::{Context, ensure};
use tempfile::TempDir;

use super::{MAX_WALKED_ENTRIES, PatchDraft, Source};

const MAX_COPY_BYTES: u64 = 256 << 20;

impl Source {
    /// Leaves out hidden and secret files, installed packages, build output, and links to any of them or to
    /// the outside. The copy is deleted when it is dropped.
    pub fn scratch_copy(&self, draft: &PatchDraft) -> anyhow::Result<TempDir> {
        let original = self.read(&draft.path).with_context(|| draft.path.clone())?;
        let patched =
            draft.apply(&original.bytes).with_context(|| format!("{} has changed since the draft", draft.path))?;
        let listing = self.walk();
        ensure!(listing.complete, "the source folder has over {MAX_WALKED_ENTRIES} entries, too many to copy");
        let scratch = private_folder().context("cannot make a scratch folder")?;
        let mut total: u64 = 0;
        for (path, kind) in &listing.entries {
            let (from, to) = (self.root.join(path), scratch.path().join(path));
            let failure = || format!("cannot copy {path}");
            if kind.is_dir() {
                fs::create_dir(&to).with_context(failure)?;
            } else if kind.is_file() {
                let metadata = from.symlink_metadata().with_context(failure)?;
                total = total.saturating_add(metadata.len());
                ensure!(total <= MAX_COPY_BYTES, "the source folder is over {} MiB", MAX_COPY_BYTES >> 20);
                if *path == original.path {
                    fs::write(&to, &patched).with_context(failure)?;
                    fs::set_permissions(&to, metadata.permissions()).with_context(failure)?;
                } else {
                    fs::copy(&from, &to).with_context(failure)?;
                }
            } else if kind.is_symlink()
                && let Ok(target) = self.confine(path)
            {
                // Made relative, so that nothing written through it reaches the original.
                let to_root = "../".repeat(path.matches('/').count());
                symlink(format!("./{to_root}{target}"), &to).with_context(failure)?;
            }
        }
        Ok(scratch)
    }
}

fn private_folder() -> std::io::Result<TempDir> {
    tempfile::Builder::new().prefix("sentinel-patch-").permissions(fs::Permissions::from_mode(0o700)).tempdir()
}

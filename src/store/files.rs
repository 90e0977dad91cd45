//! The small files of the data directory.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const ADMIN_TOKEN: &str = "admin.token";
/// Where the running daemon's admin API is, for the CLI.
pub const ADMIN_URL: &str = "admin.url";
pub const REDACTION_KEY: &str = "redact.key";
pub const PUBLISHED_CHECKPOINT: &str = "published.checkpoint";

const STATE_MAGIC: &[u8; 8] = b"SENTINEL";
const STATE_VERSION: u8 = 3;
const FIRST_COMPRESSED_VERSION: u8 = 3;
/// The fastest. Field names repeat so much that more effort gains little.
const ZSTD_LEVEL: i32 = 1;

pub fn create_data_dir(data_dir: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(data_dir);
    created.with_context(|| format!("cannot create the data directory {}", data_dir.display()))
}

/// Held until the file is dropped or the process ends.
pub fn lock(data_dir: &Path, name: &str) -> Result<File> {
    let path = data_dir.join(name);
    let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!("another Sentinel is using the data directory {}", data_dir.display()),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}

/// Replaces a file, readable by its owner alone, so that a crash leaves the old one or the new one.
fn replace_with(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let temporary = path.with_added_extension("tmp");
    let attempt = || {
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
        let mut writer = BufWriter::with_capacity(64 << 10, &file);
        write(&mut writer)?;
        writer.flush()?;
        file.sync_all()?;
        rename(&temporary, path)
    };
    // On a full disk, what was written of it would keep the disk full.
    let written = attempt().inspect_err(|_| drop(fs::remove_file(&temporary)));
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub fn replace(path: &Path, text: &str) -> Result<()> {
    replace_with(path, |file| Ok(file.write_all(text.as_bytes())?))
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to)?;
    Ok(File::open(to.parent().filter(|parent| parent != &"").unwrap_or(Path::new(".")))?.sync_all()?)
}

/// A text file, whatever editor last saved it.
pub fn read_text(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

pub fn read_text_if_present(path: &Path) -> Result<Option<String>> {
    path.exists().then(|| read_text(path)).transpose()
}

pub fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).map_err(|error| anyhow!("the system gave no randomness: {error}"))?;
    Ok(hex::encode(random))
}

/// Reads a secret of the daemon's own, making it at the first start.
pub fn secret(data_dir: &Path, name: &str) -> Result<String> {
    let path = data_dir.join(name);
    if !path.exists() {
        replace(&path, &format!("{}\n", random_hex(32)?))?;
    }
    let secret = read_text(&path)?.trim().to_string();
    ensure!(!secret.is_empty(), "{} is empty; remove it to have a new one made", path.display());
    Ok(secret)
}

/// A state file is `SENTINEL`, a version byte, and a zstd frame of MessagePack with named fields.
pub fn save_state(path: &Path, state: &impl Serialize) -> Result<()> {
    save_state_with(path, |file| Ok(rmp_serde::encode::write_named(file, state)?))
}

pub fn save_state_with(path: &Path, write: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> Result<()>) -> Result<()> {
    replace_with(path, |file| {
        file.write_all(STATE_MAGIC)?;
        file.write_all(&[STATE_VERSION])?;
        let mut compressed = zstd::Encoder::new(file, ZSTD_LEVEL)?;
        compressed.include_checksum(true)?;
        let mut plain = BufWriter::with_capacity(64 << 10, &mut compressed as &mut dyn Write);
        write(&mut plain)?;
        plain.into_inner().map_err(|error| error.into_error())?;
        compressed.finish()?;
        Ok(())
    })
}

/// Returns the format's version.
fn read_header(file: &mut impl Read) -> Result<u8> {
    let mut header = [0; 9];
    file.read_exact(&mut header)?;
    ensure!(header.starts_with(STATE_MAGIC), "it is not one of Sentinel's state files");
    Ok(header[8])
}

/// Called before any state is read or written, so that an older release changes nothing that a newer one left.
pub fn refuse_newer_state(data_dir: &Path) -> Result<()> {
    for path in fs::read_dir(data_dir)?.flatten().map(|entry| entry.path()) {
        if path.extension().is_some_and(|ending| ending == "state")
            && let Ok(version) = File::open(&path).map_err(Into::into).and_then(|mut file| read_header(&mut file))
        {
            ensure!(version <= STATE_VERSION, "{} has format {version}, from a newer release", path.display());
        }
    }
    Ok(())
}

/// A file that is cut or damaged is set aside, and `tell` hears of that. All state can be had again.
pub fn load_state<T: DeserializeOwned>(path: &Path, tell: impl FnOnce(&str)) -> Result<Option<T>> {
    load_state_with(path, tell, |file, _| Ok(rmp_serde::from_read(file)?))
}

type StateReader = BufReader<Box<dyn Read>>;

fn read_state<T>(mut file: File, read: impl FnOnce(&mut StateReader, u8) -> Result<T>) -> Result<T> {
    let version = read_header(&mut file)?;
    let plain: Box<dyn Read> =
        if version >= FIRST_COMPRESSED_VERSION { Box::new(zstd::Decoder::new(file)?) } else { Box::new(file) };
    let mut plain = BufReader::with_capacity(64 << 10, plain);
    let state = read(&mut plain, version)?;
    // The checksum is at the end.
    std::io::copy(&mut plain, &mut std::io::sink())?;
    Ok(state)
}

/// `read` also gets the format's version.
pub fn load_state_with<T>(
    path: &Path,
    tell: impl FnOnce(&str),
    read: impl FnOnce(&mut StateReader, u8) -> Result<T>,
) -> Result<Option<T>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let error = match read_state(file, read) {
        Ok(state) => return Ok(Some(state)),
        Err(error) => error,
    };
    let aside = path.with_added_extension("damaged");
    rename(path, &aside).with_context(|| format!("cannot read {} ({error:#}), nor set it aside", path.display()))?;
    let name = aside.file_name().unwrap_or_default().display();
    tell(&format!("a damaged state file is set aside as {name}, and what it held is learned again: {error:#}"));
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_fails_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("detect-0.state");
        replace(&path, "old").unwrap();
        let failing = replace_with(&path, |file| {
            file.write_all(&[0; 100_000])?;
            bail!("no space left")
        });
        assert!(failing.is_err());
        assert_eq!((fs::read_dir(folder.path()).unwrap().count(), read_text(&path).unwrap()), (1, "old".into()));
    }

    #[test]
    fn a_state_that_is_cut_anywhere_is_set_aside() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("detect-0.state");
        save_state(&path, &["learned", "things"]).unwrap();
        let whole = fs::read(&path).unwrap();
        for length in 0..whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            let mut said = String::new();
            assert_eq!(load_state::<Vec<String>>(&path, |damage| said += damage).unwrap(), None);
            assert!(said.contains("detect-0.state.damaged") && !path.exists(), "{said}");
            assert_eq!(fs::read(path.with_added_extension("damaged")).unwrap(), whole[..length]);
        }
    }
}

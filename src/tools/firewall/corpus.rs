//! Requests known to be good or bad: those built in, and the user's.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::draft::parse_client;
use crate::domain::Attack;
use crate::store::files::read_text;

const BUILT_IN: &str = include_str!("corpus.txt");
const MAX_BYTES: u64 = 4 << 20;

pub struct Example {
    /// `None` for a good request.
    pub attack: Option<Attack>,
    pub client: Option<IpAddr>,
    pub target: String,
    /// Its file and line.
    pub place: String,
}

pub fn load(own: Option<&Path>) -> Result<Vec<Example>> {
    let mut examples = parse(BUILT_IN, "the built-in corpus")?;
    let Some(own) = own else { return Ok(examples) };
    let mut bytes = 0;
    for file in files(own).with_context(|| format!("cannot read {}", own.display()))? {
        bytes += fs::metadata(&file).with_context(|| format!("cannot read {}", file.display()))?.len();
        ensure!(bytes <= MAX_BYTES, "{} holds more than {} MiB", own.display(), MAX_BYTES >> 20);
        examples.extend(parse(&read_text(&file)?, &file.display().to_string())?);
    }
    Ok(examples)
}

fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.path().is_file() && !entry.file_name().to_string_lossy().starts_with('.') {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn parse(text: &str, source: &str) -> Result<Vec<Example>> {
    let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let example = |(line, number): (&str, usize)| {
        let place = format!("{source}, line {number}");
        parse_line(line, &place).with_context(|| place.clone())
    };
    lines.map(example).collect()
}

/// `good` or `bad ATTACK`, then `[ADDRESS] [METHOD] TARGET [HTTP/1.1]`.
fn parse_line(line: &str, place: &str) -> Result<Example> {
    let mut words = line.split_whitespace().peekable();
    let attack = match words.next().unwrap_or_default().to_lowercase().as_str() {
        "good" => None,
        "bad" => {
            let name = words.next().unwrap_or_default().replace('-', "_");
            Some(name.parse::<Attack>().map_err(|error| anyhow!("{error}"))?)
        }
        _ => bail!("must begin with `good` or `bad`"),
    };
    let client = words.next_if(|word| parse_client(word).is_some()).and_then(parse_client);
    let _method = words.next_if(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic()));
    let target = words.next().filter(|word| word.starts_with('/')).context("expected a path that begins with /")?;
    let _version = words.next_if(|word| word.to_uppercase().starts_with("HTTP/"));
    if words.next().is_some() {
        bail!("there is text after the path; write a space in it as %20");
    }
    Ok(Example { attack, client, target: target.into(), place: place.into() })
}

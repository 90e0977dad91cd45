//! Holds the docs to the source.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};
use regex::Regex;

use super::settings::{Line, lines};
use crate::cli::Cli;
use crate::settings::Settings;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn docs() -> impl Iterator<Item = (PathBuf, String)> {
    let found = |pattern| glob::glob(&format!("{}/{pattern}", root().display())).unwrap().flatten();
    let paths = ["*.md", "docs/**/*.md", "examples/*/README.md"].into_iter().flat_map(found);
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
}

#[test]
fn the_generated_pages_are_up_to_date() {
    for (name, text) in super::pages(Cli::command()) {
        let kept = std::fs::read_to_string(root().join("docs/reference").join(name)).unwrap_or_default();
        assert!(kept == text, "{name} is out of date; run `cargo run generate reference docs/reference`");
    }
}

#[test]
fn every_command_in_the_docs_is_one_that_sentinel_takes() {
    let mut commands = 0;
    for (path, page) in docs() {
        let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for line in blocks.flat_map(str::lines).filter(|line| line.starts_with("sentinel ")) {
            let words = shlex::split(line).unwrap();
            let parsed = Cli::try_parse_from(words.iter().take_while(|word| ![">", "|"].contains(&word.as_str())));
            assert!(parsed.is_ok(), "{}: {line}: {}", path.display(), parsed.err().unwrap());
            commands += 1;
        }
    }
    assert!(commands > 40, "{commands}");
}

#[test]
fn every_link_in_the_docs_leads_somewhere() {
    let link = Regex::new(r"\]\(([^:)#]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| {
        let kept =
            heading.trim_start_matches(['#', ' ']).chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (path, page) in docs() {
        for found in link.captures_iter(&page) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let text = std::fs::read_to_string(&target).unwrap_or_default();
            let has = |wanted: &str| text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            if !target.exists() || found.get(2).is_some_and(|wanted| !has(wanted.as_str())) {
                broken.push(format!("{}: {}", path.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// Entries of one kind share their keys, as do scrapes and probes, and the two kinds of window.
fn kind_of(section: &str) -> &str {
    match section.split('.').next().unwrap() {
        "probe" => "scrape",
        "freeze" => "maintenance",
        kind => kind,
    }
}

/// A section names all of its keys when it refuses one.
#[test]
fn the_reference_has_every_key_of_every_section() {
    let (mut sections, mut documented) = (vec![String::new()], BTreeSet::new());
    for line in lines() {
        let kind = kind_of(sections.last().unwrap()).to_string();
        match line {
            Line::Section { name, .. } => {
                let section = name.trim_matches(['[', ']']);
                documented.insert((String::new(), section.split('.').next().unwrap().to_string()));
                documented.extend(section.split('.').map(|part| (kind_of(section).to_string(), part.to_string())));
                sections.push(section.into());
            }
            Line::Key { name, .. } => {
                let key = name.split('.').next().unwrap();
                documented.extend([key, key.trim_end_matches("_file")].map(|key| (kind.clone(), key.to_string())));
            }
            Line::Heading(_) => {}
        }
    }
    let mut missing = Vec::new();
    for section in &sections {
        let error =
            toml::from_str::<Settings>(format!("{section}.unheard_of = 1").trim_start_matches('.')).unwrap_err();
        let expected = error.message().split_once("expected").map_or("", |(_, keys)| keys);
        let keys = expected.split('`').skip(1).step_by(2).map(|key| (kind_of(section).to_string(), key.to_string()));
        missing.extend(keys.filter(|key| !documented.contains(key)));
    }
    assert!(sections.len() > 25 && missing.is_empty(), "{missing:?}");
}

#[test]
fn the_defaults_in_the_reference_are_the_real_ones() {
    let file: toml::Table = toml::from_str(include_str!("../../../config/reference.toml")).unwrap();
    let defaults = format!("{:#?}", Settings::default());
    for name in ["autonomy", "listen", "nats", "redact", "detect", "loop", "gate", "retention", "memory", "sizing"] {
        let alone: Settings = toml::Table::from_iter([(name.into(), file[name].clone())]).try_into().unwrap();
        let read = format!("{alone:#?}");
        assert_eq!(read.lines().zip(defaults.lines()).find(|(read, default)| read != default), None, "{name}");
    }
}

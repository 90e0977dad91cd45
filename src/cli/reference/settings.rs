//! Every setting, from the file whose keys and defaults a test holds to the settings' types.

use super::table;

const FILE: &str = include_str!("../../../config/reference.toml");
const INTRODUCTION: &str = "[Configure](../configure.md) explains files, variables and secrets. In a section such as \
    `[rule.disk-full]` the name is yours. A key marked *unset* has no default, and its value here is an example. So is \
    the value of a required key. A secret is shown as `KEY_file`; `KEY` takes the value itself.";

pub enum Line {
    Heading(String),
    Section { name: String, meaning: String },
    Key { name: String, value: String, is_unset: bool, meaning: String },
}

/// A comment that goes on in further lines is joined to its start.
pub fn lines() -> Vec<Line> {
    let mut lines = Vec::new();
    for line in FILE.lines().skip_while(|line| !line.starts_with("## ")) {
        let (code, meaning) = line.split_once("  # ").unwrap_or((line, ""));
        let (code, meaning) = (code.trim(), meaning.to_string());
        if let Some(heading) = code.strip_prefix("## ") {
            lines.push(Line::Heading(heading.into()));
        } else if code.trim_start_matches("# ").starts_with('[') {
            lines.push(Line::Section { name: code.trim_start_matches("# ").into(), meaning });
        } else if let Some((name, value)) = code.trim_start_matches("# ").split_once(" = ") {
            lines.push(Line::Key { name: name.into(), value: value.into(), is_unset: code.starts_with('#'), meaning });
        } else if let Some(Line::Section { meaning: start, .. } | Line::Key { meaning: start, .. }) = lines.last_mut() {
            *start = format!("{start} {} {meaning}", code.trim_start_matches('#')).trim_end().replace("  ", " ");
        }
    }
    lines
}

pub fn text() -> String {
    let mut text = format!("{INTRODUCTION}\n\n");
    let is_a_key = |line: &Line| matches!(line, Line::Key { .. });
    for run in lines().chunk_by(|one, next| is_a_key(one) && is_a_key(next)) {
        let mut rows = Vec::new();
        for line in run {
            match line {
                Line::Heading(heading) => text += &format!("## {heading}\n\n"),
                Line::Section { name, meaning } => text += &format!("### `{name}`\n\n{meaning}\n\n"),
                Line::Key { name, value, is_unset, meaning } => {
                    let mark = if *is_unset { "*unset*; " } else { "" };
                    rows.push([format!("`{name}`"), format!("{mark}`{value}`"), meaning.clone()]);
                }
            }
        }
        text += &table(["Key", "Default", "Meaning"], rows);
    }
    text
}

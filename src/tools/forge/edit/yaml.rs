//! Sets one value in YAML text, in place. A path starts with the number of a document.

use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail};
use regex::Regex;
use serde_json::{Value as Json, json};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

use super::{get, replacement};

struct Node {
    /// A collection's ends with its last value, or its bracket.
    span: Range<usize>,
    column: usize,
    shape: Shape,
    /// A mapping's keys and values take turns.
    children: Vec<Node>,
}

enum Shape {
    /// Nothing follows the colon.
    Empty,
    Scalar(String, ScalarStyle),
    Alias,
    Mapping(StructureStyle),
    Sequence(StructureStyle),
}

/// A list of the documents that are mappings.
pub fn parse(text: &str) -> Result<Json> {
    let documents = serde_saphyr::from_multiple::<Json>(text).map_err(|error| {
        let place = error.location().map(|place| format!(" at line {}", place.line()));
        anyhow!("it is not plain YAML{}", place.unwrap_or_default())
    })?;
    Ok(documents.into_iter().filter(Json::is_object).collect())
}

/// Adds the keys that are missing.
pub fn set(text: &str, path: &[String], value: &Json) -> Result<String> {
    let name = path.get(1..).unwrap_or_default().join(".");
    let mut expected = parse(text)?;
    let changed = match get(&expected, path) {
        Some(old) => replacement(old, value, &name)?,
        None => Some(value.clone()),
    };
    let Some(value) = changed else { return Ok(text.into()) };
    let edited = spliced(text, path, &value).with_context(|| format!("`{name}` cannot be edited in place"))?;
    if let Some(place) = place(&mut expected, path) {
        *place = value;
    }
    // An anchor or a merge key, above all, makes one edit change more than one value.
    if parse(&edited).ok() != Some(expected) {
        bail!("`{name}` cannot be changed without changing other values");
    }
    Ok(edited)
}

fn place<'a>(root: &'a mut Json, path: &[String]) -> Option<&'a mut Json> {
    path.iter().try_fold(root, |here, key| {
        if here.is_null() {
            *here = json!({});
        }
        match here {
            Json::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
            Json::Object(fields) => Some(fields.entry(key.as_str()).or_insert(Json::Null)),
            _ => None,
        }
    })
}

fn spliced(text: &str, path: &[String], value: &Json) -> Option<String> {
    let root = tree(text)?;
    let mut node = &root;
    let mut missing = path;
    while let Some((key, rest)) = missing.split_first()
        && let Some(child) = node.child(key)
    {
        node = child;
        missing = rest;
    }
    let at = |place: usize| place..place;
    let (range, new) = match (&node.shape, missing) {
        (Shape::Scalar(_, ScalarStyle::Literal | ScalarStyle::Folded), _) | (Shape::Sequence(_), _) => return None,
        (Shape::Scalar(_, style), []) => (node.span.clone(), scalar(value, *style)),
        (Shape::Scalar(..), _) | (Shape::Alias, []) => (node.span.clone(), inline(missing, value)),
        (Shape::Empty, _) => (node.span.clone(), format!(" {}", inline(missing, value))),
        (Shape::Mapping(StructureStyle::Flow), [key, rest @ ..]) => {
            let entry = format!("{}: {}", key_text(key), inline(rest, value));
            match node.children.last() {
                Some(last) => (at(last.span.end), format!(", {entry}")),
                None => (at(node.span.start + 1), entry),
            }
        }
        (Shape::Mapping(StructureStyle::Block), [_, ..]) => {
            let line_end = text.get(node.span.end..)?.find(['\r', '\n']).map_or(text.len(), |it| node.span.end + it);
            (at(line_end), block(text, node.children.first()?.column, missing, value))
        }
        (Shape::Alias | Shape::Mapping(_), _) => return None,
    };
    Some(format!("{}{new}{}", text.get(..range.start)?, text.get(range.end..)?))
}

/// New lines, with the file's own line ends and indentation.
fn block(text: &str, column: usize, keys: &[String], value: &Json) -> String {
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let content = text.lines().filter(|line| line.trim_start().starts_with(char::is_alphanumeric));
    let step = content.map(|line| line.len() - line.trim_start().len()).filter(|step| *step > 0).min().unwrap_or(2);
    let mut lines = String::new();
    for (depth, key) in keys.iter().enumerate() {
        lines += &format!("{line_end}{}{}:", " ".repeat(column + depth * step), key_text(key));
    }
    format!("{lines} {}", scalar(value, ScalarStyle::Plain))
}

fn inline(keys: &[String], value: &Json) -> String {
    keys.iter().rfold(scalar(value, ScalarStyle::Plain), |inner, key| format!("{{{}: {inner}}}", key_text(key)))
}

fn key_text(key: &str) -> String {
    scalar(&Json::from(key), ScalarStyle::Plain)
}

fn scalar(value: &Json, style: ScalarStyle) -> String {
    // Kubernetes and Helm read YAML 1.1, where many a bare word is a number, a date or a boolean.
    static STAYS_TEXT: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^(?:[A-Za-z][\w./:@-]*\w|[0-9.]+(?:m|k|Ki|[MGT]i?)|[0-9]+\.[0-9]+\.[0-9][\w.-]*)$";
        Regex::new(pattern).expect("a constant")
    });
    const NOT_TEXT: [&str; 9] = ["yes", "no", "on", "off", "true", "false", "null", "nan", "inf"];
    match (value.as_str(), style) {
        (Some(text), ScalarStyle::SingleQuoted) => format!("'{}'", text.replace('\'', "''")),
        (Some(text), ScalarStyle::Plain)
            if STAYS_TEXT.is_match(text) && !NOT_TEXT.contains(&text.to_lowercase().as_str()) =>
        {
            text.into()
        }
        _ => value.to_string(),
    }
}

impl Node {
    fn child(&self, key: &str) -> Option<&Node> {
        let is_key = |node: &Node| matches!(&node.shape, Shape::Scalar(text, _) if text == key);
        match self.shape {
            Shape::Mapping(_) => self.children.chunks(2).find(|entry| entry.first().is_some_and(is_key))?.get(1),
            _ => self.children.get(key.parse::<usize>().ok()?),
        }
    }
}

/// The same shape as [`parse`] gives, with the place of each node. That has bounded the depth.
fn tree(text: &str) -> Option<Node> {
    let mut open =
        vec![Node { span: 0..0, column: 0, shape: Shape::Sequence(StructureStyle::Block), children: vec![] }];
    let mut last_end = 0;
    for item in Parser::new_from_str(text) {
        let (event, place) = item.ok()?;
        let node = |shape, span| Node { span, column: place.start.col(), shape, children: Vec::new() };
        let finished = match event {
            Event::MappingStart(style, ..) => {
                open.push(node(Shape::Mapping(style), place.byte_range().unwrap_or_default()));
                continue;
            }
            Event::SequenceStart(style, ..) => {
                open.push(node(Shape::Sequence(style), place.byte_range().unwrap_or_default()));
                continue;
            }
            Event::MappingEnd | Event::SequenceEnd => {
                let mut closed = open.pop()?;
                closed.span.end = match closed.shape {
                    Shape::Mapping(StructureStyle::Flow) | Shape::Sequence(StructureStyle::Flow) => {
                        place.end.byte_offset()?
                    }
                    _ => last_end,
                };
                closed
            }
            // The parser makes up a `~` for a value that is left out.
            Event::Scalar(value, ScalarStyle::Plain, ..) if value == "~" && place.slice(text) != Some("~") => {
                let after_key = text.get(last_end..)?;
                let after_colon = after_key.trim_start().strip_prefix(':').unwrap_or(after_key);
                let end = text.len() - after_colon.len();
                node(Shape::Empty, end..end)
            }
            Event::Scalar(value, style, ..) => {
                // A block scalar's span takes in the blank lines after it.
                let span = place.byte_range()?;
                node(Shape::Scalar(value.into_owned(), style), span.start..text.get(..span.end)?.trim_end().len())
            }
            Event::Alias(_) => node(Shape::Alias, place.byte_range()?),
            _ => continue,
        };
        last_end = finished.span.end;
        open.last_mut()?.children.push(finished);
    }
    let mut root = open.pop()?;
    root.children.retain(|document| matches!(document.shape, Shape::Mapping(_)));
    Some(root)
}

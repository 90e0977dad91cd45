//! Sets one literal in Terraform's language, in place. A block's type and labels are keys like any other.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value as Json};

use super::{get, replacement};
use crate::tools::unquoted;

const MAX_DEPTH: usize = 16;

#[derive(Clone, Copy)]
struct Token<'a> {
    at: usize,
    text: &'a str,
}

/// An attribute or a block.
struct Statement<'t, 'a> {
    keys: Vec<String>,
    value: &'t [Token<'a>],
}

/// Its literals and tables. Any other expression stands as an empty list.
pub fn parse(text: &str) -> Result<Json> {
    Ok(table(&tokens(text)?, 0))
}

/// Adds nothing: Terraform refuses a variable that is not declared.
pub fn set(text: &str, path: &[String], value: &Json) -> Result<String> {
    let name = path.join(".");
    let tokens = tokens(text)?;
    let content = table(&tokens, 0);
    let places = find(&tokens, path);
    if places.len() > 1 {
        bail!("it gives `{name}` more than once");
    }
    let old = get(&content, path).with_context(|| format!("it has no `{name}`"))?;
    let Some(mut value) = replacement(old, value, &name)? else { return Ok(text.into()) };
    if old.is_number() {
        let number = serde_json::from_str(&unquoted(&value)).ok().filter(Json::is_number);
        value = number.with_context(|| format!("`{name}` is a number, and {value} is not"))?;
    }
    let [[token]] = places[..] else { bail!("`{name}` is not a plain value") };
    let literal = value.to_string().replace("${", "$${").replace("%{", "%%{");
    let edited = format!("{}{literal}{}", &text[..token.at], &text[token.at + token.text.len()..]);
    if get(&parse(&edited)?, path) != Some(&value) {
        bail!("`{name}` cannot take {value}");
    }
    Ok(edited)
}

fn table(tokens: &[Token], depth: usize) -> Json {
    let mut root = Json::Object(Map::new());
    for Statement { keys, value } in entries(tokens) {
        let content = match (value, inside_braces(value)) {
            ([token], _) => serde_json::from_str(token.text).ok(),
            (_, Some(inner)) if depth < MAX_DEPTH => Some(table(inner, depth + 1)),
            _ => None,
        };
        let place = keys.into_iter().try_fold(&mut root, |here, key| {
            Some(here.as_object_mut()?.entry(key).or_insert_with(|| Json::Object(Map::new())))
        });
        if let Some(place) = place {
            merge(place, content.unwrap_or_else(|| Json::Array(Vec::new())));
        }
    }
    root
}

/// A block may come several times, each with some of its keys.
fn merge(known: &mut Json, more: Json) {
    match (known, more) {
        (Json::Object(known), Json::Object(more)) => {
            for (key, value) in more {
                merge(known.entry(key).or_insert(Json::Null), value);
            }
        }
        (known, more) => *known = more,
    }
}

/// Each value that is given at the path.
fn find<'t, 'a>(tokens: &'t [Token<'a>], path: &[String]) -> Vec<&'t [Token<'a>]> {
    let within = |entry: Statement<'t, 'a>| match path.strip_prefix(&entry.keys[..]) {
        Some([]) => vec![entry.value],
        Some(rest) => inside_braces(entry.value).map(|inner| find(inner, rest)).unwrap_or_default(),
        None => Vec::new(),
    };
    entries(tokens).into_iter().flat_map(within).collect()
}

fn inside_braces<'t, 'a>(value: &'t [Token<'a>]) -> Option<&'t [Token<'a>]> {
    match value {
        [open, inner @ .., close] if open.text == "{" && close.text == "}" => Some(inner),
        _ => None,
    }
}

fn entries<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<Statement<'t, 'a>> {
    let mut depth = 0;
    let statements = tokens.split(|token| {
        depth += nesting(token);
        depth == 0 && matches!(token.text, "\n" | ",")
    });
    let entries = statements.filter_map(|statement| {
        let key_count = statement.iter().position(|token| matches!(token.text, "=" | ":" | "{"))?;
        let (keys, rest) = statement.split_at(key_count);
        let value = if rest.first()?.text == "{" { rest } else { rest.get(1..)? };
        let keys = keys.iter().map(|key| key.text.trim_matches('"').to_string()).collect();
        (1..=MAX_DEPTH).contains(&key_count).then_some(Statement { keys, value })
    });
    entries.collect()
}

fn nesting(token: &Token) -> isize {
    match token.text {
        "{" | "[" | "(" => 1,
        "}" | "]" | ")" => -1,
        _ => 0,
    }
}

/// Without comments and spaces, but with line ends.
fn tokens(text: &str) -> Result<Vec<Token<'_>>> {
    let is_word = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    let mut tokens = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let at = text.len() - rest.len();
        let is_comment = ["#", "//", "/*"].iter().any(|mark| rest.starts_with(mark));
        let length = match first {
            _ if rest.starts_with("/*") => rest[2..].find("*/").map(|end| end + 4),
            _ if is_comment => rest.find('\n').or(Some(rest.len())),
            _ if rest.starts_with("<<") => heredoc_length(rest),
            '"' => string_length(rest.as_bytes()),
            _ if is_word(first) => rest.find(|c| !is_word(c)).or(Some(rest.len())),
            _ => Some(first.len_utf8()),
        };
        let unended = || format!("what begins on line {} has no end", text[..at].matches('\n').count() + 1);
        let (token, after) = length.and_then(|length| rest.split_at_checked(length)).with_context(unended)?;
        if !is_comment && (first == '\n' || !first.is_whitespace()) {
            tokens.push(Token { at, text: token });
        }
        rest = after;
    }
    let unclosed: isize = tokens.iter().map(nesting).sum();
    ensure!(unclosed == 0, "its brackets do not match");
    Ok(tokens)
}

fn heredoc_length(text: &str) -> Option<usize> {
    let mut lines = text.split_inclusive('\n');
    let opening = lines.next()?;
    let mark = opening.trim_start_matches(['<', '-']).trim();
    let mut length = opening.len();
    for line in lines {
        if line.trim() == mark {
            return Some(length + line.trim_end().len());
        }
        length += line.len();
    }
    None
}

/// A string may hold `${…}`, which may hold strings.
fn string_length(bytes: &[u8]) -> Option<usize> {
    let mut closers = vec![b'"'];
    let mut length = 1;
    while let Some(&closer) = closers.last() {
        let (step, opened) = match (closer, bytes.get(length..)?) {
            (_, []) => return None,
            (b'"', [b'\\', ..]) => (2, None),
            (b'"', [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..]) => (3, None),
            (b'"', [b'$' | b'%', b'{', ..]) => (2, Some(b'}')),
            (b'}', [b'{', ..]) => (1, Some(b'}')),
            (b'}', [b'"', ..]) => (1, Some(b'"')),
            (_, [byte, ..]) => {
                if *byte == closer {
                    closers.pop();
                }
                (1, None)
            }
        };
        closers.extend(opened);
        length += step;
    }
    Some(length)
}

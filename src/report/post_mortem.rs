//! The post-mortem, as Markdown or as one HTML file. Every value is escaped on its way into a template.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error};
use serde::Serialize;

use super::incident::{IncidentReport, date};
use super::{printable, printable_lines};
use crate::signal::{Time, words};
use crate::store::audit::Proof;

/// Of a longer timeline, the middle is left out.
const MAX_MOMENTS: usize = 400;

words!(Format { #[default] Markdown = "markdown", Html = "html" });

#[derive(Serialize)]
struct Page<'a> {
    report: IncidentReport<'a>,
    entries: usize,
    left_out: usize,
    proof: Option<Proof>,
    proof_text: String,
    /// Why there is no proof.
    unproven: String,
    written: String,
    version: &'static str,
}

/// `proof` is that of the incident's last entry.
pub fn post_mortem(
    mut report: IncidentReport,
    proof: anyhow::Result<Proof>,
    format: Format,
    now: Time,
) -> Result<String, Error> {
    let entries = report.timeline.len();
    let left_out = entries.saturating_sub(MAX_MOMENTS);
    if left_out > 0 {
        report.timeline.drain(MAX_MOMENTS / 2..MAX_MOMENTS / 2 + left_out);
    }
    let page = Page {
        report,
        entries,
        left_out,
        proof_text: proof.as_ref().map(Proof::to_text).unwrap_or_default(),
        unproven: proof.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default(),
        proof: proof.ok(),
        written: date(now),
        version: env!("CARGO_PKG_VERSION"),
    };
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    // The name's ending turns on the escaping of HTML.
    let (name, template) = match format {
        Format::Html => ("post_mortem.html", include_str!("post_mortem.html")),
        Format::Markdown => {
            environment.add_filter("fenced", fenced);
            environment.set_formatter(|out, _, value| {
                let text = value.to_string();
                out.write_str(&if value.is_safe() { text } else { escaped(&text) }).map_err(Error::from)
            });
            ("post_mortem.md", include_str!("post_mortem.md"))
        }
    };
    Ok(printable_lines(&environment.render_named_str(name, template, Serde(&page))?))
}

/// One line of Markdown that is only text: no markup, link, table cell or mention.
fn escaped(text: &str) -> String {
    let letters: Vec<char> = printable(text).chars().collect();
    let mut out = String::new();
    for (index, &letter) in letters.iter().enumerate() {
        let (before, after) = letters.split_at(index);
        let next = after.get(1).copied().unwrap_or(' ');
        let is_markup = match letter {
            '_' => !(before.last().is_some_and(|it| it.is_alphanumeric()) && next.is_alphanumeric()),
            ':' => next == '/',
            '.' => before.ends_with(&['w'; 3]),
            _ => "\\`*[]<>|#~&$".contains(letter),
        };
        if is_markup {
            out.push('\\');
        }
        out.push(letter);
        // Forges find mentions after rendering, so a backslash would not stop one. A word joiner does.
        if letter == '@' {
            out.push('\u{2060}');
        }
    }
    out
}

/// A code block that nothing in it can end.
fn fenced(text: String, language: String) -> minijinja::Value {
    let longest = text.split(|letter: char| letter != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest.max(2) + 1);
    minijinja::Value::from_safe_string(format!("{fence}{language}\n{}{fence}", printable_lines(&text)))
}

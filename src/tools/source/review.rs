//! Rejects the edits that make a symptom vanish without fixing its cause.

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value as Json;

use super::hidden_errors;
use super::language::Language;
use super::patch::CHANGES_TESTS;
use super::syntax::{Parsed, SyntaxNode, is_among, surplus};
use crate::signal::clip;

const NO_CHANGE: &str = "the edit changes nothing but comments or white space, so change the code that is at fault";
const UNREACHABLE: &str = "the edit adds an unconditional exit before other code, so put the exit under a condition";
const FIXED_CONDITION: &str = "the edit makes a condition constant, so test for the case that fails instead";

/// A body of fewer tokens may honestly lose most of them.
const SMALL_BODY_TOKENS: usize = 24;
const MAX_NAME_BYTES: usize = 80;

pub fn check_edit(path: &str, before: &str, after: &str) -> Result<()> {
    let (before, after) = (before.trim_start_matches('\u{feff}'), after.trim_start_matches('\u{feff}'));
    if path.to_ascii_lowercase().ends_with(".json") {
        return check_json(before, after);
    }
    let parsed =
        Language::of(path).and_then(|language| Parsed::new(language, before).zip(Parsed::new(language, after)));
    let (before, after) = parsed.context(
        "this file's language cannot be parsed, so edit only Python, Go, Java, JavaScript, TypeScript, Rust or JSON",
    )?;
    if let Some((row, _)) = surplus(&after.errors(), &before.errors(), |(_, line)| line).first() {
        bail!("the result does not parse near line {}, so mend its brackets and indentation", row + 1);
    }
    if before.root().shape() == after.root().shape() {
        bail!(NO_CHANGE);
    }
    let (old, new) = (before.all(), after.all());
    if inline_tests(&old) != inline_tests(&new) {
        bail!(CHANGES_TESTS);
    }
    check_functions(&old, &new, before.root().tokens().len().saturating_sub(after.root().tokens().len()))?;
    let grows = |found: fn(SyntaxNode<'_>) -> bool| {
        new.iter().filter(|code| found(**code)).count() > old.iter().filter(|code| found(**code)).count()
    };
    if grows(has_unreachable_code) {
        bail!(UNREACHABLE);
    }
    if grows(has_fixed_condition) {
        bail!(FIXED_CONDITION);
    }
    Ok(hidden_errors::check(&before, &after)?)
}

fn check_json(before: &str, after: &str) -> Result<()> {
    let edited: Json = serde_json::from_str(after)
        .map_err(|error| anyhow!("the result does not parse as JSON near line {}, so mend its syntax", error.line()))?;
    if serde_json::from_str::<Json>(before).is_ok_and(|original| original == edited) {
        bail!(NO_CHANGE);
    }
    Ok(())
}

/// The text of each Rust item under `#[test]`, `#[cfg(test)]` or the like.
fn inline_tests<'t>(all: &[SyntaxNode<'t>]) -> Vec<&'t str> {
    let mut tests = Vec::new();
    for parent in all.iter().filter(|code| matches!(code.kind(), "source_file" | "declaration_list")) {
        let mut marked = false;
        for item in parent.parts() {
            if item.kind() == "attribute_item" {
                let tokens = item.tokens();
                marked |= tokens.contains(&"test") && !tokens.contains(&"not");
            } else if std::mem::take(&mut marked) {
                tests.push(item.text());
            }
        }
    }
    tests
}

/// `lost` is how many tokens the whole file loses: code that only moves to a helper is not removed.
fn check_functions<'t>(old: &[SyntaxNode<'t>], new: &[SyntaxNode<'t>], lost: usize) -> Result<()> {
    let functions =
        |all: &[SyntaxNode<'t>]| all.iter().copied().filter(|code| code.function_body().is_some()).collect::<Vec<_>>();
    let (old, new) = (functions(old), functions(new));
    let mut edited = surplus(&new, &old, SyntaxNode::text);
    for function in surplus(&old, &new, SyntaxNode::text) {
        let Some(body) = function.function_body() else { continue };
        let name = function.function_name();
        let label = name.map_or_else(|| "a function".to_string(), |name| format!("`{}`", clip(name, MAX_NAME_BYTES)));
        let position = edited.iter().position(|other| other.function_name() == name);
        let new_body = position.and_then(|index| edited.remove(index).function_body());
        if new_body.is_none() && name.is_some() {
            bail!("the edit deletes or renames {label}, so keep it and fix the fault inside it");
        }
        if new_body.is_some_and(is_hollow) && !is_hollow(body) {
            bail!("the edit leaves {label} doing nothing, so keep its work and fix only the fault");
        }
        let size = body.tokens().len();
        let new_size = new_body.map_or(0, |body| body.tokens().len());
        if size >= SMALL_BODY_TOKENS && new_size * 2 < size && lost * 2 > size {
            bail!("the edit removes most of {label}, so keep its work and fix only the fault");
        }
    }
    Ok(())
}

fn is_hollow(body: SyntaxNode<'_>) -> bool {
    body.statements().into_iter().all(|code| code.is_constant() || aborts(code) || hidden_errors::is_log(code))
}

fn aborts(code: SyntaxNode<'_>) -> bool {
    matches!(code.kind(), "raise_statement" | "throw_statement")
        || code.callee().is_some_and(|name| is_among(name, "panic todo unimplemented unreachable"))
}

fn has_unreachable_code(code: SyntaxNode<'_>) -> bool {
    let exits =
        |code: &SyntaxNode<'_>| matches!(code.kind(), "return_statement" | "return_expression") || aborts(*code);
    // Declarations are hoisted, and a label can be jumped to.
    let needs_reaching =
        |code: SyntaxNode<'_>| !is_among(code.kind(), "function_declaration function_item labeled_statement");
    code.is_block() && code.statements().into_iter().skip_while(|code| !exits(code)).skip(1).any(needs_reaching)
}

fn has_fixed_condition(code: SyntaxNode<'_>) -> bool {
    matches!(code.kind(), "if_statement" | "if_expression" | "elif_clause")
        && code.field("condition").is_some_and(|condition| {
            condition.tokens().into_iter().all(|token| is_among(token, "( ) ! not true false True False 0 1"))
        })
}

#[cfg(test)]
mod tests;

//! Finds an edit that hides an error. What the file already did is not held against the edit.

use super::language::Language;
use super::syntax::{Parsed, SyntaxNode, is_among, surplus};

#[derive(Debug, thiserror::Error)]
pub enum HiddenError {
    #[error("the edit catches an error and does nothing with it, so prevent the error, or log or pass it on")]
    Swallowed,
    #[error("the edit discards a result that may be an error, so check it and handle the error")]
    Discarded,
    #[error("the edit removes the raising, returning or logging of an error, so keep it and fix the cause")]
    Unreported,
}

/// Names of calls, in lower case.
const ERROR_LOGS: &str = "error errorf errorw exception critical severe fatal fatalf fatalln warn warnf warning \
    eprintln printstacktrace print_exc";
const OTHER_LOGS: &str = "log info infof debug debugf trace print printf println";
const FAILURES: &str = "err bail ensure panic reject";
const DEFAULTS: &str = "ok some unwrap_or unwrap_or_default unwrap_or_else default";

pub fn check(before: &Parsed<'_>, after: &Parsed<'_>) -> Result<(), HiddenError> {
    let (old, new) = (before.all(), after.all());
    if !added(&old, &new, |code| swallows(code).then(|| code.tokens())).is_empty() {
        return Err(HiddenError::Swallowed);
    }
    // A call that the edit itself adds, such as the closing of a connection, was never handled.
    let was_there = |tokens: &Vec<&str>| occurrences(after, tokens) <= occurrences(before, tokens);
    let discards = added(&old, &new, |code| discarded(code).map(SyntaxNode::tokens));
    if discards.iter().any(|tokens| matches!(tokens.as_slice(), [name] if names_error(name)) || was_there(tokens)) {
        return Err(HiddenError::Discarded);
    }
    if reports(&new, after.language) < reports(&old, before.language) && added(&old, &new, work).is_empty() {
        return Err(HiddenError::Unreported);
    }
    Ok(())
}

/// What `describe` finds in `new` beyond what it finds in `old`.
fn added<'t>(
    old: &[SyntaxNode<'t>],
    new: &[SyntaxNode<'t>],
    describe: impl Fn(SyntaxNode<'t>) -> Option<Vec<&'t str>>,
) -> Vec<Vec<&'t str>> {
    let found = |all: &[SyntaxNode<'t>]| all.iter().copied().filter_map(&describe).collect::<Vec<_>>();
    let (old, new) = (found(old), found(new));
    let old: Vec<&[&'t str]> = old.iter().map(Vec::as_slice).collect();
    let new: Vec<&[&'t str]> = new.iter().map(Vec::as_slice).collect();
    surplus(&new, &old, |tokens| tokens).into_iter().map(|tokens| tokens.to_vec()).collect()
}

fn occurrences(file: &Parsed<'_>, tokens: &[&str]) -> usize {
    file.root().tokens().windows(tokens.len().max(1)).filter(|window| *window == tokens).count()
}

fn calls(code: SyntaxNode<'_>, names: &str) -> bool {
    code.callee().is_some_and(|name| is_among(&name.to_ascii_lowercase(), names))
}

pub fn is_log(code: SyntaxNode<'_>) -> bool {
    calls(code, ERROR_LOGS) || calls(code, OTHER_LOGS)
}

fn names_error(token: &str) -> bool {
    is_among(token, "err error errors")
        || token.starts_with("Err")
        || token.ends_with("Err")
        || token.ends_with("Error")
}

fn is_empty(body: SyntaxNode<'_>) -> bool {
    body.tokens().into_iter().all(|token| is_among(token, "pass ... ; ( ) { }"))
}

/// A fixed answer to one named kind of error is a decision. To every error, it is a cover.
fn swallows(code: SyntaxNode<'_>) -> bool {
    match code.kind() {
        "except_clause" | "catch_clause" => {
            let mut caught = code.parts();
            let Some(body) = caught.pop() else { return false };
            let is_typed = code.field("parameter").is_none() && !caught.is_empty();
            let is_broad = |token: &str| is_among(token, "Exception BaseException RuntimeException Throwable");
            let is_narrow = is_typed && !caught.into_iter().flat_map(SyntaxNode::tokens).any(is_broad);
            is_empty(body) || (!is_narrow && body.is_constant())
        }
        "match_arm" => {
            code.field("pattern").is_some_and(|pattern| matches!(pattern.tokens().as_slice(), ["Err", "(", _, ")"]))
                && code.field("value").is_some_and(is_empty)
        }
        "if_statement" => {
            code.field("condition").is_some_and(|condition| condition.tokens() == ["err", "!=", "nil"])
                && code.field("consequence").is_some_and(SyntaxNode::is_constant)
        }
        _ if calls(code, "catch") => {
            let handlers = code.field("arguments").map(SyntaxNode::parts).unwrap_or_default();
            handlers
                .into_iter()
                .any(|code| code.text() == "noop" || code.function_body().is_some_and(SyntaxNode::is_constant))
        }
        _ => code.kind() == "call" && calls(code, "suppress"),
    }
}

/// The expression whose result, or last result, `code` throws away.
fn discarded(code: SyntaxNode<'_>) -> Option<SyntaxNode<'_>> {
    match code.kind() {
        "let_declaration" if code.field("pattern")?.text() == "_" => code.field("value"),
        "assignment_statement" | "short_var_declaration" | "assignment_expression" => {
            let (left, right) = (code.field("left")?.tokens(), code.field("right")?);
            // The second result of a lookup in a Go map is no error.
            (left.last() == Some(&"_") && (left.len() == 1 || right.text().ends_with(')'))).then_some(right)
        }
        "expression_statement" => {
            let call = code.parts().pop().filter(|call| call.callee() == Some("ok"))?;
            call.field("function")?.field("value")
        }
        _ => None,
    }
}

/// How many places raise, return or log an error. One inside another counts once.
fn reports(all: &[SyntaxNode<'_>], language: Language) -> usize {
    let mut count = 0;
    let mut counted_to = 0;
    for code in all.iter().copied() {
        if code.bytes().start >= counted_to && is_report(code, language) {
            count += 1;
            counted_to = code.bytes().end;
        }
    }
    count
}

fn is_report(code: SyntaxNode<'_>, language: Language) -> bool {
    let carries_error = || {
        let tokens = code.tokens();
        !tokens.contains(&"func") && tokens.into_iter().any(names_error)
    };
    match code.kind() {
        "raise_statement" | "throw_statement" | "try_expression" => true,
        "return_statement" => language == Language::Go && carries_error(),
        _ if calls(code, ERROR_LOGS) || calls(code, FAILURES) => true,
        _ => (calls(code, OTHER_LOGS) || calls(code, "next callback cb done")) && carries_error(),
    }
}

/// A call or an assignment that could be the handling which replaces a report.
fn work(code: SyntaxNode<'_>) -> Option<Vec<&str>> {
    match code.kind() {
        "assignment" | "assignment_statement" | "assignment_expression" => code.field("left").map(SyntaxNode::tokens),
        _ if is_log(code) || calls(code, DEFAULTS) => None,
        _ => code.callee().map(|name| vec![name]),
    }
}

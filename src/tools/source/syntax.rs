//! One view of the syntax trees of several languages.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

use super::language::Language;

const FUNCTIONS: [&str; 14] = [
    "function_definition",
    "function_declaration",
    "function_item",
    "function_expression",
    "generator_function",
    "generator_function_declaration",
    "method_declaration",
    "method_definition",
    "constructor_declaration",
    "arrow_function",
    "func_literal",
    "lambda",
    "lambda_expression",
    "closure_expression",
];

/// Besides literals, the tokens of code that computes nothing.
const CONSTANT_TOKENS: &str = "return pass continue break ... ( ) [ ] { } , ; : :: . - ! None null nil undefined true \
    false True False Ok Some Vec String vec new Default default Optional empty List Map of Collections emptyList \
    emptyMap Promise resolve";

fn grammar(language: Language) -> tree_sitter::Language {
    tree_sitter::Language::from(match language {
        Language::Python => tree_sitter_python::LANGUAGE,
        Language::Go => tree_sitter_go::LANGUAGE,
        Language::Java => tree_sitter_java::LANGUAGE,
        Language::JavaScript => tree_sitter_javascript::LANGUAGE,
        Language::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
        Language::Tsx => tree_sitter_typescript::LANGUAGE_TSX,
        Language::Rust => tree_sitter_rust::LANGUAGE,
    })
}

pub struct Parsed<'s> {
    pub language: Language,
    source: &'s str,
    tree: Tree,
}

impl<'s> Parsed<'s> {
    pub fn new(language: Language, source: &'s str) -> Option<Parsed<'s>> {
        let mut parser = Parser::new();
        parser.set_language(&grammar(language)).ok()?;
        Some(Parsed { language, source, tree: parser.parse(source, None)? })
    }

    pub fn root(&self) -> SyntaxNode<'_> {
        SyntaxNode { node: self.tree.root_node(), source: self.source }
    }

    /// Every node but the comments, in the order of the text, outer before inner.
    pub fn all(&self) -> Vec<SyntaxNode<'_>> {
        self.root().descend(|_| true).into_iter().map(|(_, code)| code).collect()
    }

    /// Each syntax error's row, and the text of that row, by which it is known again after an edit.
    pub fn errors(&self) -> Vec<(usize, &'s str)> {
        let lines: Vec<&'s str> = self.source.lines().collect();
        let mut rows = Vec::new();
        for code in self.all() {
            if code.node.is_error() || code.node.is_missing() {
                rows.push(code.rows().start);
            } else if self.language == Language::Python {
                rows.extend(code.misindented_row());
            }
        }
        // The grammar may miss a token that has no node, such as a line end.
        if rows.is_empty() && self.root().node.has_error() {
            let flawed = self.all().into_iter().rfind(|code| code.node.has_error());
            rows.extend(flawed.map(|code| code.rows().start));
        }
        rows.into_iter().map(|row| (row, lines.get(row).copied().unwrap_or_default().trim())).collect()
    }
}

/// A node with its text.
#[derive(Clone, Copy)]
pub struct SyntaxNode<'t> {
    node: Node<'t>,
    source: &'t str,
}

impl<'t> SyntaxNode<'t> {
    fn at(self, node: Node<'t>) -> SyntaxNode<'t> {
        SyntaxNode { node, source: self.source }
    }

    pub fn kind(self) -> &'t str {
        self.node.kind()
    }

    pub fn bytes(self) -> Range<usize> {
        self.node.byte_range()
    }

    pub fn text(self) -> &'t str {
        self.source.get(self.bytes()).unwrap_or_default()
    }

    /// Counted from 0.
    pub fn rows(self) -> Range<usize> {
        self.node.start_position().row..self.node.end_position().row + 1
    }

    pub fn field(self, name: &str) -> Option<SyntaxNode<'t>> {
        self.node.child_by_field_name(name).map(|node| self.at(node))
    }

    fn children(self) -> Vec<SyntaxNode<'t>> {
        let mut cursor = self.node.walk();
        let nodes: Vec<Node<'t>> = self.node.children(&mut cursor).collect();
        nodes.into_iter().map(|node| self.at(node)).collect()
    }

    /// The children that are not punctuation, keywords or comments.
    pub fn parts(self) -> Vec<SyntaxNode<'t>> {
        self.children().into_iter().filter(|child| child.node.is_named() && !child.is_comment()).collect()
    }

    /// A Python docstring is one too.
    fn is_comment(self) -> bool {
        let opening = || self.node.named_child(0).and_then(|string| string.named_child(0));
        match self.kind() {
            "expression_statement" => opening().is_some_and(|node| node.kind() == "string_start"),
            kind => kind.ends_with("comment") || kind == "line_continuation",
        }
    }

    /// With each node's depth. A loop, since a file can nest deeper than the stack allows.
    fn descend(self, enter: impl Fn(SyntaxNode<'t>) -> bool) -> Vec<(usize, SyntaxNode<'t>)> {
        let mut found = Vec::new();
        let mut pending = vec![(0, self)];
        while let Some((depth, code)) = pending.pop() {
            found.push((depth, code));
            if code.node.child_count() > 0 && enter(code) {
                let children = code.children().into_iter().rev().filter(|child| !child.is_comment());
                pending.extend(children.map(|child| (depth + 1, child)));
            }
        }
        found
    }

    /// The tokens with their depths, which is all that is left without comments and layout.
    pub fn shape(self) -> Vec<(usize, &'t str)> {
        let is_token = |code: SyntaxNode<'t>| code.node.child_count() == 0 || code.kind().contains("string");
        let tokens = self.descend(|code| !is_token(code)).into_iter().filter(|(_, code)| is_token(*code));
        tokens.map(|(depth, code)| (depth, code.text().trim())).filter(|(_, text)| !text.is_empty()).collect()
    }

    pub fn tokens(self) -> Vec<&'t str> {
        self.shape().into_iter().map(|(_, text)| text).collect()
    }

    pub fn is_block(self) -> bool {
        matches!(self.kind(), "block" | "statement_block" | "constructor_body")
    }

    /// The statements of a block, each as its expression if it is no more than one. Anything else stands for itself.
    pub fn statements(self) -> Vec<SyntaxNode<'t>> {
        if !self.is_block() {
            return vec![self];
        }
        let unwrap = |part: SyntaxNode<'t>| match part.kind() {
            "statement_list" => part.parts(),
            _ => vec![part],
        };
        let expression = |statement: SyntaxNode<'t>| match statement.kind() {
            "expression_statement" => statement.parts().first().copied(),
            "empty_statement" => None,
            _ => Some(statement),
        };
        self.parts().into_iter().flat_map(unwrap).filter_map(expression).collect()
    }

    pub fn function_body(self) -> Option<SyntaxNode<'t>> {
        if FUNCTIONS.contains(&self.kind()) { self.field("body") } else { None }
    }

    /// Its own, or that of the variable that it is declared as.
    pub fn function_name(self) -> Option<&'t str> {
        let variable = || self.node.parent().filter(|parent| parent.kind() == "variable_declarator");
        self.field("name").or_else(|| self.at(variable()?).field("name")).map(SyntaxNode::text)
    }

    /// The last word of what a call or a macro names.
    pub fn callee(self) -> Option<&'t str> {
        let called = match self.kind() {
            "call" | "call_expression" => self.field("function"),
            "method_invocation" => self.field("name"),
            "macro_invocation" => self.field("macro"),
            _ => None,
        };
        called?.text().rsplit(|c: char| !c.is_alphanumeric() && c != '_').next()
    }

    /// Whether this does no more than name or return a fixed value.
    pub fn is_constant(self) -> bool {
        let is_literal = |token: &str| {
            token.starts_with(|c: char| c.is_ascii_digit() || "\"'`".contains(c)) && !token.contains("${")
        };
        self.tokens().into_iter().all(|token| is_literal(token) || is_among(token, CONSTANT_TOKENS))
    }

    /// Python's grammar here accepts indentation that Python does not.
    fn misindented_row(self) -> Option<usize> {
        let column = |code: SyntaxNode<'t>| code.node.start_position().column;
        if !matches!(self.kind(), "module" | "block") {
            let is_branch = |part: &SyntaxNode<'t>| {
                matches!(part.kind(), "elif_clause" | "else_clause" | "except_clause" | "finally_clause")
            };
            let stray = self.parts().into_iter().filter(is_branch).find(|part| column(*part) != column(self));
            return stray.map(|part| part.rows().start);
        }
        let mut statements = self.children();
        statements.retain(|child| child.node.is_named() && !child.node.is_extra());
        let expected = match statements.first() {
            _ if self.kind() == "module" => 0,
            Some(first) => column(*first),
            None => return Some(self.rows().start),
        };
        let mut next_row = 0;
        for statement in statements {
            if statement.rows().start >= next_row && column(statement) != expected {
                return Some(statement.rows().start);
            }
            next_row = statement.rows().end;
        }
        None
    }
}

/// The rows of each function around `row`, outermost first.
pub fn enclosing_functions(path: &str, text: &str, row: usize) -> Vec<Range<usize>> {
    let Some(parsed) = Language::of(path).and_then(|language| Parsed::new(language, text)) else { return Vec::new() };
    let functions = parsed.all().into_iter().filter(|code| code.function_body().is_some());
    functions.map(|function| function.rows()).filter(|rows| rows.contains(&row)).collect()
}

/// `words` are separated by spaces.
pub fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|listed| listed == word)
}

/// The `items` that are left when each of `others` has cancelled one with the same key.
pub fn surplus<T: Copy, K: Eq + Hash>(items: &[T], others: &[T], key: impl Fn(T) -> K) -> Vec<T> {
    let mut counts: HashMap<K, usize> = HashMap::new();
    for other in others {
        *counts.entry(key(*other)).or_default() += 1;
    }
    let mut left = Vec::new();
    for item in items {
        match counts.get_mut(&key(*item)) {
            Some(count) if *count > 0 => *count -= 1,
            _ => left.push(*item),
        }
    }
    left
}

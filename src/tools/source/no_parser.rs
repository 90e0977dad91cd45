//! Stands in for `syntax` and `review` in a build without the feature `patches`.

use std::ops::Range;

use anyhow::{Result, bail};

use super::NO_PARSER;

/// No patch is offered unchecked.
pub fn check_edit(_path: &str, _before: &str, _after: &str) -> Result<()> {
    bail!(NO_PARSER)
}

/// An excerpt is then the lines around its own.
pub fn enclosing_functions(_path: &str, _text: &str, _row: usize) -> Vec<Range<usize>> {
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signal::Redactor;
    use crate::tools::source::{Source, TextEdit};

    #[test]
    fn code_is_shown_and_no_patch_is_drafted() {
        let folder = tempfile::TempDir::new().unwrap();
        std::fs::write(folder.path().join("a.py"), "a = 1\n").unwrap();
        let source = Source::open(folder.path()).unwrap();
        let redactor = Redactor::for_tests();
        assert_eq!(source.excerpt("a.py", 1, 200, &redactor).unwrap(), "a.py, lines 1-1 of 1:\na = 1");
        let edit = TextEdit { path: "a.py".into(), find: "1".into(), replace: "2".into() };
        assert_eq!(source.draft(&edit, &redactor).unwrap_err().to_string(), NO_PARSER);
    }
}

//! From a stack trace to the files of this tree.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Source, paths};
use crate::signal::clip;

const MAX_FRAMES: usize = 8;
const MAX_MENTIONS: usize = 1024;
const MAX_LOG_BYTES: usize = 1 << 20;

/// Folders that a build copies the code into.
const BUILD_ROOTS: [&str; 6] = ["app", "src", "code", "build", "workspace", "srv"];

static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"(?<traceback>Traceback \(most recent)",
        r"(?<cause>Caused by:)",
        r#"File \\?"(?<python>[^"\n]+?)\\?", line (?<python_line>[0-9]+)"#,
        r"(?<class>[\w$.]+)\.[\w$<>-]+\((?<java>[\w$-]+\.(?:java|kt|scala|groovy)):(?<java_line>[0-9]+)\)",
        r"(?<plain>[\w@.+~/\\-]+\.[A-Za-z]+):(?<plain_line>[0-9]+)",
    ];
    Regex::new(&forms.join("|")).expect("a constant pattern")
});

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    /// Relative to the root.
    pub path: String,
    pub line: usize,
}

impl Source {
    /// The places that `log_text` names and this tree has, innermost first.
    pub fn frames(&self, log_text: &str) -> Vec<Frame> {
        let mentions = mentions(clip(log_text, MAX_LOG_BYTES));
        if mentions.is_empty() {
            return Vec::new();
        }
        let listing = self.walk();
        let mut by_name: HashMap<&str, Vec<&str>> = HashMap::new();
        for (path, _) in listing.entries.iter().filter(|(path, kind)| !kind.is_dir() && !paths::is_library(path)) {
            by_name.entry(paths::file_name(path)).or_default().push(path);
        }
        let locate = |(logged, line): &(String, usize)| {
            let file = self.read(best_match(logged, by_name.get(paths::file_name(logged))?)?).ok()?;
            let lines = file.bytes.split_inclusive(|byte| *byte == b'\n').count();
            (1..=lines).contains(line).then_some(Frame { path: file.path, line: *line })
        };
        let mut frames = Vec::new();
        for frame in mentions.iter().filter_map(locate) {
            if !frames.contains(&frame) {
                frames.push(frame);
            }
            if frames.len() == MAX_FRAMES {
                break;
            }
        }
        frames
    }
}

/// Paths as they were logged, with their lines. Python prints its innermost frame last, and Java its first cause.
fn mentions(text: &str) -> Vec<(String, usize)> {
    let mut found = Vec::new();
    let mut trace_start = 0;
    let mut next = 0;
    for captures in MENTION.captures_iter(text) {
        if captures.name("traceback").is_some() {
            trace_start = found.len();
            next = found.len();
        } else if captures.name("cause").is_some() {
            next = trace_start;
        } else if let Some(place) = mentioned_place(&captures) {
            found.insert(if captures.name("python").is_some() { trace_start } else { next }, place);
            next += 1;
        }
        if found.len() == MAX_MENTIONS {
            break;
        }
    }
    found
}

fn mentioned_place(captures: &Captures<'_>) -> Option<(String, usize)> {
    let first = |names: &[&str]| names.iter().find_map(|name| captures.name(name)).map(|group| group.as_str());
    let file = first(&["python", "java", "plain"])?;
    let line = first(&["python_line", "java_line", "plain_line"])?.parse().ok()?;
    let path = match first(&["class"]).and_then(|class| class.rsplit_once('.')) {
        Some((package, _)) => format!("{}/{file}", package.replace('.', "/")),
        None => file.replace('\\', "/"),
    };
    (!paths::is_library(&path) && !path.split('/').any(|name| name == "..")).then_some((path, line))
}

/// The one file that shares the longest suffix with `logged`. A tie is no match: the wrong code misleads.
fn best_match<'f>(logged: &str, files: &[&'f str]) -> Option<&'f str> {
    let names: Vec<&str> = logged.rsplit('/').filter(|name| !["", "."].contains(name)).collect();
    let is_absolute = logged.starts_with('/') || logged.contains(":/");
    let score = |file: &'f str| {
        let shared = file.rsplit('/').zip(&names).take_while(|(ours, theirs)| ours == *theirs).count();
        let whole_file = shared == file.split('/').count();
        let fits = match names.get(shared) {
            None => true,
            Some(folder) => whole_file || (is_absolute && (shared > 1 || BUILD_ROOTS.contains(folder))),
        };
        fits.then_some(((shared, whole_file), file))
    };
    let mut scored: Vec<_> = files.iter().copied().filter_map(score).collect();
    scored.sort_unstable();
    let (best, file) = scored.pop()?;
    scored.last().is_none_or(|(second, _)| *second < best).then_some(file)
}

//! Which lines belong to the record before them: a stack trace, or the rest of a message.

use super::entry::Entry;
use super::levels::level_in;
use crate::signal::{Level, clip};

const PYTHON_START: &str = "Traceback (most recent call last):";
const PYTHON_GROUP_START: &str = "+ Exception Group Traceback";
const PYTHON_LINKS: [&str; 2] = ["During handling of the above exception", "The above exception was the direct cause"];
const GO_LINES: [&str; 7] =
    ["goroutine ", "created by ", "[signal ", "panic(", "runtime stack:", "exit status ", "...additional frames"];
/// What goes on after the frames in Java, Node, .NET, Ruby, PHP or Elixir.
const AFTER_FRAMES: [&str; 14] = [
    "Caused by:",
    "Emitted 'error' event",
    "Node.js v",
    "Stack backtrace:",
    " ---> ",
    "--- End of ",
    "Did you mean?",
    "Stack trace:",
    "[stacktrace]",
    "[previous exception]",
    "\"}",
    "Last message",
    "State: ",
    "Function: ",
];
const POSTGRESQL_PARTS: [&str; 5] = [" DETAIL:  ", " HINT:  ", " QUERY:  ", " CONTEXT:  ", " STATEMENT:  "];
const DOTNET_LEVELS: [&str; 6] = ["trce:", "dbug:", "info:", "warn:", "fail:", "crit:"];
const FAILURE_WORDS: [&str; 4] = ["error", "exception", "fail", "unhandled"];
/// How much of a line with no level is searched for one of those words.
const MAX_INTRODUCTION_BYTES: usize = 512;

/// Where in a trace a record's last line was.
#[derive(Clone, Copy, PartialEq)]
pub enum Trace {
    None,
    /// After an exception's name or one of its frames, in Java, Node, .NET, Ruby, PHP or Elixir.
    Frames,
    /// After the level and the category that .NET's console puts on a line of their own. The message comes next.
    DotNetHeader,
    /// After the `file:line` that Node prints for an uncaught error. The line of code comes next.
    NodeLocation,
    NodeExcerpt,
    /// Among Python's frames. The exception comes last.
    Python,
    PythonRaised,
    /// After the sentence that links two tracebacks.
    PythonLinked,
    Go,
    /// After `panicked at file:line:`. The message comes next.
    RustLocation,
    Rust,
}

impl Trace {
    /// For the first line of a record.
    pub fn begun_by(line: &str) -> Trace {
        if let Some(python) = python_start(line) {
            python
        } else if line.starts_with("panic: ") || line.starts_with("fatal error: ") || is_goroutine(line) {
            Trace::Go
        } else if line.starts_with("thread '") && line.contains(" panicked at ") {
            if line.ends_with(':') { Trace::RustLocation } else { Trace::Rust }
        } else if starts_with_any(line, &["Exception in thread ", "Unhandled exception. ", "** ("])
            || is_frame(line)
            || exception_name(line).is_some()
            || (has_ruby_location(line) && line.ends_with(')'))
        {
            Trace::Frames
        } else if is_dotnet_header(line) {
            Trace::DotNetHeader
        } else if is_node_location(line) {
            Trace::NodeLocation
        } else {
            Trace::None
        }
    }

    /// The state after `line`, if it belongs to `record`.
    pub fn continued_by(self, line: &str, record: &Entry) -> Option<Trace> {
        // One space is how some loggers pad ` INFO`.
        let indented = line.starts_with('\t') || line.starts_with("  ");
        match self {
            Trace::None if is_frame(line) => Some(Trace::Frames),
            Trace::None if is_goroutine(line) => Some(Trace::Go),
            Trace::None if line.contains(":  ") && POSTGRESQL_PARTS.iter().any(|it| line.contains(it)) => Some(self),
            Trace::None if indented => (record.level >= Some(Level::Warn) && level_in(line).is_none()).then_some(self),
            Trace::None if starts_with_any(line, &["Stack trace:", "[stacktrace]", "** ("]) => {
                introduces_trace(record).then_some(Trace::Frames)
            }
            Trace::None => {
                // A bare `Error:` is as often a log line of its own.
                let named = || exception_name(line).filter(|name| *name != "Error").map(|_| Trace::Frames);
                let trace = python_start(line).or_else(named)?;
                introduces_trace(record).then_some(trace)
            }
            Trace::NodeLocation => Some(Trace::NodeExcerpt),
            Trace::DotNetHeader => indented.then_some(Trace::Frames),
            Trace::RustLocation => Some(Trace::Rust),
            Trace::PythonLinked => python_start(line),
            _ if indented => Some(self),
            Trace::NodeExcerpt if line.trim_start().starts_with('^') => Some(self),
            Trace::NodeExcerpt => exception_name(line).map(|_| Trace::Frames),
            Trace::Frames if line.starts_with("Next ") && line.contains(".php:") => Some(self),
            Trace::Frames => (is_frame(line) || line == "}" || starts_with_any(line, &AFTER_FRAMES)).then_some(self),
            Trace::Python => leading_name(line).map(|_| Trace::PythonRaised),
            Trace::PythonRaised => starts_with_any(line, &PYTHON_LINKS).then_some(Trace::PythonLinked),
            Trace::Go => (starts_with_any(line, &GO_LINES) || is_go_call(line)).then_some(self),
            Trace::Rust => starts_with_any(line, &["stack backtrace:", "note: ", " right: "]).then_some(self),
        }
    }
}

fn starts_with_any(line: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| line.starts_with(start))
}

/// A crash after an ordinary line is a record of its own, or it would pass as that line's `info`.
fn introduces_trace(record: &Entry) -> bool {
    if record.body.ends_with(':') {
        return true;
    }
    match record.level {
        Some(level) => level >= Level::Warn,
        None => {
            let start = clip(&record.body, MAX_INTRODUCTION_BYTES).to_ascii_lowercase();
            FAILURE_WORDS.iter().any(|word| start.contains(word))
        }
    }
}

fn python_start(line: &str) -> Option<Trace> {
    if line.starts_with(PYTHON_START) {
        Some(Trace::Python)
    } else {
        // A group indents its exceptions too.
        line.trim_ascii_start().starts_with(PYTHON_GROUP_START).then_some(Trace::PythonRaised)
    }
}

fn is_frame(line: &str) -> bool {
    is_at_frame(line) || is_php_frame(line) || (line.ends_with('\'') && has_ruby_location(line))
}

/// `#1 /srv/index.php(12): run()`, or as Xdebug logs it.
fn is_php_frame(line: &str) -> bool {
    let after_number = line.strip_prefix('#').map(|rest| rest.trim_start_matches(|digit: char| digit.is_ascii_digit()));
    after_number.is_some_and(|rest| starts_with_any(rest, &[" /", " {main}", " [internal function]", " phar://"]))
        || (line.starts_with(['[', 'P']) && (line.ends_with("PHP Stack trace:") || line.contains("PHP  ")))
}

/// `basket.rb:41:in 'total'`, at the start or after `from`.
fn has_ruby_location(line: &str) -> bool {
    let line = line.trim_ascii_start();
    let first = line.strip_prefix("from ").unwrap_or(line).split(' ').next().unwrap_or_default();
    first.strip_suffix(":in").is_some_and(|location| location.ends_with(|last: char| last.is_ascii_digit()))
}

/// `fail: Shop.Orders[12]`, perhaps after a time.
fn is_dotnet_header(line: &str) -> bool {
    let Some((rest, id)) = line.strip_suffix(']').and_then(|line| line.rsplit_once('[')) else { return false };
    let level = rest.rsplit(' ').nth(1).unwrap_or_default();
    id.parse::<i32>().is_ok() && DOTNET_LEVELS.iter().any(|known| level.ends_with(known))
}

/// A system logger may have removed the indent.
fn is_at_frame(line: &str) -> bool {
    let Some(frame) = line.trim_ascii_start().strip_prefix("at ") else { return false };
    line.starts_with([' ', '\t']) || frame.split_once('(').is_some_and(|(call, _)| is_qualified(call))
}

fn is_qualified(call: &str) -> bool {
    call.contains('.') && !call.contains([' ', '\t', '"'])
}

/// A dotted name that is the whole line, or is followed by `: message` or by Node's ` [CODE]: message`.
fn leading_name(line: &str) -> Option<&str> {
    let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'$');
    let (name, rest) = line.split_at(line.bytes().take_while(in_name).count());
    let ends = matches!(rest, "" | ":") || rest.starts_with(": ") || rest.starts_with(" [ERR_");
    (ends && name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')).then_some(name)
}

fn exception_name(line: &str) -> Option<&str> {
    leading_name(line).filter(|name| ["Exception", "Error", "Throwable"].iter().any(|end| name.ends_with(end)))
}

fn is_goroutine(line: &str) -> bool {
    line.starts_with("goroutine ") && line.ends_with("]:")
}

fn is_go_call(line: &str) -> bool {
    line.ends_with(')') && line.split_once('(').is_some_and(|(call, _)| is_qualified(call))
}

fn is_node_location(line: &str) -> bool {
    starts_with_any(line, &["/", "file://", "node:"])
        && line.rsplit_once(':').is_some_and(|(file, number)| {
            let is_script = [".js", ".mjs", ".cjs", ".ts"].iter().any(|end| file.ends_with(end));
            (is_script || file.starts_with("node:")) && number.parse::<u32>().is_ok()
        })
}

//! Writing results. `println!` would panic on a closed pipe.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::report::{Tone, columns, printable, printable_lines};

pub fn line(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Text of several lines. Only its line breaks and tabs reach the terminal as they are.
pub fn block(text: &str) -> Result<()> {
    Ok(io::stdout().write_all(printable_lines(text).as_bytes())?)
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string(value)?)
}

/// Each element of an array, on a line of its own.
pub fn json_lines(array: &serde_json::Value) -> Result<()> {
    array.as_array().into_iter().flatten().try_for_each(json)
}

pub fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    block(&columns(head, rows))
}

pub fn style(tone: Tone) -> Style {
    match tone {
        Tone::Good => AnsiColor::Green.on_default(),
        Tone::Bad => AnsiColor::Red.on_default(),
        Tone::Waiting => AnsiColor::Yellow.on_default(),
        Tone::Busy => AnsiColor::Cyan.on_default(),
        Tone::Quiet => Style::new().dimmed(),
    }
}

/// The text, made printable; in that style on a terminal, unless `NO_COLOR` is set.
pub fn paint(style: Style, text: &str) -> String {
    static IN_COLOUR: LazyLock<bool> = LazyLock::new(|| {
        let variable = |name: &str| std::env::var_os(name).unwrap_or_default();
        io::stdout().is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
    });
    if *IN_COLOUR { format!("{style}{}{style:#}", printable(text)) } else { printable(text) }
}

/// An Event's topic, in a column of its own, and its words.
pub fn news(topic: &str, tone: Tone, text: &str) -> String {
    let text = if tone == Tone::Quiet { paint(style(tone), text) } else { printable(text) };
    format!("{}  {text}", paint(style(tone).bold(), &format!("{topic:<8}")))
}

pub fn heading(title: &str) -> Result<()> {
    line(format!("\n{}", paint(Style::new().bold(), title)))
}

/// Shown on a terminal only.
pub fn progress(message: &'static str, total: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {percent}%").unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total).with_style(style).with_message(message).with_finish(ProgressFinish::AndClear)
}

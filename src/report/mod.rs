//! The log in words, figures and pictures. No I/O.

mod chart;
mod events;
mod incident;
mod kpi;
mod map;
mod plots;
mod post_mortem;
mod stages;
mod status;

pub use events::{Tone, describe, event_line, event_text, topic};
pub use incident::IncidentReport;
pub use kpi::Kpis;
pub use post_mortem::{Format, post_mortem};
pub use stages::{Period, periods};
pub use status::{Connection, Cooling, Open, Source, Status, queue_line};

/// Telemetry must not be able to move the cursor, or begin a line of its own.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'), " ")
}

/// Text of several lines, each with its line break. Only those and its tabs stay as they are.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(|line| line.split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n").collect()
}

/// Columns as wide as their contents; the last one runs on.
pub fn columns<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> =
        [head.map(String::from)].into_iter().chain(rows).map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default());
    let mut text = String::new();
    for row in &rows {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.chars().count()))
            .collect();
        text += cells.join("  ").trim_end();
        text += "\n";
    }
    text
}

#[cfg(test)]
mod tests;

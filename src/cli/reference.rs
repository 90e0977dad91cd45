//! The pages of `docs/reference/` that are made from the source.

mod commands;
mod events;
mod routes;
mod settings;

use crate::counters;

/// Each page's file name and text. `command` is the whole command line.
pub fn pages(command: clap::Command) -> [(&'static str, String); 5] {
    [
        ("commands.md", page("Commands", "the commands' own help", &commands::text(command))),
        ("settings.md", page("Settings", "`config/reference.toml`", &settings::text())),
        ("events.md", page("Events", "the Events' types", &events::text())),
        ("routes.md", page("Routes", "the tables of routes", &routes::text())),
        ("metrics.md", page("Metrics", "the table of metrics", &metrics())),
    ]
}

fn page(title: &str, source: &str, text: &str) -> String {
    let notice = format!("<!-- Made from {source} by `sentinel generate reference docs/reference`. -->");
    format!("{notice}\n\n# {title}\n\n{}\n", text.trim_end())
}

/// With no rows, it is left out.
fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let cell = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|");
    let rows: String = rows.into_iter().map(|row| format!("| {} |\n", row.map(cell).join(" | "))).collect();
    if rows.is_empty() {
        return String::new();
    }
    format!("| {} |\n|{}\n{rows}\n", heads.join(" | "), "---|".repeat(N))
}

/// Such as `` `low`, `high` ``.
fn code_list<T: std::fmt::Display>(words: impl IntoIterator<Item = T>) -> String {
    words.into_iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

fn metrics() -> String {
    let row = |metric: counters::Description| {
        [format!("`{}`", metric.name), metric.kind.into(), code_list(metric.labels), metric.help.into()]
    };
    let rows = table(["Metric", "Type", "Labels", "Meaning"], counters::descriptions().into_iter().map(row));
    format!("`GET /metrics` on `listen.admin` gives these, and needs no token.\n\n{rows}")
}

#[cfg(test)]
mod tests;

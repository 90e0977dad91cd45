//! Gives every service another name, so that nothing can pass by knowing one.

use std::collections::BTreeMap;

use fastrand::Rng;
use toml::{Table, Value};

/// Their values name other things, which may be spelt like a service.
const OTHER_NAMES: [&str; 11] =
    ["title", "tool", "steps", "check", "rule", "metric", "kind", "ends", "begins", "during", "subset"];

type Names = BTreeMap<String, String>;

pub fn services(tree: Table, seed: u64) -> Table {
    let mut names = Names::new();
    let mut rng = Rng::with_seed(seed);
    for old in tree.get("service").and_then(Value::as_table).into_iter().flat_map(|services| services.keys()) {
        let new = std::iter::repeat_with(|| made_up(&mut rng)).find(|new| names.values().all(|taken| taken != new));
        names.extend(new.map(|new| (old.clone(), new)));
    }
    in_table(tree, "", &names)
}

fn made_up(rng: &mut Rng) -> String {
    let letters = ["bdfgklmnprstvz", "aeiou"].into_iter().cycle().take(7);
    letters.filter_map(|choices| rng.choice(choices.as_bytes()).map(|letter| char::from(*letter))).collect()
}

fn in_table(table: Table, own_key: &str, names: &Names) -> Table {
    let entry = |(key, value): (String, Value)| {
        let value = in_value(value, &key, names);
        match names.get(&key) {
            Some(new) if own_key == "service" => (new.clone(), value),
            _ => (key, value),
        }
    };
    table.into_iter().map(entry).collect()
}

fn in_value(value: Value, key: &str, names: &Names) -> Value {
    match value {
        Value::Table(table) => Value::Table(in_table(table, key, names)),
        Value::Array(items) => Value::Array(items.into_iter().map(|item| in_value(item, key, names)).collect()),
        Value::String(text) if !OTHER_NAMES.contains(&key) => Value::String(in_text(&text, names)),
        other => other,
    }
}

/// Whole words only: with a service `db`, `db.client.connections` and `restart-db` stay as they are.
fn in_text(text: &str, names: &Names) -> String {
    let is_break = |letter: char| !letter.is_alphanumeric() && !"._-".contains(letter);
    let renamed = |piece: &str| {
        let word = piece.trim_end_matches(is_break);
        names.get(word).map_or_else(|| piece.to_string(), |new| piece.replacen(word, new, 1))
    };
    text.split_inclusive(is_break).map(renamed).collect()
}

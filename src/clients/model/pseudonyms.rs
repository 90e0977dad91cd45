//! Stands short names in for addresses and ids on the way to a model, and puts them back in its reply.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value as Json;

/// No match is followed by a digit, which would run into the number of its name.
static PRIVATE: LazyLock<Regex> = LazyLock::new(|| {
    let group = "[0-9a-f]{1,4}";
    let v4 = r"[0-9]+(?:\.[0-9]+){3}";
    let full = format!(r"\b(?:{group}:){{7}}{group}\b");
    let short = format!(r"(?:\b{group}(?::{group}){{0,6}}|\B)::(?:(?:{group}:){{0,6}}(?:{v4}|{group})\b|\B)");
    let uuid = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12,}";
    Regex::new(&format!("(?i-u){uuid}|{full}|{short}|{v4}|[0-9a-f]{{16,}}")).expect("a constant pattern")
});

/// A name, and the letter before it.
static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i-u)([a-z]?)(i[pd]-[0-9]+)").expect("a constant pattern"));

/// Digits alone are a count or a time, unless there are as many as a trace id has.
const DIGITS_OF_AN_ID: usize = 32;

#[derive(Default)]
pub struct Pseudonyms {
    /// What looks like a name in the text as it came.
    taken: HashSet<String>,
    last_numbers: HashMap<&'static str, usize>,
    names: HashMap<String, String>,
    originals: HashMap<String, String>,
    /// Names that were sent joined to a letter, with that letter. Any other such word, as `grid-1`, is the model's own.
    joined: HashSet<String>,
}

/// None for what only looks private: `Db::add`, a browser's version, a time in nanoseconds.
fn kind_of(found: &str) -> Option<&'static str> {
    let digits = found.bytes().filter(u8::is_ascii_digit).count();
    if found.contains(':') {
        (digits > 0).then_some("ip")
    } else if found.contains('.') {
        found.split('.').all(|part| part.parse::<u8>().is_ok()).then_some("ip")
    } else {
        (digits < found.len() || digits >= DIGITS_OF_AN_ID).then_some("id")
    }
}

impl Pseudonyms {
    /// `texts` are all that will be hidden.
    pub fn avoiding(texts: &[&str]) -> Pseudonyms {
        let found = texts.iter().flat_map(|text| NAME.captures_iter(text));
        Pseudonyms { taken: found.map(|found| found[2].to_ascii_lowercase()).collect(), ..Pseudonyms::default() }
    }

    pub fn hide(&mut self, text: &str) -> String {
        let hidden = PRIVATE.replace_all(text, |found: &Captures| match kind_of(&found[0]) {
            Some(kind) => self.name_for(kind, &found[0]),
            None => found[0].to_string(),
        });
        let joined = NAME.captures_iter(&hidden).filter(|found| !found[1].is_empty());
        self.joined.extend(joined.map(|found| found[0].to_string()));
        hidden.into_owned()
    }

    fn name_for(&mut self, kind: &'static str, original: &str) -> String {
        if let Some(name) = self.names.get(original) {
            return name.clone();
        }
        let number = self.last_numbers.entry(kind).or_default();
        let name = loop {
            *number += 1;
            let name = format!("{kind}-{number}");
            if !self.taken.contains(&name) {
                break name;
            }
        };
        self.names.insert(original.into(), name.clone());
        self.originals.insert(name.clone(), original.into());
        name
    }

    pub fn restore(&self, json: &mut Json) {
        match json {
            Json::String(text) => *text = self.restored(text),
            Json::Array(items) => {
                for item in items {
                    self.restore(item);
                }
            }
            Json::Object(members) => {
                for member in members.values_mut() {
                    self.restore(member);
                }
            }
            _ => {}
        }
    }

    fn restored(&self, text: &str) -> String {
        let restored = NAME.replace_all(text, |found: &Captures| {
            let is_ours = found[1].is_empty() || self.joined.contains(&found[0]);
            match self.originals.get(&found[2].to_ascii_lowercase()) {
                Some(original) if is_ours => format!("{}{original}", &found[1]),
                _ => found[0].to_string(),
            }
        });
        restored.into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_ids_go_out_as_names_and_come_back() {
        for (text, sent) in [
            ("10.0.0.1:5432 → 10.0.0.12, then 10.0.0.1.", "ip-1:5432 → ip-2, then ip-1."),
            ("[2001:db8::1]:443 source:fe80::1%eth0 ::1", "[ip-1]:443 source:ip-2%eth0 ip-3"),
            ("::ffff:192.0.2.7 2001:db8:0:0:0:0:0:A 2001:db8::/32", "ip-1 ip-2 ip-3/32"),
            ("order 3F2B8C1E-7A44-4D09-9E51-0C6D2A7B9F10 req_00f1a2b3c4d5e6f7", "order id-1 req_id-2"),
            ("ip-1 and IP-2 are not 10.0.0.1", "ip-1 and IP-2 are not ip-3"),
            (r"refused\n10.0.0.1 0x00007f1a2b3c4d5e", r"refused\nip-1 0xid-1"),
        ] {
            let mut pseudonyms = Pseudonyms::avoiding(&[text]);
            assert_eq!(pseudonyms.hide(text), sent);
            assert_eq!(pseudonyms.restored(sent), text);
        }
    }

    #[test]
    fn look_alikes_stay() {
        let text = "12:30:45.123 u64::MAX Db::add a :: b v1.2.3 120.0.6099.71 1767225600000000000 commit 4be91c07";
        assert_eq!(Pseudonyms::avoiding(&[text]).hide(text), text);
    }

    #[test]
    fn only_names_that_were_given_are_restored() {
        let mut pseudonyms = Pseudonyms::default();
        assert_eq!(pseudonyms.hide("10.0.0.1"), "ip-1");
        assert_eq!(pseudonyms.restored("IP-1, ip-10, zip-1, id-1"), "10.0.0.1, ip-10, zip-1, id-1");
    }
}

//! Log lines by the statement that wrote them. An error pattern fires when it is new, or comes far
//! more often than it usually does.

mod counts;
mod variants;

use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::buckets::KEPT;
use super::{Budget, Firing};
use crate::domain::{Bucket, LogEvidence, bucket_of, bucket_start};
use crate::signal::{Level, Record, Time, clip};
use counts::Counts;
use variants::Variants;

/// A line's first words say which statement wrote it; the rest is payload.
const WORDS: usize = 12;
const LOOKED_AT_BYTES: usize = 256;
const EXAMPLE_BYTES: usize = 240;
const ERROR_EXAMPLE_BYTES: usize = 2000;
/// So that one service's noise leaves room for the others.
const MAX_A_SERVICE: usize = 2500;
const KEEP_ERRORS: Duration = Duration::from_secs(7 * 86_400);
const KEEP_OTHERS: Duration = Duration::from_secs(2000);
const KEEP_RARE: Duration = Duration::from_secs(60);

const MINUTE: Bucket = 6;
/// Until a service has logged this long, every pattern is new and none is news.
const WARM_UP: Bucket = 2 * MINUTE;
/// Lines a minute that make a new pattern more than a mishap, and the fewest that make a burst.
const NEW_BAR: u32 = 5;
const BURST_BAR: u32 = 20;
/// A burst is this many times the usual minute, and this many times the busy one.
const TIMES_USUAL: u32 = 5;
const TIMES_BUSY: u32 = 3;
const ACCEPT: Duration = Duration::from_secs(6 * 3600);

const LETTER: u8 = 1;
const DIGIT: u8 = 2;
const JOINER: u8 = 4;
static CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0);
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'a'..=b'z' | b'A'..=b'Z' | 0x80.. => LETTER,
            b'0'..=b'9' => DIGIT,
            b'_' | b'.' | b'#' | b'-' => JOINER,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

/// `Class#53` and `file.go:53` name a statement better than any word.
fn is_location(word: &[u8]) -> bool {
    let digits = word.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let Some((mark, name)) = word[..word.len() - digits].split_last() else { return false };
    let is_name = name.first().is_some_and(u8::is_ascii_alphabetic)
        && name.iter().all(|byte| byte.is_ascii_alphabetic() || b"_.".contains(byte));
    (1..=4).contains(&digits) && is_name && (*mark == b'#' || (*mark == b':' && name.contains(&b'.')))
}

/// Writes the line's first words that hold no digit.
#[inline]
pub fn write_template(body: &str, out: &mut Vec<u8>) {
    let (line, mut at, mut words) = (clip(body, LOOKED_AT_BYTES).as_bytes(), 0, 0);
    // Words that stand as they will in the template are copied together.
    let mut run = 0..0;
    out.clear();
    while at < line.len() && words < WORDS && line[at] != b'\n' {
        let (start, mut classes) = (at, 0);
        while let Some(class) = line.get(at).map(|byte| CLASSES[usize::from(*byte)]).filter(|class| *class != 0) {
            (classes, at) = (classes | class, at + 1);
        }
        if classes != 0 && line.get(at) == Some(&b':') && line.get(at + 1).is_some_and(u8::is_ascii_digit) {
            (classes, at) =
                (classes | DIGIT, at + 1 + line[at + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count());
        }
        let word = &line[start..at];
        if classes & LETTER != 0 && (classes & DIGIT == 0 || is_location(word)) && !word.starts_with(b"redacted-") {
            if run.is_empty() {
                run.start = start;
            } else if start != run.end + 1 || line[run.end] != b' ' {
                out.extend_from_slice(&line[run.clone()]);
                out.push(b' ');
                run.start = start;
            }
            run.end = at;
            words += 1;
        }
        // A space after a word is passed over at once.
        at += usize::from(classes == 0 || line.get(at) == Some(&b' '));
    }
    out.extend_from_slice(&line[run]);
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Template {
    pub text: Box<str>,
    is_error: bool,
    example: String,
    first: Bucket,
    counts: Counts,
    /// When its last line was received.
    pub received: Time,
    /// While it fires: the lines a minute that it went past.
    bar: u32,
    firing: Option<Firing>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Templates {
    all: HashMap<u64, Template>,
    first_logged: Option<Bucket>,
    /// Error patterns that have new lines, or are firing.
    unjudged: std::collections::BTreeSet<u64>,
    variants: Variants,
}

impl Templates {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// A line that a rule matched is evidence, but the rule alone says when it is a fault.
    #[inline]
    pub fn observe(
        &mut self,
        record: &Record,
        received: Time,
        is_ruled: bool,
        scratch: &mut Vec<u8>,
        room: &mut Budget,
    ) {
        write_template(if record.body.is_empty() { record.name } else { record.body }, scratch);
        let (is_error, bucket) = (record.level >= Level::Error, bucket_of(record.time.min(received)));
        let mut id = xxh3_64_with_seed(scratch, is_error.into());
        let mut merged = Vec::new();
        if is_error && !self.all.contains_key(&id) {
            merged = self.variants.generalize(scratch, &mut self.all);
            id = xxh3_64_with_seed(scratch, is_error.into());
        }
        self.first_logged = Some(self.first_logged.map_or(bucket, |first| first.min(bucket)));
        let held = self.all.len();
        let template = match self.all.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if !is_error && held >= MAX_A_SERVICE => return room.refused += 1,
            Entry::Vacant(_) if !if is_error { room.take(held) } else { room.take_spare(held) } => return,
            Entry::Vacant(new) => {
                let (text, counts) = (String::from_utf8_lossy(scratch).into(), Counts::default());
                new.insert(Template {
                    text,
                    is_error,
                    example: String::new(),
                    first: bucket,
                    counts,
                    received,
                    bar: 0,
                    firing: None,
                })
            }
        };
        for variant in merged {
            template.first = template.first.min(variant.first);
            for (bucket, count) in variant.counts.iter() {
                template.counts.add(bucket, count);
            }
        }
        if bucket > template.counts.newest() || template.example.is_empty() {
            let trace =
                record.attributes.text("exception.stacktrace").filter(|_| is_error).map(|trace| format!("\n{trace}"));
            let whole = format!("{}{}", clip(record.body, ERROR_EXAMPLE_BYTES), trace.unwrap_or_default());
            template.example = clip(&whole, if is_error { ERROR_EXAMPLE_BYTES } else { EXAMPLE_BYTES }).into();
        }
        template.counts.add(bucket, 1);
        template.received = received;
        if is_error && !is_ruled {
            self.unjudged.insert(id);
        }
    }

    /// The errors that are new or in a burst, each with whether it is new.
    pub fn surging(&self) -> impl Iterator<Item = (&Template, bool)> {
        let surging = self.unjudged.iter().filter_map(|id| self.all.get(id)).filter(|it| it.firing.is_some());
        surging.map(|template| (template, template.bar == NEW_BAR))
    }

    pub fn error(&self, text: &str) -> Option<&Template> {
        self.all.get(&xxh3_64_with_seed(text.as_bytes(), true.into()))
    }

    pub(super) fn advance(&mut self, service_heard: Time, now: Time) {
        let first_logged = self.first_logged.unwrap_or_default();
        self.unjudged.retain(|id| {
            let Some(template) = self.all.get_mut(id) else { return false };
            template.advance(first_logged, service_heard, now);
            template.firing.is_some()
        });
    }

    /// An error stays known for a week; any other pattern, while it can be evidence. When room is short,
    /// what came just once goes too. Returns how many went for that reason.
    pub fn prune(&mut self, now: Time, is_short_of_room: bool) -> u64 {
        let (is_short_of_room, mut shed) = (is_short_of_room || self.all.len() >= MAX_A_SERVICE, 0);
        self.all.retain(|_, it| {
            let idle = now.since(it.received);
            let is_rare = it.counts.len() <= 1 && idle > if it.is_error { KEEP_OTHERS } else { KEEP_RARE };
            let must_go = is_short_of_room && is_rare && it.firing.is_none();
            shed += u64::from(must_go);
            !must_go && idle < if it.is_error { KEEP_ERRORS } else { KEEP_OTHERS }
        });
        shed
    }

    /// Leaves `level` patterns. What fires stays longest, then what has come more than once, then errors.
    pub fn shed(&mut self, level: usize) -> u64 {
        let excess = self.all.len().saturating_sub(level);
        if excess > 0 {
            let worth = |it: &Template| (it.firing.is_some(), it.counts.len() > 1, it.is_error, it.received);
            let mut ranked: Vec<_> = self.all.iter().map(|(id, template)| (worth(template), *id)).collect();
            ranked.select_nth_unstable(excess - 1);
            ranked[..excess].iter().for_each(|(_, id)| drop(self.all.remove(id)));
        }
        excess as u64
    }

    pub fn evidence(&self, service: &str) -> impl Iterator<Item = LogEvidence> {
        self.all.values().map(move |it| LogEvidence {
            service: service.into(),
            template: it.text.to_string(),
            is_error: it.is_error,
            buckets: it.counts.iter().collect(),
            example: it.example.clone(),
        })
    }
}

impl Template {
    /// Its lines in the minute before a time of receipt.
    pub fn in_minute_before(&self, time: Time) -> u32 {
        self.in_minute_to(self.bucket_at(time))
    }

    /// How many times the bar that is. Under a half, a surge is over.
    pub fn times_bar(&self, time: Time) -> f64 {
        f64::from(self.in_minute_before(time)) / f64::from(self.bar.max(NEW_BAR))
    }

    /// The first of its lines in its last minute, and the end of the last.
    pub fn last_minute(&self) -> (Time, Time) {
        let newest = self.counts.newest();
        let first = self.counts.iter().map(|(bucket, _)| bucket).find(|bucket| bucket + MINUTE > newest);
        (bucket_start(first.unwrap_or(newest)), bucket_start(newest + 1))
    }

    /// Whether its lines came in most of its last minute.
    pub fn has_lasted(&self) -> bool {
        let newest = self.counts.newest();
        self.counts.iter().rev().take_while(|(bucket, _)| bucket + MINUTE > newest).count() > MINUTE as usize / 2
    }

    pub fn headline(&self) -> &str {
        clip(self.example.lines().next().unwrap_or_default(), EXAMPLE_BYTES)
    }

    /// The bucket that its lines have reached at a time of receipt, however late they arrive.
    fn bucket_at(&self, time: Time) -> Bucket {
        self.counts.newest() + bucket_of(time).saturating_sub(bucket_of(self.received))
    }

    fn in_minute_to(&self, last: Bucket) -> u32 {
        let minute = self
            .counts
            .iter()
            .rev()
            .skip_while(|(bucket, _)| *bucket > last)
            .take_while(|(bucket, _)| bucket + MINUTE > last);
        minute.fold(0, |sum, (_, count)| sum.saturating_add(count))
    }

    fn advance(&mut self, first_logged: Bucket, service_heard: Time, now: Time) {
        let newest = self.counts.newest();
        let is_new = self.first >= first_logged + WARM_UP && newest < self.first + 5 * MINUTE;
        // A pattern has stopped only if the service has been heard since.
        let as_of = if self.firing.is_some() { self.bucket_at(service_heard) } else { newest };
        let count = self.in_minute_to(as_of);
        let is_over = |firing: Firing| count * 2 < self.bar || now.since(firing.began) > ACCEPT;
        let fires = match self.firing {
            Some(firing) => !is_over(firing),
            None if newest < first_logged + WARM_UP || count < NEW_BAR => false,
            None => {
                let minutes = ((newest - first_logged).min(KEPT - MINUTE) / MINUTE).max(1);
                let mut earlier: Vec<u32> =
                    (1..=minutes).map(|back| self.in_minute_to(newest - back * MINUTE)).collect();
                earlier.sort_unstable();
                let [usual, busy] = [earlier.len() / 2, earlier.len() * 9 / 10].map(|rank| earlier[rank]);
                self.bar = if is_new {
                    NEW_BAR
                } else {
                    BURST_BAR.max(usual.saturating_mul(TIMES_USUAL)).max(busy.saturating_mul(TIMES_BUSY))
                };
                count >= self.bar
            }
        };
        if fires {
            Firing::raise(&mut self.firing, now);
        } else {
            self.firing = None;
        }
    }
}

#[cfg(test)]
mod tests;

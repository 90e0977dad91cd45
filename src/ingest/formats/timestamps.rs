//! Times as senders and loggers spell them. One without a zone is in its writer's, or else UTC.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use serde_json::Value as Json;

use crate::signal::Time;

const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// A stamp without a year may be this far ahead, since its zone is unknown.
const MAX_AHEAD: Duration = Duration::from_secs(24 * 60 * 60);
/// Far enough to find the last 29 February.
const MAX_YEARS_BACK: i16 = 8;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// Hours east of UTC.
const ZONES: [(&str, i32); 17] = [
    ("Z", 0),
    ("UT", 0),
    ("UTC", 0),
    ("GMT", 0),
    ("CET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
    ("JST", 9),
    ("KST", 9),
    ("EST", -5),
    ("EDT", -4),
    ("CDT", -5),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
];
/// Each names several zones. No time is better than one that is hours out.
const AMBIGUOUS_ZONES: [&str; 3] = ["CST", "IST", "BST"];

/// Supplies what a stamp leaves out.
#[derive(Clone, Copy)]
pub struct Calendar<'a> {
    pub now: Time,
    pub zone: &'a TimeZone,
}

pub fn parse(text: &str) -> Option<Time> {
    parse_in(text, &TimeZone::UTC)
}

pub fn from_json(value: &Json) -> Option<Time> {
    from_json_in(value, &TimeZone::UTC)
}

/// Reads a whole string. `01/02/2026` could be either of two days, so it gives `None`.
fn parse_in(text: &str, zone: &TimeZone) -> Option<Time> {
    let text = text.trim();
    let mut scan = Scan(text);
    let Some(stamp) = scan.stamp() else { return epoch(text) };
    // A zone's name may follow its offset: Go's `+0100 CET`, a mail's `+0100 (CET)`, Java's `+01:00[Europe/Paris]`.
    let complete = scan.0.is_empty() || (stamp.offset.is_some() && scan.0.starts_with([' ', '[']));
    if complete { stamp.in_year(stamp.year?, zone) } else { None }
}

/// Reads a string or a number. The start of 1970 and anything before it stand for "never", and give `None`.
pub fn from_json_in(value: &Json, zone: &TimeZone) -> Option<Time> {
    let time = match value {
        Json::String(text) => parse_in(text, zone),
        Json::Number(number) => match number.as_i64() {
            Some(whole) => by_magnitude(whole, 0),
            // A float's shortest decimal form is what the sender wrote; multiplying would add noise.
            None => epoch(&number.as_f64()?.to_string()),
        },
        _ => None,
    };
    time.filter(|time| !time.is_unset())
}

/// The date and time of day that `text` starts with, and what follows.
pub fn prefix<'t>(text: &'t str, calendar: Calendar) -> Option<(Time, &'t str)> {
    let mut scan = Scan(text);
    let stamp = scan.stamp().filter(|stamp| stamp.clock.is_some())?;
    Some((stamp.near(calendar)?, scan.0))
}

/// As [`prefix`], for klog's `0102 03:04:05.678901`.
pub fn klog_prefix<'t>(text: &'t str, calendar: Calendar) -> Option<(Time, &'t str)> {
    let mut scan = Scan(text);
    let (month, day) = (scan.number(2, 2)?, scan.number(2, 2)?);
    scan.one_of(" ")?;
    let stamp = Stamp { clock: Some(scan.clock()?), ..Stamp::on(None, month, day) };
    Some((stamp.near(calendar)?, scan.0))
}

fn epoch(text: &str) -> Option<Time> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    by_magnitude(whole.parse().ok()?, billionths(fraction))
}

/// Seconds, milliseconds, microseconds or nanoseconds: whichever gives a date in our age.
fn by_magnitude(whole: i64, billionths: i32) -> Option<Time> {
    let unit = match whole.checked_ilog10().unwrap_or(0) {
        0..=10 => NANOS_PER_SECOND,
        11..=13 => 1_000_000,
        14..=16 => 1_000,
        _ => 1,
    };
    whole.checked_mul(unit)?.checked_add(i64::from(billionths) * unit / NANOS_PER_SECOND).map(Time::from_nanos)
}

fn billionths(digits: &str) -> i32 {
    digits.bytes().chain(std::iter::repeat(b'0')).take(9).fold(0, |sum, digit| sum * 10 + i32::from(digit - b'0'))
}

#[derive(Clone, Copy, Default)]
struct Clock {
    hour: i16,
    minute: i16,
    second: i16,
    nanos: i32,
}

#[derive(Clone, Copy)]
struct Stamp {
    year: Option<i16>,
    month: i16,
    day: i16,
    clock: Option<Clock>,
    /// Seconds east of UTC.
    offset: Option<i32>,
}

impl Stamp {
    fn on(year: Option<i16>, month: i16, day: i16) -> Stamp {
        Stamp { year, month, day, clock: None, offset: None }
    }

    fn in_year(self, year: i16, zone: &TimeZone) -> Option<Time> {
        let Clock { hour, minute, second, nanos } = self.clock.unwrap_or_default();
        let second = if second == 60 { 59 } else { second };
        // Each of these was read from at most two digits.
        let [month, day, hour, minute, second] = [self.month, self.day, hour, minute, second].map(|part| part as i8);
        let civil = DateTime::new(year, month, day, hour, minute, second, nanos).ok()?;
        let instant = match self.offset {
            Some(seconds) => Offset::from_seconds(seconds).ok()?.to_timestamp(civil),
            // In the hour that is lived twice, the earlier reading would make live lines too old.
            None => zone.to_ambiguous_timestamp(civil).later(),
        };
        instant.ok().map(Time::from)
    }

    fn near(self, Calendar { now, zone }: Calendar) -> Option<Time> {
        if let Some(year) = self.year {
            return self.in_year(year, zone);
        }
        let latest = now + MAX_AHEAD;
        let year = Offset::UTC.to_datetime(latest.timestamp()).year();
        (0..=MAX_YEARS_BACK).filter_map(|back| self.in_year(year - back, zone)).find(|time| *time <= latest)
    }
}

/// The text not yet read.
#[derive(Clone, Copy)]
struct Scan<'a>(&'a str);

impl<'a> Scan<'a> {
    /// Moves on only if `read` succeeds.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Scan<'a>) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        let found = read(&mut ahead)?;
        *self = ahead;
        Some(found)
    }

    /// `wanted` must hold for ASCII alone.
    fn run(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a str {
        let (run, rest) = self.0.split_at(self.0.bytes().take_while(wanted).count());
        self.0 = rest;
        run
    }

    fn one_of(&mut self, marks: &str) -> Option<u8> {
        let mark = self.0.bytes().next().filter(|first| marks.bytes().any(|mark| mark == *first))?;
        self.0 = self.0.get(1..)?;
        Some(mark)
    }

    /// Java puts a narrow no-break space before `PM`.
    fn spaces(&mut self) -> bool {
        let before = self.0.len();
        self.0 = self.0.trim_start_matches([' ', '\u{a0}', '\u{202f}']);
        self.0.len() < before
    }

    fn digits_ahead(&self) -> usize {
        self.0.bytes().take_while(u8::is_ascii_digit).count()
    }

    /// `max_digits` is at most four.
    fn number(&mut self, min_digits: usize, max_digits: usize) -> Option<i16> {
        let count = self.0.bytes().take(max_digits).take_while(u8::is_ascii_digit).count();
        if count < min_digits {
            return None;
        }
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        Some(digits.bytes().fold(0, |sum, digit| sum * 10 + i16::from(digit - b'0')))
    }

    /// The position, from one, of the name that the next word is or shortens.
    fn name(&mut self, names: &[&str]) -> Option<i16> {
        self.attempt(|scan| {
            let word = Some(scan.run(u8::is_ascii_alphabetic)).filter(|word| word.len() >= 3)?;
            let shortens = |name: &str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
            names.iter().zip(1..).find(|(name, _)| shortens(name)).map(|(_, position)| position)
        })
    }

    fn year(&mut self) -> Option<i16> {
        if self.digits_ahead() == 4 { self.number(4, 4) } else { None }
    }

    fn stamp(&mut self) -> Option<Stamp> {
        if self.name(&WEEKDAYS).is_some() {
            self.one_of(",");
            self.spaces();
        }
        let mut stamp = match self.digits_ahead() {
            0 => self.month_first()?,
            1 | 2 => self.year_last()?,
            4 => self.year_first()?,
            8 => self.compact()?,
            _ => return None,
        };
        stamp.clock = stamp.clock.or_else(|| self.attempt(Scan::clock_after_date));
        if stamp.clock.is_none() {
            return Some(stamp);
        }
        let after_clock = *self;
        stamp.offset = self.attempt(Scan::zone);
        if stamp.offset.is_none() && self.at_ambiguous_zone() {
            return None;
        }
        if stamp.year.is_none() {
            // ctime ends with the year. Without one this is syslog's stamp, and the next word is a host.
            stamp.year = self.attempt(|scan| scan.one_of(" ").and_then(|_| scan.year()));
            if stamp.year.is_none() {
                *self = after_clock;
                stamp.offset = None;
            }
        }
        Some(stamp)
    }

    fn year_first(&mut self) -> Option<Stamp> {
        let year = self.year()?;
        self.one_of("-/.")?;
        let month = self.number(1, 2).or_else(|| self.name(&MONTHS))?;
        self.one_of("-/.")?;
        Some(Stamp::on(Some(year), month, self.number(1, 2)?))
    }

    /// `20260102` or `20260102T030405`. Eight digits that are no such date are a count of seconds.
    fn compact(&mut self) -> Option<Stamp> {
        let year = self.number(4, 4)?;
        let mut stamp = Stamp::on(Some(year), self.number(2, 2)?, self.number(2, 2)?);
        if !(1970..2100).contains(&year) || !(1..=12).contains(&stamp.month) {
            return None;
        }
        stamp.clock = self.attempt(|scan| {
            scan.one_of("Tt")?;
            let (hour, minute, second) = (scan.number(2, 2)?, scan.number(2, 2)?, scan.number(2, 2)?);
            Some(Clock { hour, minute, second, nanos: scan.fraction() })
        });
        Some(stamp)
    }

    fn year_last(&mut self) -> Option<Stamp> {
        let first = self.number(1, 2)?;
        let mark = self.one_of("-/. ")?;
        if let Some(month) = self.name(&MONTHS) {
            self.one_of("-/. ")?;
            let short_year = |year: i16| if year < 70 { 2000 + year } else { 1900 + year };
            let year = self.year().or_else(|| self.number(2, 2).map(short_year))?;
            return Some(Stamp::on(Some(year), month, first));
        }
        let second = self.number(1, 2)?;
        if self.one_of("-/.")? != mark {
            return None;
        }
        let year = Some(self.year()?);
        if mark == b'.' || first > 12 || first == second {
            Some(Stamp::on(year, second, first))
        } else {
            (second > 12).then_some(Stamp::on(year, first, second))
        }
    }

    fn month_first(&mut self) -> Option<Stamp> {
        let month = self.name(&MONTHS)?;
        self.one_of(".");
        self.spaces();
        let day = self.number(1, 2)?;
        if self.digits_ahead() > 0 {
            return None;
        }
        let year = self.attempt(|scan| {
            scan.one_of(",");
            scan.spaces();
            scan.year()
        });
        Some(Stamp::on(year, month, day))
    }

    fn clock_after_date(&mut self) -> Option<Clock> {
        self.one_of("Tt:_,");
        self.spaces();
        self.0 = self.0.strip_prefix("at ").unwrap_or(self.0);
        self.clock()
    }

    fn clock(&mut self) -> Option<Clock> {
        let hour = self.number(1, 2)?;
        self.one_of(":")?;
        let mut clock = Clock { hour, minute: self.number(2, 2)?, ..Clock::default() };
        if let Some(second) = self.attempt(|scan| scan.one_of(":").and_then(|_| scan.number(2, 2))) {
            clock.second = second;
            clock.nanos = self.fraction();
        }
        if let Some(noon) = self.attempt(Scan::half_of_day) {
            clock.hour = hour % 12 + noon;
        }
        Some(clock)
    }

    fn fraction(&mut self) -> i32 {
        let digits = |scan: &mut Scan<'a>| {
            scan.one_of(".,")?;
            Some(scan.run(u8::is_ascii_digit)).filter(|digits| !digits.is_empty())
        };
        self.attempt(digits).map_or(0, billionths)
    }

    fn half_of_day(&mut self) -> Option<i16> {
        self.spaces();
        let letter = self.one_of("AaPp")?;
        self.one_of("Mm")?;
        let goes_on = self.0.starts_with(|next: char| next.is_alphanumeric() || next == '-');
        (!goes_on).then_some(if letter.eq_ignore_ascii_case(&b'p') { 12 } else { 0 })
    }

    fn zone(&mut self) -> Option<i32> {
        self.spaces();
        let word = self.run(u8::is_ascii_alphabetic);
        if word.is_empty() {
            return self.offset();
        }
        let (_, hours) = ZONES.iter().find(|(name, _)| name.eq_ignore_ascii_case(word))?;
        // As in `GMT+0200`.
        let offset = self.attempt(Scan::offset).unwrap_or(hours * 3600);
        (!self.0.starts_with(|next: char| next.is_alphanumeric() || next == '-')).then_some(offset)
    }

    fn offset(&mut self) -> Option<i32> {
        let sign = if self.one_of("+-")? == b'-' { -1 } else { 1 };
        let hours = self.number(2, 2)?;
        let minutes = self.attempt(|scan| {
            scan.one_of(":");
            scan.number(2, 2)
        });
        let (hours, minutes) = (i32::from(hours), i32::from(minutes.unwrap_or(0)));
        let goes_on = self.0.starts_with(char::is_alphanumeric);
        (hours < 24 && minutes < 60 && !goes_on).then_some(sign * (hours * 3600 + minutes * 60))
    }

    fn at_ambiguous_zone(&self) -> bool {
        let mut ahead = *self;
        ahead.spaces();
        AMBIGUOUS_ZONES.contains(&ahead.run(u8::is_ascii_alphabetic))
    }
}

#[cfg(test)]
mod tests;

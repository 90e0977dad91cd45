//! Turns the partial dates and times of a transcript into instants. A day is held as its midnight, in Unix seconds.

use std::collections::BTreeSet;

use jiff::civil::Date;
use jiff::tz::Offset;

use super::lines::HeaderForm;
use super::{Message, TranscriptError};
use crate::signal::Time;

const DAY: i64 = 24 * 3600;
const HALF_DAY: i64 = DAY / 2;
/// A clock that steps back by more than this has passed midnight; by less, messages are only out of order.
const MAX_STEP_BACK: i64 = 3600;
/// The longest wait for a 29 February.
const MAX_YEARS_BACK: i16 = 8;
const LEAP_YEAR: i16 = 2000;
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
/// From the weekday of 1 January 1970.
const WEEKDAYS: [&str; 7] = ["thu", "fri", "sat", "sun", "mon", "tue", "wed"];

#[derive(Clone, Copy, Default)]
pub struct Stamp<'t> {
    pub day: Option<Day<'t>>,
    pub clock: Option<TimeOfDay>,
}

#[derive(Clone, Copy)]
pub struct TimeOfDay {
    /// Since midnight.
    pub seconds: i64,
    /// Seconds east of UTC.
    pub offset: i64,
    /// Whether it said AM or PM.
    pub says_half: bool,
}

#[derive(Clone, Copy)]
pub enum Day<'t> {
    DaysAgo(i64),
    Weekday(i64),
    Plain {
        year: Option<i16>,
        month: i8,
        day: i8,
    },
    /// The day and the month, in either order.
    Numeric {
        written: &'t str,
        year: Option<i16>,
        first: i8,
        second: i8,
    },
}

impl<'t> Day<'t> {
    /// Reads text that has the shape of a date. `None` if there is no such day.
    pub fn read(written: &'t str) -> Option<Day<'t>> {
        let lower = written.to_lowercase();
        let place_in = |names: &[&str]| names.iter().position(|name| lower.contains(*name));
        let numbers: Vec<i16> =
            lower.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect();
        let small = |index: usize| numbers.get(index).and_then(|&number| i8::try_from(number).ok());
        let year = |index: usize| numbers.get(index).map(|&year| if year < 100 { year + 2000 } else { year });
        let day = match (place_in(&MONTHS), numbers.first().copied()) {
            (_, None) if lower == "today" => Day::DaysAgo(0),
            (_, None) if lower == "yesterday" => Day::DaysAgo(1),
            (_, None) => Day::Weekday(place_in(&WEEKDAYS)? as i64),
            (Some(month), _) => Day::Plain { year: year(1), month: month as i8 + 1, day: small(0)? },
            (None, Some(100..)) => Day::Plain { year: year(0), month: small(1)?, day: small(2)? },
            (None, _) => Day::Numeric { written, year: year(2), first: small(0)?, second: small(1)? },
        };
        let exists = |year: Option<i16>, month: i8, day: i8| Date::new(year.unwrap_or(LEAP_YEAR), month, day).is_ok();
        let real = match day {
            Day::Plain { year, month, day } => exists(year, month, day),
            Day::Numeric { year, first, second, .. } => exists(year, first, second) || exists(year, second, first),
            Day::DaysAgo(_) | Day::Weekday(_) => true,
        };
        real.then_some(day)
    }

    /// The midnight if the day comes first, and if the month does.
    fn readings(self, now: Time) -> [Option<i64>; 2] {
        let today = today(now);
        match self {
            Day::DaysAgo(days) => [Some(today - days * DAY); 2],
            Day::Weekday(weekday) => [Some(today - (today / DAY - weekday).rem_euclid(7) * DAY); 2],
            Day::Plain { year, month, day } => [midnight(year, month, day, now); 2],
            Day::Numeric { year, first, second, .. } => {
                [midnight(year, second, first, now), midnight(year, first, second, now)]
            }
        }
    }
}

fn today(now: Time) -> i64 {
    now.secs().div_euclid(DAY) * DAY
}

/// With no year, the latest such day up to tomorrow, which it may already be where the text was copied.
fn midnight(year: Option<i16>, month: i8, day: i8, now: Time) -> Option<i64> {
    let in_year = |year: i16| {
        let start = Date::new(year, month, day).ok()?.at(0, 0, 0, 0);
        Some(Offset::UTC.to_timestamp(start).ok()?.as_second())
    };
    let this_year = Offset::UTC.to_datetime(now.timestamp()).year();
    match year {
        Some(year) => in_year(year),
        None => (this_year - MAX_YEARS_BACK..=this_year).rev().filter_map(in_year).find(|&at| at <= today(now) + DAY),
    }
}

/// The day that each message states, if it does. Dates that can be read only one way settle the others.
fn stated_days(messages: &[Message], now: Time) -> Result<Vec<Option<i64>>, TranscriptError> {
    let readings: Vec<[Option<i64>; 2]> =
        messages.iter().map(|message| message.stamp.day.map_or([None; 2], |day| day.readings(now))).collect();
    let day_first = readings.iter().any(|pair| matches!(pair, [Some(_), None]));
    let month_first = readings.iter().any(|pair| matches!(pair, [None, Some(_)]));
    let certain: BTreeSet<i64> = readings.iter().filter(|pair| pair[0] == pair[1]).filter_map(|pair| pair[0]).collect();
    let settle = |(message, pair): (&Message, [Option<i64>; 2])| match (message.stamp.day, pair) {
        (Some(Day::Numeric { written, .. }), [Some(by_day), Some(by_month)]) if by_day != by_month => {
            match (day_first, month_first, certain.contains(&by_day), certain.contains(&by_month)) {
                (true, false, _, _) => Ok(Some(by_day)),
                (false, true, _, _) => Ok(Some(by_month)),
                (_, _, true, false) => Ok(Some(by_day)),
                (_, _, false, true) => Ok(Some(by_month)),
                _ => Err(TranscriptError::AmbiguousDate {
                    line: message.line,
                    written: written.into(),
                    day_first: iso_date(by_day),
                    month_first: iso_date(by_month),
                }),
            }
        }
        _ => Ok(pair[0].or(pair[1])),
    };
    messages.iter().zip(readings).map(settle).collect()
}

fn iso_date(midnight: i64) -> Date {
    Offset::UTC.to_datetime(Time::from_secs(midnight).timestamp()).date()
}

/// The time of each message.
pub fn times(messages: &[Message], now: Time) -> Result<Vec<Time>, TranscriptError> {
    let days = stated_days(messages, now)?;
    let mut day = today(now);
    let mut last = 0;
    let mut twelve_hour = false;
    let mut instants: Vec<Option<i64>> = Vec::with_capacity(messages.len());
    for (message, stated) in messages.iter().zip(&days) {
        if let Some(stated) = *stated {
            day = stated;
            last = 0;
        }
        let Some(TimeOfDay { mut seconds, offset, says_half }) = message.stamp.clock else {
            instants.push(stated.or(instants.last().copied().flatten()));
            continue;
        };
        let passed = |seconds: i64| seconds + MAX_STEP_BACK < last;
        twelve_hour |= says_half;
        if twelve_hour && !says_half && matches!(message.form, HeaderForm::Time { .. }) {
            // After "2:42 PM", the same speaker's "2:43" is in the afternoon too.
            let morning = seconds % HALF_DAY;
            seconds = if passed(morning) && !passed(morning + HALF_DAY) { morning + HALF_DAY } else { morning };
        }
        if passed(seconds) {
            day += DAY;
        }
        last = seconds;
        instants.push(Some(day + seconds - offset));
    }

    // What comes before the first date moves back, by whole days, until it is before that date and not in the future.
    let (undated, dated) = instants.split_at_mut(days.iter().take_while(|day| day.is_none()).count());
    let mut timed = messages.iter().skip(undated.len()).zip(dated.iter());
    let next = timed.find_map(|(message, instant)| message.stamp.clock.and(*instant));
    let limit = next.map_or(now.secs(), |next| next.min(now.secs()));
    let excess = undated.iter().flatten().max().map_or(0, |latest| (latest - limit).max(0));
    for instant in undated.iter_mut().flatten() {
        *instant -= (excess + DAY - 1) / DAY * DAY;
    }
    let opening = instants.iter().flatten().next().map_or(now, |&first| Time::from_secs(first));
    Ok(instants.iter().map(|instant| instant.map_or(opening, Time::from_secs)).collect())
}

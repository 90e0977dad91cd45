//! A plot as a sparkline and as the coordinates of an SVG, with the onset and the actions marked.

use serde::Serialize;

use super::Tone;
use crate::domain::{Plot, number_text};
use crate::signal::Time;

/// The frame, within the template's `viewBox` of 760 by 150.
const LEFT: f64 = 56.0;
const RIGHT: f64 = 744.0;
const TOP: f64 = 30.0;
const BOTTOM: f64 = 128.0;
/// The room that a mark's badge needs.
const BADGE: f64 = 19.0;
const SPARK_WIDTH: usize = 48;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The least time shown before the onset, in seconds.
const LEAD_IN: f64 = 120.0;

/// Something that happened, to be marked on every chart.
#[derive(Debug, Clone, Serialize)]
pub struct Marker {
    pub time: Time,
    pub badge: char,
    pub label: String,
    pub tone: Tone,
}

#[derive(Debug, Serialize)]
struct Pin {
    x: f64,
    badge_x: f64,
    badge: char,
    tone: Tone,
}

#[derive(Debug, Serialize)]
struct Tick {
    at: f64,
    label: String,
}

#[derive(Debug, Serialize)]
pub struct Chart {
    pub service: String,
    pub title: String,
    /// Such as "first 0.4, last 0.1, range 0.1 to 0.95".
    pub course: String,
    pub spark: String,
    /// The badges, each under its place in the sparkline.
    pub ruler: String,
    line: String,
    area: String,
    end: (f64, f64),
    pins: Vec<Pin>,
    times: Vec<Tick>,
    levels: Vec<Tick>,
}

type Point = (f64, f64);

pub fn clock(time: Time) -> String {
    time.timestamp().strftime("%H:%M:%S").to_string()
}

/// All share one time axis, so that they can be read against each other.
pub fn charts(plots: &[Plot], marks: &[Marker]) -> Vec<Chart> {
    let sampled = || plots.iter().flat_map(|plot| &plot.points).map(|point| f64::from(point.0));
    let first = sampled().fold(f64::MAX, f64::min);
    let last = sampled().fold(f64::MIN, f64::max);
    let onset = plots.iter().map(|plot| seconds(plot.onset)).fold(last, f64::min);
    let from = (onset - LEAD_IN.max((last - onset) / 2.0)).max(first);
    // What came long after the last sample would only squeeze the lines.
    let reach = last + (last - from).max(LEAD_IN);
    let marked = marks.iter().map(|mark| mark.time).chain(plots.iter().map(|plot| plot.onset));
    let to = marked.map(seconds).filter(|at| *at <= reach).fold(last, f64::max);
    plots.iter().filter_map(|plot| chart(plot, marks, from, to.max(from + 1.0))).collect()
}

fn seconds(time: Time) -> f64 {
    time.nanos() as f64 / 1e9
}

fn tenths(coordinate: f64) -> f64 {
    (coordinate * 10.0).round() / 10.0
}

/// On the line between the points around it; `None` beyond their ends.
fn value_at(points: &[Point], time: f64) -> Option<f64> {
    let next = points.partition_point(|point| point.0 < time);
    let (before, after) = (points.get(next.checked_sub(1)?)?, points.get(next)?);
    Some(before.1 + (after.1 - before.1) * (time - before.0) / (after.0 - before.0))
}

fn chart(plot: &Plot, marks: &[Marker], from: f64, to: f64) -> Option<Chart> {
    let all: Vec<Point> = plot.points.iter().map(|(time, value)| (f64::from(*time), f64::from(*value))).collect();
    let edge = value_at(&all, from).map(|value| (from, value));
    let points: Vec<Point> = edge.into_iter().chain(all.into_iter().filter(|point| point.0 >= from)).collect();
    let (first, last) = (*points.first()?, *points.last()?);
    let least = points.iter().map(|point| point.1).fold(f64::MAX, f64::min);
    let most = points.iter().map(|point| point.1).fold(f64::MIN, f64::max);
    let low = if least >= 0.0 && (least < most / 2.0 || least >= most) { 0.0 } else { least };
    let high = if most > low { most } else { low + 1.0 };

    let across = |time: f64| (time - from) / (to - from);
    let up = |value: f64| (value - low) / (high - low);
    let x = |time: f64| tenths(LEFT + across(time) * (RIGHT - LEFT));
    let y = |value: f64| tenths(BOTTOM - up(value) * (BOTTOM - TOP));
    let column = |time: f64| ((across(time) * SPARK_WIDTH as f64) as usize).min(SPARK_WIDTH - 1);

    let bar = |index: usize| {
        let middle = from + (to - from) * (index as f64 + 0.5) / SPARK_WIDTH as f64;
        let within = points.iter().filter(|point| column(point.0) == index).map(|point| point.1);
        // The oddest sample, so that a spike is not lost between two columns.
        let oddest = within.max_by(|a, b| (a - first.1).abs().total_cmp(&(b - first.1).abs()));
        let value = oddest.or_else(|| value_at(&points, middle));
        value.map_or(' ', |value| BARS[((up(value) * BARS.len() as f64) as usize).min(BARS.len() - 1)])
    };

    let onset = Marker { time: plot.onset, badge: '!', label: String::new(), tone: Tone::Bad };
    let mut shown: Vec<&Marker> = marks.iter().collect();
    // Samples have whole seconds, so a mark may lie just before the first.
    shown.retain(|mark| (from - 1.0..=to + 1.0).contains(&seconds(mark.time)));
    // An onset beyond the chart stands at its edge.
    shown.push(&onset);
    shown.sort_by_key(|mark| mark.time);
    let mut ruler = String::new();
    let mut pins: Vec<Pin> = Vec::new();
    for mark in shown {
        let time = seconds(mark.time).clamp(from, to);
        ruler += &" ".repeat(column(time).saturating_sub(ruler.chars().count()));
        ruler.push(mark.badge);
        pins.push(Pin { x: x(time), badge_x: x(time), badge: mark.badge, tone: mark.tone });
    }
    let mut free = f64::MAX;
    for pin in pins.iter_mut().rev() {
        pin.badge_x = pin.x.min(free);
        free = tenths(pin.badge_x - BADGE);
    }

    let line = points.iter().map(|point| format!("{},{}", x(point.0), y(point.1))).collect::<Vec<_>>().join(" ");
    let time_tick = |quarter: u8| {
        let time = from + (to - from) * f64::from(quarter) / 4.0;
        Tick { at: x(time), label: clock(Time::from_secs(time as i64)) }
    };
    let [began, ended, least, most] = [first.1, last.1, least, most].map(number_text);
    Some(Chart {
        service: plot.service.clone(),
        title: plot.title.clone(),
        course: format!("first {began}, last {ended}, range {least} to {most}"),
        spark: (0..SPARK_WIDTH).map(bar).collect(),
        ruler,
        area: format!("{},{BOTTOM} {line} {},{BOTTOM}", x(first.0), x(last.0)),
        line,
        end: (x(last.0), y(last.1)),
        pins,
        times: (0..=4).map(time_tick).collect(),
        levels: [low, low.midpoint(high), high].map(|value| Tick { at: y(value), label: number_text(value) }).into(),
    })
}

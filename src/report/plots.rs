//! An incident's stored plots as a report shows them: each line once, with its onset where the fault began.

use crate::domain::{Event, EventData, Incident, Plot};
use crate::signal::Time;

pub fn to_show(stored: &[Plot], incident: &Incident, events: &[Event]) -> Vec<Plot> {
    let mut shown: Vec<Plot> = Vec::new();
    for plot in stored {
        let onset = earlier_onset(plot, incident, events).map_or(plot.onset, |earlier| earlier.min(plot.onset));
        let Some(twin) = shown.iter_mut().find(|known| is_same_line(known, plot)) else {
            shown.push(Plot { onset, ..plot.clone() });
            continue;
        };
        twin.title = format!("{}; also {}", twin.title, plot.title);
        twin.onset = twin.onset.min(onset);
        if end(plot) > end(twin) {
            twin.points.clone_from(&plot.points);
        }
    }
    shown
}

/// A condition's plot is stored with the time at which it fired, which is a window or a `for` too late.
fn earlier_onset(plot: &Plot, incident: &Incident, events: &[Event]) -> Option<Time> {
    let firings = || incident.conditions.iter().map(|watched| watched.began_at);
    let fired_at = firings().find(|fired_at| *fired_at == plot.onset)?;
    let since = match events.first().map(|event| &event.draft.data) {
        Some(EventData::IncidentOpened { since, .. }) if !since.is_unset() => Some(*since),
        _ => None,
    };
    let mut suspects = incident.diagnosis.iter().flat_map(|diagnosis| &diagnosis.suspects);
    let diagnosed = suspects.find(|suspect| suspect.service == plot.service).map(|suspect| suspect.onset);
    // The log tells since when only of the condition that opened the incident.
    if firings().min() == Some(fired_at) { since.or(diagnosed) } else { diagnosed }
}

fn end(plot: &Plot) -> Option<u32> {
    plot.points.last().map(|point| point.0)
}

/// As for a service's requests and its only operation. The two may have been saved and thinned at different times.
fn is_same_line(one: &Plot, other: &Plot) -> bool {
    // A last point may be of a bucket that was still filling.
    let settled = one.points.iter().filter(|point| Some(point.0) < end(one).min(end(other)));
    let pairs: Vec<(f32, f32)> =
        settled.filter_map(|point| Some((point.1, other.points.iter().find(|it| it.0 == point.0)?.1))).collect();
    // Any two lines may be flat at the same level until a fault parts them.
    let moves = pairs.windows(2).any(|two| two[0].0 != two[1].0);
    one.service == other.service && moves && pairs.iter().all(|(a, b)| a == b)
}

//! What the words of an unknown name suggest. Only whole words count: `memcached` is no memory.

use super::scale_of;
use crate::domain::{Form, Means, Measure, Purpose};
use crate::signal::{MetricType, Record};

/// The first row with one of the name's words.
const WORDS: [(Means, &str); 15] = [
    (Means::Nothing, "timestamp epoch uptime info version"),
    (Means::Restarts, "restart restarts"),
    (
        Means::Failures,
        "error errors err errs fail fails failed failure failures failing exception exceptions timeouts 5xx crash crashes",
    ),
    (Means::Latency, "latency latencies duration delay elapsed slow"),
    (Means::Unknown, "faults pgfault"),
    (Means::Cpu, "cpu throttled throttling processor"),
    (Means::Memory, "memory mem heap rss oom swap"),
    (Means::Disk, "disk diskio filesystem fs storage blkio iops"),
    (Means::Connections, "connection connections conn conns backends socket sockets"),
    (Means::Handles, "threads thread goroutines goroutine fds descriptors descriptor handles"),
    (Means::Queue, "queue queued backlog lag"),
    (Means::Availability, "success availability available up down healthy"),
    (Means::Network, "dropped drops loss lost retrans retransmits rtt"),
    (Means::Requests, "request requests req reqs rps qps"),
    (Means::Traffic, "network net rx tx packets throughput workload load traffic"),
];
const OF_SHARES: &str = "utilization utilisation ratio percent percentage pct";
const OF_LIMITS: &str = "max limit limits capacity quota";
const OF_FLOWS: &str = "io diskio blkio iops read reads write writes written rate throughput";
const OF_WHAT_IS_LEFT: &str = "free avail available idle remaining";
const OF_CALLS: &str = "client outbound outgoing upstream downstream db sql cache";
const OF_TIMES: &str = "time at last since created expiry expires seconds";
/// The seconds since 1970 from 2001 to 2096.
const PLAUSIBLE_TIMES: std::ops::Range<f64> = 1e9..4e9;

/// In lower case, split at punctuation and at camel-case humps.
struct Words(Vec<String>);

impl Words {
    fn of(name: &str) -> Words {
        let (mut spaced, mut previous) = (String::new(), ' ');
        for (letter, next) in name.chars().zip(name.chars().skip(1).chain([' '])) {
            // As in `CPUUtilization`.
            let ends_an_acronym = previous.is_ascii_uppercase() && next.is_ascii_lowercase();
            if letter.is_ascii_uppercase() && (previous.is_ascii_lowercase() || ends_an_acronym) {
                spaced.push(' ');
            }
            spaced.push(if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
            previous = letter;
        }
        Words(spaced.split_whitespace().map(String::from).collect())
    }

    fn has(&self, any_of: &str) -> bool {
        any_of.split(' ').any(|wanted| self.0.iter().any(|word| word == wanted))
    }

    fn means(&self) -> Means {
        let by_one_word = WORDS.iter().find(|(_, words)| self.has(words)).map_or(Means::Unknown, |(means, _)| *means);
        let is_timed = self.0.windows(2).any(|pair| ["response", "request"].contains(&&*pair[0]) && pair[1] == "time");
        if is_timed && matches!(by_one_word, Means::Unknown | Means::Requests) { Means::Latency } else { by_one_word }
    }
}

/// For any name, such as an alert's.
pub fn guess(name: &str) -> Means {
    Words::of(name).means()
}

pub(super) fn of_series(record: &Record) -> Measure {
    let words = Words::of(record.name);
    let is_a_time = |value: f64| [1.0, 1e3, 1e6, 1e9].iter().any(|unit| PLAUSIBLE_TIMES.contains(&(value / unit)));
    let means = match words.means() {
        _ if record.metric_type == MetricType::Gauge && words.has(OF_TIMES) && record.value.is_some_and(is_a_time) => {
            Means::Nothing
        }
        // Nothing says which way is bad for the number of things that are down.
        Means::Availability if words.has("down") => Means::Unknown,
        means => means,
    };
    let mut measure = Measure { is_guess: true, ..around(means, record) };
    if means == Means::Latency && record.metric_type.is_distribution() && words.has("request requests") {
        measure.purpose = if scale_of(record).is_some() { Purpose::Served } else { Purpose::Judged };
    }
    if words.has(OF_CALLS) && matches!(means, Means::Requests | Means::Latency) {
        measure.purpose = Purpose::Calls;
    }
    measure
}

/// The rest of a measure whose meaning is given.
pub(super) fn around(means: Means, record: &Record) -> Measure {
    let words = Words::of(record.name);
    let is_share = words.has(OF_SHARES) || record.unit == "%";
    let is_state = means == Means::Availability && words.has("up available healthy") && !is_share;
    let form = match means {
        _ if !record.metric_type.is_level() => Form::Amount,
        Means::Availability if !is_state => Form::Share,
        _ if is_share => Form::Share,
        _ if means.is_store() && words.has(OF_LIMITS) => Form::Limit,
        Means::Disk if words.has(OF_FLOWS) => Form::Flow,
        _ => Form::Amount,
    };
    let state = record.attributes.text("state").map(|state| Words::of(&state));
    let is_what_is_left = words.has(OF_WHAT_IS_LEFT) || state.is_some_and(|state| state.has(OF_WHAT_IS_LEFT));
    let scale = match (form, means) {
        (Form::Share, _) if words.has("percentage pct") || record.value.is_some_and(|value| value > 1.5) => Some(0.01),
        (Form::Share, _) if words.has("ratio") => Some(1.0),
        (Form::Amount, Means::Connections | Means::Handles) => Some(1.0),
        _ => None,
    };
    Measure {
        means,
        form,
        purpose: match means {
            Means::Requests => Purpose::Served,
            Means::Nothing => Purpose::Evidence,
            _ => Purpose::Judged,
        },
        falls: means == Means::Availability || (is_what_is_left && (means.is_store() || means == Means::Cpu)),
        is_guess: false,
        is_probed: false,
        scale,
    }
}

//! Prometheus' text exposition format, and OpenMetrics. What a Prometheus server sends or holds is read below.

mod error;
mod native;
pub mod remote_write;
mod sample;
pub mod series;
#[cfg(test)]
mod tests;

use foldhash::HashMap;

use crate::signal::{Kind, MetricType, Place, ServiceId, Signal, Time};
use crate::system::ClassicHistogram;
pub use error::{BadLine, LineError};
use sample::{Labels, Sample};

const MAX_LINES: usize = 200_000;
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_BAD_LINES: usize = 100;

/// The Signals, and what is wrong with each bad line. A sample that is NaN or infinite has no value to
/// judge, and gives neither. A `service` that is not empty overrides the labels.
pub fn signals(text: &str, service: &str) -> (Vec<Signal>, Vec<BadLine>) {
    let text = text.trim_start_matches('\u{feff}');
    let mut exposition =
        Exposition { service, open_metrics: text.trim_end().ends_with("# EOF"), ..Exposition::default() };
    let mut bad_lines = Vec::new();
    for (index, line) in text.lines().enumerate() {
        if index == MAX_LINES {
            bad_lines.push(BadLine { number: index + 1, cause: LineError::TooManyLines { limit: MAX_LINES } });
            break;
        }
        if let Err(cause) = exposition.read(line.trim())
            && bad_lines.len() < MAX_BAD_LINES
        {
            bad_lines.push(BadLine { number: index + 1, cause });
        }
    }
    (exposition.finish(), bad_lines)
}

#[derive(Default)]
struct Exposition<'a> {
    service: &'a str,
    open_metrics: bool,
    types: HashMap<&'a str, MetricType>,
    signals: Vec<Signal>,
    distributions: HashMap<(String, Labels, Time), Distribution>,
}

/// The series of one histogram or summary, as far as they have been read.
struct Distribution {
    /// Where its Signal waits, so that the order stays that of the text.
    position: usize,
    parts: ClassicHistogram,
}

impl<'a> Exposition<'a> {
    fn read(&mut self, line: &'a str) -> Result<(), LineError> {
        if line.len() > MAX_LINE_BYTES {
            return Err(LineError::TooLong { limit: MAX_LINE_BYTES });
        }
        if let Some(comment) = line.strip_prefix('#') {
            if comment.contains('\r') {
                return Err(LineError::CarriageReturn);
            }
            self.declare(comment);
        } else if !line.is_empty() {
            self.add(Sample::parse(line, self.open_metrics)?)?;
        }
        Ok(())
    }

    fn declare(&mut self, comment: &'a str) {
        let Some(declaration) = comment.trim_start().strip_prefix("TYPE") else { return };
        let Some((name, word)) = declaration.rsplit_once(char::is_whitespace) else { return };
        let metric_type = match word.to_ascii_lowercase().as_str() {
            "counter" => MetricType::Counter,
            "gauge" => MetricType::Gauge,
            "histogram" => MetricType::Histogram,
            "summary" => MetricType::Summary,
            _ => return,
        };
        self.types.insert(name.trim().trim_matches('"'), metric_type);
    }

    fn add(&mut self, sample: Sample) -> Result<(), LineError> {
        if !sample.value.is_finite() {
            return Ok(());
        }
        let (family, suffix) = sample.name.rsplit_once('_').unwrap_or_default();
        let declared = self.types.get(sample.name.as_str()).copied();
        let metric_type = match (declared, self.types.get(family).copied(), suffix) {
            (Some(MetricType::Counter), _, _) | (None, _, "total") => MetricType::Counter,
            (None, Some(whole @ (MetricType::Histogram | MetricType::Summary)), "bucket" | "sum" | "count") => {
                return self.fold(family, suffix, whole, &sample);
            }
            (None, Some(MetricType::Counter | MetricType::Histogram | MetricType::Summary), "created") => return Ok(()),
            _ => MetricType::Gauge,
        };
        let signal = series(self.service, &sample.name, metric_type, &sample.labels, sample.time);
        self.signals.push(Signal { value: Some(sample.value), ..signal });
        Ok(())
    }

    fn fold(&mut self, family: &str, part: &str, metric_type: MetricType, sample: &Sample) -> Result<(), LineError> {
        let mut labels = sample.labels.clone();
        let bound = labels.remove("le").and_then(|bound| bound.parse::<f64>().ok()).filter(|bound| !bound.is_nan());
        if part == "bucket" && bound.is_none() {
            return Err(LineError::NoBucketBound);
        }
        let (signals, service) = (&mut self.signals, self.service);
        let distribution =
            self.distributions.entry((family.to_owned(), labels, sample.time)).or_insert_with_key(|key| {
                let position = signals.len();
                signals.push(series(service, family, metric_type, &key.1, sample.time));
                Distribution { position, parts: ClassicHistogram::default() }
            });
        match (part, bound) {
            ("sum", _) => distribution.parts.sum = Some(sample.value),
            ("count", _) => distribution.parts.count = Some(sample.value),
            (_, Some(bound)) if distribution.parts.set_bucket(bound, sample.value) => {}
            _ => return Err(LineError::TooManyBuckets { limit: ClassicHistogram::MAX_BUCKETS }),
        }
        Ok(())
    }

    fn finish(mut self) -> Vec<Signal> {
        for Distribution { position, parts } in self.distributions.into_values() {
            let Some(signal) = self.signals.get_mut(position) else { continue };
            signal.buckets =
                parts.buckets().map(|(bound, count)| ((bound < f64::INFINITY).then_some(bound), count)).collect();
            signal.count = parts.total();
            signal.value = parts.mean();
        }
        self.signals
    }
}

fn series(service: &str, name: &str, metric_type: MetricType, labels: &Labels, time: Time) -> Signal {
    let label = |key: &str| labels.get(key).map(String::as_str);
    // On an exporter's own page, a cluster or a namespace is what a series is about, and not where the exporter runs.
    let id = match service {
        "" => ServiceId::from_labels(label),
        _ => ServiceId::new(service, Place::environment(&Place::from_labels(label, false).environment)),
    };
    Signal {
        time,
        service: id.name,
        environment: id.place.environment,
        cluster: id.place.cluster,
        namespace: id.place.namespace,
        name: name.into(),
        metric_type,
        attributes: labels.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect(),
        ..Signal::new(Kind::Metric, series::SOURCE)
    }
}

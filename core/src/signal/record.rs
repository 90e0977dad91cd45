//! A Signal that borrows its text, and the words that describe one.

use std::borrow::Cow;

use super::wire::{Field, Fields, packed_fixed64};
use super::{Time, words};

words!(Kind {
    #[default]
    Log = "log",
    Metric = "metric",
    Span = "span",
    Change = "change",
    Event = "event",
    Alert = "alert",
    Chat = "chat",
    /// The state of a Kubernetes object. No rule reads it.
    Object = "object",
});

words!(Level {
    #[default]
    Info = "info",
    Debug = "debug",
    Warn = "warn",
    Error = "error",
    Critical = "critical",
});

words!(
    /// `Counter`, `Histogram` and `Summary` are cumulative.
    MetricType {
        #[default]
        Gauge = "gauge",
        Counter = "counter",
        DeltaCounter = "delta_counter",
        Histogram = "histogram",
        DeltaHistogram = "delta_histogram",
        Summary = "summary",
        /// How a level has changed since its last point.
        DeltaGauge = "delta_gauge",
        /// A bucket, sum or count of one of Prometheus' histograms or summaries. Detection puts them together.
        Part = "part",
    }
);

words!(SpanKind {
    #[default]
    Unspecified = "unspecified",
    Internal = "internal",
    Server = "server",
    Client = "client",
    Producer = "producer",
    Consumer = "consumer",
});

words!(
    /// Of log lines that have no time, and were written while nobody watched their file.
    Age {
        /// They may be recent.
        #[default]
        Unknown = "unknown",
        /// Much was written after them.
        History = "history",
    }
);

impl MetricType {
    /// Whether it shows how much there is, as opposed to how much has happened.
    pub fn is_level(self) -> bool {
        matches!(self, MetricType::Gauge | MetricType::DeltaGauge)
    }

    pub fn is_distribution(self) -> bool {
        matches!(self, MetricType::Histogram | MetricType::DeltaHistogram | MetricType::Summary)
    }
}

impl SpanKind {
    pub fn is_call(self) -> bool {
        matches!(self, SpanKind::Client | SpanKind::Producer)
    }
}

impl Age {
    /// The resource attribute that holds it.
    pub const KEY: &'static str = "log.age";
}

impl Level {
    /// Reads the names that loggers, syslog and alert labels give to levels, in any letter case.
    pub fn from_name(name: &str) -> Option<Level> {
        const NAMES: [(Level, &[&str]); 5] = [
            (Level::Info, &["info", "information", "informational", "notice", "inf", "config"]),
            (Level::Error, &["error", "err", "severe", "eror"]),
            (Level::Warn, &["warn", "warning", "wrn"]),
            (Level::Debug, &["debug", "trace", "dbg", "trc", "fine", "finer", "finest", "verbose"]),
            (Level::Critical, &["critical", "crit", "fatal", "panic", "dpanic", "emerg", "emergency", "alert", "ftl"]),
        ];
        let name = name.trim();
        NAMES.iter().find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name))).map(|found| found.0)
    }

    fn rank(self) -> u8 {
        match self {
            Level::Debug => 0,
            Level::Info => 1,
            graver => graver as u8,
        }
    }
}

impl Ord for Level {
    fn cmp(&self, other: &Level) -> std::cmp::Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for Level {
    fn partial_cmp(&self, other: &Level) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Text(Cow<'a, str>),
    Flag(bool),
    Integer(i64),
    Number(f64),
}

impl<'a> Value<'a> {
    pub fn into_text(self) -> Cow<'a, str> {
        match self {
            Value::Text(text) => text,
            Value::Flag(flag) => flag.to_string().into(),
            Value::Integer(integer) => integer.to_string().into(),
            Value::Number(number) => number.to_string().into(),
        }
    }
}

impl From<Value<'_>> for serde_json::Value {
    fn from(value: Value<'_>) -> Self {
        match value {
            Value::Flag(flag) => flag.into(),
            Value::Integer(integer) => integer.into(),
            Value::Number(number) if number.is_finite() => number.into(),
            other => other.into_text().into(),
        }
    }
}

pub type Attribute<'a> = (Cow<'a, str>, Value<'a>);

/// The attributes of a batch or a record, read only when asked for.
#[derive(Debug, Clone, Copy, Default)]
pub struct Attributes<'a> {
    pub(super) message: Fields<'a>,
    pub(super) number: u64,
}

impl<'a> Attributes<'a> {
    /// The whole encoded message that holds them.
    pub fn message(self) -> &'a [u8] {
        self.message.0
    }

    /// Each attribute's encoded bytes: enough to tell series apart without reading any text.
    pub fn encoded(self) -> impl Iterator<Item = &'a [u8]> {
        let mut fields = self.message;
        std::iter::from_fn(move || fields.find(self.number).ok().flatten())
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        self.encoded().filter_map(|bytes| {
            let mut fields = Fields(bytes);
            Some((std::str::from_utf8(fields.find(1).ok()??).ok()?, value_in(fields)?))
        })
    }

    pub fn get(self, key: &str) -> Option<Value<'a>> {
        self.encoded().find_map(|bytes| {
            let mut fields = Fields(bytes);
            (fields.find(1).ok()?? == key.as_bytes()).then(|| value_in(fields))?
        })
    }

    pub fn text(self, key: &str) -> Option<Cow<'a, str>> {
        self.get(key).map(Value::into_text)
    }
}

fn value_in(mut fields: Fields<'_>) -> Option<Value<'_>> {
    Some(match fields.read().ok()?? {
        (2, Field::Bytes(text)) => Value::Text(std::str::from_utf8(text).ok()?.into()),
        (3, Field::Varint(flag)) => Value::Flag(flag != 0),
        (4, Field::Varint(integer)) => Value::Integer(integer as i64),
        (5, Field::Fixed64(bits)) => Value::Number(f64::from_bits(bits)),
        _ => return None,
    })
}

/// One Signal of a batch. `proto/sentinel/v1/signal.proto` explains the fields.
#[derive(Debug, Clone, Copy, Default)]
pub struct Record<'a> {
    pub time: Time,
    pub level: Level,
    pub name: &'a str,
    pub body: &'a str,
    pub value: Option<f64>,
    /// Filled when reading. A writer takes attributes as an argument.
    pub attributes: Attributes<'a>,
    pub trace_id: &'a [u8],
    pub span_id: &'a [u8],
    pub parent_span_id: &'a [u8],
    pub span_kind: SpanKind,
    pub metric_type: MetricType,
    pub unit: &'a str,
    pub start: Time,
    /// Of a distribution's values; or of the requests that a sampled span stands for.
    pub count: f64,
    /// Packed doubles; see [`Record::pack_bucket`] and [`Record::bucket_pairs`].
    pub buckets: &'a [u8],
}

impl Record<'_> {
    /// A summary's quantiles travel as attributes such as `quantile.0.99`. They are no part of its series' name.
    pub const QUANTILE_PREFIX: &'static str = "quantile.";

    pub fn pack_bucket(out: &mut Vec<u8>, upper_bound: f64, count: f64) {
        out.extend_from_slice(&upper_bound.to_le_bytes());
        out.extend_from_slice(&count.to_le_bytes());
    }

    /// Each bucket's upper bound and count.
    pub fn bucket_pairs(&self) -> impl Iterator<Item = (f64, f64)> {
        let mut doubles = packed_fixed64(self.buckets).map(f64::from_bits);
        std::iter::from_fn(move || Some((doubles.next()?, doubles.next()?)))
    }
}

//! A native histogram, as both versions of remote write send it.

use super::series::Native;
use crate::signal::Record;

/// The schema of one whose bounds are listed.
const CUSTOM_BOUNDS: i32 = -53;
const GAUGE_HINT: i32 = 3;
const MAX_BUCKETS: usize = 2048;

/// Each count is either whole or a float, and the other is then absent.
#[derive(prost::Message)]
pub struct Histogram {
    #[prost(uint64, tag = "1")]
    pub count: u64,
    #[prost(double, tag = "2")]
    pub count_float: f64,
    #[prost(double, tag = "3")]
    pub sum: f64,
    #[prost(sint32, tag = "4")]
    pub schema: i32,
    #[prost(double, tag = "5")]
    pub zero_threshold: f64,
    #[prost(uint64, tag = "6")]
    pub zero_count: u64,
    #[prost(double, tag = "7")]
    pub zero_count_float: f64,
    #[prost(message, repeated, tag = "8")]
    pub negative_spans: Vec<Span>,
    #[prost(sint64, repeated, tag = "9")]
    pub negative_deltas: Vec<i64>,
    #[prost(double, repeated, tag = "10")]
    pub negative_counts: Vec<f64>,
    #[prost(message, repeated, tag = "11")]
    pub positive_spans: Vec<Span>,
    #[prost(sint64, repeated, tag = "12")]
    pub positive_deltas: Vec<i64>,
    #[prost(double, repeated, tag = "13")]
    pub positive_counts: Vec<f64>,
    #[prost(int32, tag = "14")]
    pub reset_hint: i32,
    #[prost(int64, tag = "15")]
    pub timestamp: i64,
    #[prost(double, repeated, tag = "16")]
    pub custom_values: Vec<f64>,
}

/// Buckets in a row, after a gap.
#[derive(prost::Message)]
pub struct Span {
    #[prost(sint32, tag = "1")]
    pub offset: i32,
    #[prost(uint32, tag = "2")]
    pub length: u32,
}

/// The index and the count of each bucket on one side of zero.
fn side(spans: &[Span], deltas: &[i64], counts: &[f64]) -> Vec<(i64, f64)> {
    let indexes = spans.iter().scan(0_i64, |next, span| {
        let first = *next + i64::from(span.offset);
        *next = first + i64::from(span.length);
        Some(first..*next)
    });
    let whole = deltas.iter().scan(0.0, |count, delta| {
        *count += *delta as f64;
        Some(*count)
    });
    indexes.flatten().zip(whole.chain(counts.iter().copied())).take(MAX_BUCKETS).collect()
}

impl Native {
    /// In rising order. An empty bucket before it marks where it begins, if the last one did not end there.
    pub fn add_bucket(&mut self, lower: f64, upper: f64, count: f64) {
        let last = Record { buckets: &self.buckets[self.buckets.len().saturating_sub(16)..], ..Record::default() };
        if lower.is_finite() && last.bucket_pairs().all(|(bound, _)| bound < lower) {
            Record::pack_bucket(&mut self.buckets, lower, 0.0);
        }
        Record::pack_bucket(&mut self.buckets, upper, count);
    }
}

impl Histogram {
    /// The upper bound of a bucket above zero.
    fn bound(&self, index: i64) -> f64 {
        if self.schema != CUSTOM_BOUNDS {
            return (index as f64 * (-f64::from(self.schema)).exp2()).exp2();
        }
        match usize::try_from(index) {
            Ok(index) => self.custom_values.get(index).copied().unwrap_or(f64::INFINITY),
            Err(_) => f64::NEG_INFINITY,
        }
    }

    pub fn read(&self) -> Native {
        let count = self.count as f64 + self.count_float;
        let is_gauge = self.reset_hint == GAUGE_HINT;
        let mut native = Native { count, sum: self.sum, is_gauge, buckets: Vec::new() };
        for (index, count) in side(&self.negative_spans, &self.negative_deltas, &self.negative_counts).into_iter().rev()
        {
            native.add_bucket(-self.bound(index), -self.bound(index - 1), count);
        }
        let zeros = self.zero_count as f64 + self.zero_count_float;
        if zeros > 0.0 {
            native.add_bucket(f64::NEG_INFINITY, self.zero_threshold, zeros);
        }
        for (index, count) in side(&self.positive_spans, &self.positive_deltas, &self.positive_counts) {
            native.add_bucket(self.bound(index - 1), self.bound(index), count);
        }
        native
    }
}

//! The few statistics that diagnosis needs.

use std::ops::Range;

/// Deviations within this many sigma are noise.
pub const NOISE: f64 = 3.0;

pub fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    let position = fraction * last as f64;
    let (_, &mut low, above) = values.select_nth_unstable_by((position as usize).min(last), f64::total_cmp);
    low + position.fract() * (above.iter().copied().min_by(f64::total_cmp).unwrap_or(low) - low)
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values.iter().copied(), 0.5)
}

/// A robust sigma. Its steps show frequent spikes, yet not one spike or an earlier fault's plateau.
pub fn noise(values: &[f64]) -> f64 {
    let middle = median(values);
    let of_steps = 0.55 * quantile(values.windows(2).map(|pair| (pair[1] - pair[0]).abs()), 0.8);
    of_steps.max(1.48 * quantile(values.iter().map(|value| (value - middle).abs()), 0.5))
}

pub fn sum(values: &[f64]) -> f64 {
    // Four sums advance side by side, where one would wait for each addition.
    let (fours, rest) = values.as_chunks::<4>();
    let lanes = fours.iter().fold([0.0; 4], |lanes, four| std::array::from_fn(|lane| lanes[lane] + four[lane]));
    lanes.iter().chain(rest).sum()
}

/// A logarithm that bears zeros and signs. It is `asinh`, without its costly care for values beyond an `f32`.
pub fn signed_log(value: f64) -> f64 {
    (value.abs() + (value * value + 1.0).sqrt()).ln().copysign(value)
}

/// Confidence that a change is real, times its size on a log scale.
pub fn strength(sigmas: f64, change: f64) -> f64 {
    if sigmas > NOISE && change > 0.0 { (1.0 - (NOISE / sigmas).powi(2)) * change.ln_1p() } else { 0.0 }
}

pub fn correlation(a: &[f64], b: &[f64]) -> f64 {
    // In one pass, so that the five sums advance side by side.
    let add = |[a, b, aa, bb, ab]: [f64; 5], (x, y): (&f64, &f64)| [a + x, b + y, aa + x * x, bb + y * y, ab + x * y];
    let (count, [a, b, aa, bb, ab]) = (a.len() as f64, a.iter().zip(b).fold([0.0; 5], add));
    let spread = (count * aa - a * a) * (count * bb - b * b);
    if spread > 0.0 { (count * ab - a * b) / spread.sqrt() } else { 0.0 }
}

/// Where something changed, and what it was on either side.
#[derive(Debug, Clone, Copy)]
pub struct Shift {
    /// How sure, or how strong: its finder says which.
    pub weight: f64,
    pub index: usize,
    pub before: f64,
    pub after: f64,
}

/// The split at which `counts / sizes` rose (`sign` 1) or fell (-1) most surely, if that is beyond noise. Its weight
/// is in sigma: the root of the G statistic.
pub fn rate_shift(counts: &[f64], sizes: &[f64], splits: &Range<usize>, sign: f64) -> Option<Shift> {
    let (all_count, all_size) = (sum(counts), sum(sizes));
    let (mut count, mut size) = (0.0, 0.0);
    let mut best = None::<Shift>;
    for index in 0..splits.end {
        if index >= splits.start && sizes[index] > 0.0 && size > 0.0 && size < all_size {
            // G is at most twice Pearson's statistic, which rules out most splits with no division or logarithm.
            let to_beat = best.map_or(NOISE, |best| best.weight);
            let excess = count * all_size - all_count * size;
            if sign * excess < 0.0 && 2.0 * excess * excess >= to_beat * to_beat * all_count * size * (all_size - size)
            {
                let term = |seen: f64, part: f64| {
                    if seen > 0.0 { 2.0 * seen * (seen / (all_count * part / all_size)).ln() } else { 0.0 }
                };
                let weight = (term(count, size) + term(all_count - count, all_size - size)).max(0.0).sqrt();
                if weight > to_beat {
                    let (before, after) = (count / size, (all_count - count) / (all_size - size));
                    best = Some(Shift { weight, index, before, after });
                }
            }
        }
        count += counts[index];
        size += sizes[index];
    }
    best
}

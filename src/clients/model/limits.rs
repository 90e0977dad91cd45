//! What may be asked: the size of a prompt, the day's tokens, and the breaker.

use std::time::{Duration, Instant};

/// Prose takes about four, but many tokenizers spend a token on each digit of a log line.
const BYTES_PER_TOKEN: usize = 2;
/// For the chat template, and the words that are added around a schema.
const FRAMING_TOKENS: u32 = 128;
const FAILURES_TO_OPEN: u32 = 3;
const OPEN_FOR: Duration = Duration::from_secs(60);

pub fn prompt_bytes(context_tokens: u32, max_output_tokens: u32) -> usize {
    let tokens = context_tokens.saturating_sub(max_output_tokens).saturating_sub(FRAMING_TOKENS);
    (tokens as usize).saturating_mul(BYTES_PER_TOKEN)
}

pub fn estimated_tokens(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

#[derive(Default)]
pub struct Limits {
    daily_tokens: u64,
    day: i64,
    spent: u64,
    failures_in_a_row: u32,
    open_until: Option<Instant>,
}

/// Tokens set aside for an ask under way, so that asks made together cannot overspend.
#[derive(Debug)]
pub struct Reservation {
    day: i64,
    tokens: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum LimitError {
    #[error("{failures} asks in a row failed, so asking is paused")]
    BreakerOpen { failures: u32 },
    #[error("too little is left of llm.daily_tokens: {spent} of {budget} are spent")]
    OverBudget { spent: u64, budget: u64 },
}

impl Limits {
    pub fn new(daily_tokens: u64) -> Limits {
        Limits { daily_tokens, ..Limits::default() }
    }

    pub fn spent(&self, day: i64) -> u64 {
        if day == self.day { self.spent } else { 0 }
    }

    pub fn restore(&mut self, day: i64, tokens: u64) {
        self.spent = self.spent(day).max(tokens);
        self.day = day;
    }

    pub fn admit(&mut self, day: i64, now: Instant, tokens: u64) -> Result<Reservation, LimitError> {
        if self.open_until.is_some_and(|until| now < until) {
            return Err(LimitError::BreakerOpen { failures: self.failures_in_a_row });
        }
        let spent = self.spent(day);
        let budget = self.daily_tokens;
        if spent.saturating_add(tokens) > budget {
            return Err(LimitError::OverBudget { spent, budget });
        }
        self.day = day;
        self.spent = spent.saturating_add(tokens);
        // After a pause one ask tries the server, and the others are refused until it is answered.
        if self.open_until.is_some() {
            self.open_until = Some(now + OPEN_FOR);
        }
        Ok(Reservation { day, tokens })
    }

    /// A poor reply is still `answered`: the breaker is for a server that is down.
    pub fn settle(&mut self, reservation: Reservation, now: Instant, tokens: u64, answered: bool) {
        if reservation.day == self.day {
            self.spent = self.spent.saturating_sub(reservation.tokens).saturating_add(tokens);
        }
        self.failures_in_a_row = if answered { 0 } else { self.failures_in_a_row.saturating_add(1) };
        self.open_until = (self.failures_in_a_row >= FAILURES_TO_OPEN).then(|| now + OPEN_FOR);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_breaker_opens_tries_once_and_closes() {
        let mut limits = Limits::new(100);
        let start = Instant::now();
        // The second, whether the server would answer, and whether it is asked.
        for (second, answered, admitted) in [
            (0, false, true),
            (1, true, true),
            (2, false, true),
            (3, false, true),
            (4, false, true),
            (63, true, false),
            (64, false, true),
            (123, true, false),
            (124, true, true),
            (125, false, true),
            (126, true, true),
        ] {
            let now = start + Duration::from_secs(second);
            let reservation = limits.admit(1, now, 1);
            assert_eq!(reservation.is_ok(), admitted, "at {second}");
            if let Ok(reservation) = reservation {
                assert!(!matches!(second, 64 | 124) || limits.admit(1, now, 1).is_err(), "two trials at {second}");
                limits.settle(reservation, now, 0, answered);
            }
        }
    }

    #[test]
    fn asks_under_way_count_and_each_day_starts_afresh() {
        let mut limits = Limits::new(100);
        let now = Instant::now();
        let first = limits.admit(1, now, 60).unwrap();
        assert!(limits.admit(1, now, 60).is_err());
        limits.settle(first, now, 25, true);
        let overnight = limits.admit(1, now, 75).unwrap();
        assert_eq!((limits.spent(1), limits.spent(2)), (100, 0));
        limits.admit(2, now, 90).unwrap();
        limits.settle(overnight, now, 5, true);
        assert_eq!(limits.spent(2), 90);
    }
}

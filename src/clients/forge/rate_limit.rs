//! How long a forge wants to be left alone. GitHub may ban a client that keeps calling meanwhile.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::clients::http;
use crate::clock;
use crate::domain::Secret;

/// GitHub's rule for a limit that names no time.
const UNSTATED_WAIT: Duration = Duration::from_secs(60);
/// GitHub's limits start afresh each hour.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// A token at a forge. Tools and webhooks that share one share its limit, across reloads too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RateLimitKey(u64);

impl RateLimitKey {
    pub fn new(api_url: &str, token: &Secret) -> RateLimitKey {
        RateLimitKey(xxh3_64(format!("{api_url} {}", token.expose()).as_bytes()))
    }

    pub fn pause(self, wait: Duration) {
        pauses().insert(self, Instant::now() + wait.min(LONGEST_PAUSE));
    }

    pub fn paused_for(self) -> Option<Duration> {
        pauses().get(&self).map(|until| until.saturating_duration_since(Instant::now()))
    }
}

/// The ends of those that last still.
fn pauses() -> MutexGuard<'static, BTreeMap<RateLimitKey, Instant>> {
    static PAUSES: Mutex<BTreeMap<RateLimitKey, Instant>> = Mutex::new(BTreeMap::new());
    let mut pauses = PAUSES.lock().unwrap_or_else(PoisonError::into_inner);
    let now = Instant::now();
    pauses.retain(|_, until| *until > now);
    pauses
}

/// None unless a rate limit is why a call was refused. GitHub's secondary limit may show only in the `message`.
pub fn wait_after(status: StatusCode, headers: &HeaderMap, message: &str) -> Option<Duration> {
    if !matches!(status.as_u16(), 403 | 429) {
        return None;
    }
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u32>().ok();
    let until_reset = || {
        if number("x-ratelimit-remaining") != Some(0) {
            return None;
        }
        let reset = number("x-ratelimit-reset")?;
        Some(Duration::from_secs((i64::from(reset) - clock::now().secs()).max(1).unsigned_abs()))
    };
    let is_limited = status == StatusCode::TOO_MANY_REQUESTS || message.contains("rate limit");
    http::asked_wait(headers).or_else(until_reset).or(is_limited.then_some(UNSTATED_WAIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_headers_only_its_words_tell_a_limit_from_a_lack_of_permission() {
        let wait = |message: &str| wait_after(StatusCode::FORBIDDEN, &HeaderMap::new(), message);
        assert_eq!(wait("You have exceeded a secondary rate limit."), Some(UNSTATED_WAIT));
        assert_eq!(wait("Resource not accessible by integration"), None);
    }
}

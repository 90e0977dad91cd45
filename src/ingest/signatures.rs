//! Proof that a webhook came from its sender, checked over the raw bytes and in constant time.

use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::signal::Time;

/// An older request may be a recording played back.
const MAX_SKEW_SECONDS: u64 = 5 * 60;
const MAX_SIGNATURES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum AuthError {
    #[error("{header} is missing")]
    Missing { header: &'static str },
    #[error("{header} is not {expected}")]
    Malformed { header: &'static str, expected: &'static str },
    #[error("{header} is more than 5 minutes from this machine's clock")]
    Stale { header: &'static str },
    #[error("{header} does not match the body and the secret")]
    WrongSignature { header: &'static str },
    #[error("webhook-signature does not match the body and the signing token")]
    WrongStandardSignature,
    #[error("X-Gitlab-Token is missing; to use a signing token, make it webhooks.gitlab.secret")]
    NoGitlabToken,
    #[error("X-Gitlab-Token does not match the secret")]
    WrongGitlabToken,
    #[error("Authorization cannot be checked: the Teams secret is not base64")]
    BadTeamsSecret,
    #[error("Authorization is neither Bearer TOKEN nor Basic BASE64")]
    UnknownScheme,
    #[error("Authorization has the wrong bearer token")]
    WrongBearerToken,
    #[error("Authorization has the wrong password")]
    WrongPassword,
}

pub fn github(secret: &str, headers: &HeaderMap, body: &[u8]) -> Result<(), AuthError> {
    let header = "X-Hub-Signature-256";
    let signature = required(headers, header)?;
    let digest = hex_after("sha256=", signature).ok_or(AuthError::Malformed { header, expected: "sha256=HEX" })?;
    if is_signed(secret.as_bytes(), &[body], &digest) { Ok(()) } else { Err(AuthError::WrongSignature { header }) }
}

pub fn gitlab(secret: &str, headers: &HeaderMap) -> Result<(), AuthError> {
    let token = required(headers, "X-Gitlab-Token").map_err(|_| AuthError::NoGitlabToken)?;
    if is_the_secret(secret, token.as_bytes()) { Ok(()) } else { Err(AuthError::WrongGitlabToken) }
}

/// The key in one of GitLab's signing tokens, if the secret is one.
pub fn signing_key(secret: &str) -> Option<Vec<u8>> {
    from_base64(secret.trim().strip_prefix("whsec_")?).filter(|key| !key.is_empty())
}

/// Standard Webhooks, by which GitLab signs with a signing token.
pub fn standard(key: &[u8], headers: &HeaderMap, body: &[u8], now: Time) -> Result<(), AuthError> {
    let signatures = required(headers, "webhook-signature")?;
    let id = required(headers, "webhook-id")?;
    let sent = recent_timestamp(headers, "webhook-timestamp", now)?;
    let prefix = format!("{id}.{sent}.");
    // Each costs a pass over the body, and a sender has two at most, while it changes its key.
    let mut digests = signatures.split(' ').filter_map(|it| from_base64(it.strip_prefix("v1,")?)).take(MAX_SIGNATURES);
    let is_valid = digests.any(|digest| is_signed(key, &[prefix.as_bytes(), body], &digest));
    if is_valid { Ok(()) } else { Err(AuthError::WrongStandardSignature) }
}

pub fn slack(secret: &str, headers: &HeaderMap, body: &[u8], now: Time) -> Result<(), AuthError> {
    let header = "X-Slack-Signature";
    let signature = required(headers, header)?;
    let digest = hex_after("v0=", signature).ok_or(AuthError::Malformed { header, expected: "v0=HEX" })?;
    let sent = recent_timestamp(headers, "X-Slack-Request-Timestamp", now)?;
    let is_valid = is_signed(secret.as_bytes(), &[format!("v0:{sent}:").as_bytes(), body], &digest);
    if is_valid { Ok(()) } else { Err(AuthError::WrongSignature { header }) }
}

/// `secret` is the security token as Teams shows it, in base64.
pub fn teams(secret: &str, headers: &HeaderMap, body: &[u8]) -> Result<(), AuthError> {
    let header = "Authorization";
    let digest = credentials("HMAC", required(headers, header)?).and_then(from_base64);
    let digest = digest.ok_or(AuthError::Malformed { header, expected: "HMAC BASE64" })?;
    let key = from_base64(secret.trim()).ok_or(AuthError::BadTeamsSecret)?;
    if is_signed(&key, &[body], &digest) { Ok(()) } else { Err(AuthError::WrongSignature { header }) }
}

/// Takes the secret as a bearer token, or as any user's password.
pub fn bearer_or_basic(secret: &str, headers: &HeaderMap) -> Result<(), AuthError> {
    let header = "Authorization";
    let authorization = required(headers, header)?;
    if let Some(token) = credentials("Bearer", authorization) {
        return if is_the_secret(secret, token.as_bytes()) { Ok(()) } else { Err(AuthError::WrongBearerToken) };
    }
    let basic = credentials("Basic", authorization).ok_or(AuthError::UnknownScheme)?;
    let pair = from_base64(basic).unwrap_or_default();
    let Some(password) = pair.splitn(2, |&byte| byte == b':').nth(1) else {
        return Err(AuthError::Malformed { header, expected: "USER:PASSWORD in base64" });
    };
    if is_the_secret(secret, password) { Ok(()) } else { Err(AuthError::WrongPassword) }
}

/// Unlike `HeaderValue::to_str`, this allows a token that is not ASCII.
fn required<'a>(headers: &'a HeaderMap, header: &'static str) -> Result<&'a str, AuthError> {
    let value = headers.get(header).and_then(|value| std::str::from_utf8(value.as_bytes()).ok());
    value.ok_or(AuthError::Missing { header })
}

/// As it was written, since that is what is signed.
fn recent_timestamp<'a>(headers: &'a HeaderMap, header: &'static str, now: Time) -> Result<&'a str, AuthError> {
    let sent = required(headers, header)?;
    let Ok(seconds) = sent.parse::<i64>() else {
        return Err(AuthError::Malformed { header, expected: "a whole number of seconds" });
    };
    if seconds.abs_diff(now.secs()) > MAX_SKEW_SECONDS {
        return Err(AuthError::Stale { header });
    }
    Ok(sent)
}

fn credentials<'a>(scheme: &str, authorization: &'a str) -> Option<&'a str> {
    let (given, rest) = authorization.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then_some(rest.trim())
}

fn hex_after(prefix: &str, signature: &str) -> Option<Vec<u8>> {
    hex::decode(signature.strip_prefix(prefix)?).ok()
}

fn from_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

/// An empty secret proves nothing, here or in [`is_signed`].
fn is_the_secret(secret: &str, given: &[u8]) -> bool {
    !secret.is_empty() && bool::from(secret.as_bytes().ct_eq(given))
}

fn is_signed(key: &[u8], parts: &[&[u8]], digest: &[u8]) -> bool {
    if key.is_empty() {
        return false;
    }
    let Ok(mut mac) = Hmac::<Sha256>::new_from_slice(key) else { return false };
    for part in parts {
        mac.update(part);
    }
    mac.verify_slice(digest).is_ok()
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderValue;

    use super::*;

    const BODY: &[u8] = r#"{"text":"größe 🔥"}"#.as_bytes();

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        let mut map = HeaderMap::new();
        for (name, value) in pairs {
            map.insert(*name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        }
        map
    }

    #[track_caller]
    fn check(outcome: Result<(), AuthError>, expected: Result<(), &str>) {
        assert_eq!(outcome.map_err(|error| error.to_string()), expected.map_err(String::from));
    }

    #[test]
    fn github_signs_the_body() {
        let good = "sha256=76f98b1187cf9446c100984d02c6bf9d2c804d9cd4bdef51edf4ccf832c4167a";
        let mismatch = Err("X-Hub-Signature-256 does not match the body and the secret");
        for (secret, signature, expected) in [
            ("hush", good, Ok(())),
            ("other", good, mismatch),
            ("hush", "sha256=76f9", mismatch),
            ("hush", "sha256=", mismatch),
            ("hush", "sha1=76f9", Err("X-Hub-Signature-256 is not sha256=HEX")),
        ] {
            check(github(secret, &headers(&[("x-hub-signature-256", signature)]), BODY), expected);
        }
        check(github("hush", &headers(&[("x-hub-signature-256", good)]), b"{}"), mismatch);
        check(github("hush", &headers(&[]), BODY), Err("X-Hub-Signature-256 is missing"));
    }

    #[test]
    fn gitlab_sends_the_secret_itself() {
        let mismatch = Err("X-Gitlab-Token does not match the secret");
        for (secret, token, expected) in [("tür", "tür", Ok(())), ("hush", "hus", mismatch), ("", "", mismatch)] {
            check(gitlab(secret, &headers(&[("x-gitlab-token", token)])), expected);
        }
    }

    #[test]
    fn a_signing_token_signs_the_id_the_time_and_the_body() {
        let key = signing_key("whsec_aHVzaA==").unwrap();
        let good = "v1,Bn3m8ODw8wb5/r6O7tm4Lm5RSANfMpiRAAm19L17vGw=";
        let (several, other_scheme) = (format!("v1,AAAA v2,x {good}"), good.replace("v1,", "v2,"));
        for (id, signatures, later, is_ok) in [
            ("7", good, 300, true),
            ("7", &several, 0, true),
            ("7", good, 301, false),
            ("7", good, -301, false),
            ("8", good, 0, false),
            ("7", &other_scheme, 0, false),
            ("7", "v1,", 0, false),
        ] {
            let given =
                headers(&[("webhook-id", id), ("webhook-timestamp", "1700000000"), ("webhook-signature", signatures)]);
            let checked = standard(&key, &given, BODY, Time::from_secs(1_700_000_000 + later));
            assert_eq!(checked.is_ok(), is_ok, "{id} {signatures} {later}");
        }
    }

    #[test]
    fn slack_signs_a_recent_time_with_the_body() {
        let signature = "v0=686532066bd67432ba53d9deafd57e07061974257f6cdc6fec9fd72b124a44fa";
        let stale = Err("X-Slack-Request-Timestamp is more than 5 minutes from this machine's clock");
        for (sent, later, expected) in [
            ("1700000000", 300, Ok(())),
            ("1700000000", 301, stale),
            ("1700000000", -301, stale),
            ("-9223372036854775808", 0, stale),
            ("1700000001", 0, Err("X-Slack-Signature does not match the body and the secret")),
            ("soon", 0, Err("X-Slack-Request-Timestamp is not a whole number of seconds")),
        ] {
            let given = headers(&[("x-slack-signature", signature), ("x-slack-request-timestamp", sent)]);
            check(slack("hush", &given, BODY, Time::from_secs(1_700_000_000 + later)), expected);
        }
    }

    #[test]
    fn teams_signs_with_the_decoded_secret() {
        let good = "HMAC dvmLEYfPlEbBAJhNAsa/nSyATZzUve9R7fTM+DLEFno=";
        for (secret, authorization, expected) in [
            ("aHVzaA==", good, Ok(())),
            ("hush", good, Err("Authorization does not match the body and the secret")),
            ("hush!", good, Err("Authorization cannot be checked: the Teams secret is not base64")),
            ("aHVzaA==", "Bearer aHVzaA==", Err("Authorization is not HMAC BASE64")),
        ] {
            check(teams(secret, &headers(&[("authorization", authorization)]), BODY), expected);
        }
    }

    #[test]
    fn the_secret_is_a_token_or_a_password() {
        for (authorization, expected) in [
            ("Bearer hu:sh", Ok(())),
            ("bearer  hu:sh", Ok(())),
            ("Basic YW06aHU6c2g=", Ok(())),
            ("Bearer hu", Err("Authorization has the wrong bearer token")),
            ("Basic aHU6c2g=", Err("Authorization has the wrong password")),
            ("Basic aHVzaA==", Err("Authorization is not USER:PASSWORD in base64")),
            ("hu:sh", Err("Authorization is neither Bearer TOKEN nor Basic BASE64")),
        ] {
            check(bearer_or_basic("hu:sh", &headers(&[("authorization", authorization)])), expected);
        }
    }
}

//! Recognises each way in which an endpoint says that we ask too much, and how long to wait.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::{Map, Value};
use subxt::rpcs::UserError;

use crate::error::{Refusal, describe};

/// One wrong header must not keep a validator off its endpoint for days.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// The WebSocket close code with which an endpoint refuses us.
const POLICY_VIOLATION: u16 = 1008;

/// The public gateway uses these codes for other errors too, and marks a refusal by one of the keys
/// below in its data.
const GATEWAY_CODES: [i32; 2] = [-32004, -32005];
const CAUSE_KEYS: [&str; 2] = ["policy", "reason"];
/// Each with its unit, in seconds.
const WAIT_KEYS: [(&str, f64); 4] = [
    ("retry_after", 1.0),
    ("retryAfter", 1.0),
    ("retry_after_ms", 0.001),
    ("retryAfterMs", 0.001),
];

impl Refusal {
    /// Inside a WebSocket there is no HTTP status, and nodes and their proxies each have a code of
    /// their own.
    pub(crate) fn in_reply(error: &UserError) -> Option<Self> {
        let data = data_of(error);
        let cause = CAUSE_KEYS.iter().find_map(|key| data.get(*key));
        let wait = WAIT_KEYS
            .iter()
            .find_map(|(key, unit)| Some((data.get(*key)?, *unit)));

        let has_gateway_key = cause.is_some() || wait.is_some();
        let is_from_gateway = GATEWAY_CODES.contains(&error.code) && has_gateway_key;
        let message = error.message.to_lowercase();
        let says_so = message.contains("rate limit") || message.contains("too many requests");
        let has_http_code = error.code.unsigned_abs() == 429;
        let is_refusal = is_from_gateway || says_so || has_http_code;
        if !is_refusal {
            return None;
        }

        let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        Some(Self {
            answer: describe(format!("error {}, {}{cause}", error.code, error.message)),
            wait: wait.and_then(|(amount, unit)| bounded_wait(number_in(amount)? * unit)),
        })
    }

    pub(crate) fn at_handshake(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        if status != StatusCode::FORBIDDEN && status != StatusCode::TOO_MANY_REQUESTS {
            return None;
        }
        let retry_after = headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok());
        Some(Self {
            answer: format!("HTTP {status}"),
            wait: retry_after
                .and_then(seconds_from_now)
                .and_then(bounded_wait),
        })
    }

    pub(crate) fn at_close(code: u16, reason: &str) -> Option<Self> {
        let answer = describe(format!("close code {code} {reason}").trim_end());
        (code == POLICY_VIOLATION).then_some(Self { answer, wait: None })
    }
}

/// An error's data, or nothing if that is not a JSON object.
fn data_of(error: &UserError) -> Map<String, Value> {
    let Some(data) = &error.data else {
        return Map::new();
    };
    serde_json::from_str(data.get()).unwrap_or_default()
}

fn number_in(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// `Retry-After` holds seconds or a date.
fn seconds_from_now(header: &str) -> Option<f64> {
    match httpdate::parse_http_date(header) {
        Ok(date) => Some(date.duration_since(SystemTime::now()).ok()?.as_secs_f64()),
        Err(_) => header.parse().ok(),
    }
}

fn bounded_wait(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds.clamp(0.0, LONGEST_WAIT.as_secs_f64())).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `None` if it is no refusal, and else the wait in milliseconds.
    fn read(code: i32, message: &str, data: Value) -> Option<Option<u128>> {
        let data = Some(serde_json::value::to_raw_value(&data).unwrap());
        let refusal = Refusal::in_reply(&UserError {
            code,
            message: message.into(),
            data,
        })?;
        Some(refusal.wait.map(|wait| wait.as_millis()))
    }

    #[test]
    fn the_gateways_refusals_are_known_by_their_data_whatever_the_message() {
        assert_eq!(read(-32004, "no", json!({"policy": "p"})), Some(None));
        assert_eq!(read(-32005, "no", json!({"reason": 7})), Some(None));
        assert_eq!(
            read(-32005, "no", json!({"retry_after": 2.5})),
            Some(Some(2500))
        );
        assert_eq!(
            read(-32005, "no", json!({"retryAfter": "3"})),
            Some(Some(3000))
        );
        assert_eq!(
            read(-32004, "no", json!({"retry_after_ms": 500})),
            Some(Some(500))
        );
        assert_eq!(
            read(-32004, "no", json!({"retryAfterMs": 4000})),
            Some(Some(4000))
        );
        assert_eq!(
            read(-32004, "Storage work rate limit exceeded", json!(null)),
            Some(None)
        );
        assert_eq!(
            read(-32004, "Historical work rate limit exceeded", json!("text")),
            Some(None)
        );
    }

    #[test]
    fn other_errors_are_no_refusals() {
        assert_eq!(
            read(-32005, "Batch requests are not supported", json!(null)),
            None
        );
        assert_eq!(
            read(1010, "Invalid Transaction", json!({"reason": "stale"})),
            None
        );
        assert_eq!(read(i32::MIN, "", json!(null)), None);
        assert_eq!(Refusal::at_close(1000, "bye"), None);
        assert_eq!(
            Refusal::at_handshake(StatusCode::BAD_GATEWAY, &HeaderMap::new()),
            None
        );
    }

    #[test]
    fn a_wait_that_makes_no_sense_is_cut_or_left_out() {
        assert_eq!(
            read(-32005, "no", json!({"retry_after": 1e300})),
            Some(Some(3_600_000))
        );
        assert_eq!(
            read(-32005, "no", json!({"retry_after": -1})),
            Some(Some(0))
        );
        assert_eq!(
            read(-32005, "no", json!({"retry_after": "NaN"})),
            Some(None)
        );
    }

    #[test]
    fn retry_after_may_be_a_date() {
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(600));
        let headers = HeaderMap::from_iter([(RETRY_AFTER, date.parse().unwrap())]);
        let wait = Refusal::at_handshake(StatusCode::FORBIDDEN, &headers)
            .unwrap()
            .wait
            .unwrap();
        assert!((500..=600).contains(&wait.as_secs()));
    }
}

//! Reading times and durations as operators paste them.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime};

use crate::format::htime::MAX_EPOCH;

/// A time that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    /// It has none of the known forms.
    #[error(
        "expected seconds since 1970, RFC 3339, `2018-04-20 05:45:58` (local time), \
         `2h ago` or `now`"
    )]
    Unknown,
    /// It is before 1970 or after 9999.
    #[error("the time is before 1970 or after 9999 (an epoch is in seconds)")]
    OutOfRange,
}

/// Reads an epoch, RFC 3339, a local `2018-04-20 05:45:58` or date, `2h ago`, or `now`.
pub fn parse_time(pasted: &str) -> Result<Timestamp, TimeError> {
    parse_at(pasted, &ZonedDateTime::now())
}

fn parse_at(pasted: &str, now: &ZonedDateTime) -> Result<Timestamp, TimeError> {
    let text = pasted.trim().trim_matches(['"', '\'', '[', ']']);
    let digits = text.strip_prefix('@').or(text.strip_prefix("CHANGELOG.")).unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let time = if is_number(whole) && is_number(fraction) {
        let nanoseconds = format!("{fraction:0<9}")[..9].parse().unwrap_or(0);
        whole.parse().ok().and_then(|seconds| Timestamp::new(seconds, nanoseconds).ok())
    } else if text.eq_ignore_ascii_case("now") {
        Some(now.timestamp())
    } else if text.ends_with(" ago") {
        let span: Span = text.parse().map_err(|_| TimeError::Unknown)?;
        now.checked_add(span).ok().map(|time| time.timestamp())
    } else {
        Some(absolute(text, now).ok_or(TimeError::Unknown)?)
    };
    let is_in_range = |time: &Timestamp| (0..=MAX_EPOCH as i64).contains(&time.as_second());
    time.filter(is_in_range).ok_or(TimeError::OutOfRange)
}

fn absolute(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    // GlusterFS's logs and `date` put a space before the offset.
    let joined = text.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-");
    joined.parse().ok().or_else(|| {
        let local: DateTime = text.parse().ok()?;
        Some(local.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp())
    })
}

/// Reads `1d`, `6 hours`, `1h30m`, `PT6H` or a number of seconds. A day has 24 hours.
pub(super) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let span = || text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    let duration = text.parse().ok().map(Duration::from_secs).or_else(|| span()?.try_into().ok());
    duration.ok_or("expected a duration such as 1d, 6h, 30m or 90s, in units up to weeks")
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use super::*;

    #[test]
    fn durations_are_read() {
        for text in ["86400", "1d", "1 day", "24h", "23h 60m", "1440 minutes", "pt24h"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(86_400)), "{text}");
        }
        for text in ["", "daily", "-5", "-1h", "1h ago", "1 month", "1.5", "99999999999999999999"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn pasted_forms_are_read() {
        const THEN: i64 = 1_524_203_158;
        let zone = TimeZone::fixed(offset(2));
        let now = Timestamp::from_second(THEN + 7200).unwrap().to_zoned_datetime(zone);
        let seconds = |text| parse_at(text, &now).map(|time| time.as_second());
        for text in [
            "1524203158",
            " @1524203158.25\n",
            "CHANGELOG.1524203158",
            "2018-04-20T05:45:58Z",
            "2018-04-20T07:45:58+02:00",
            "2018-04-20 07:45:58",
            "2018-04-20 05:45:58 UTC",
            "[2018-04-20 05:45:58.123456 +0000]",
            "2h ago",
            "120 minutes ago",
        ] {
            assert_eq!(seconds(text), Ok(THEN), "{text}");
        }
        assert_eq!(seconds("now"), Ok(THEN + 7200));
        assert_eq!(seconds("2018-04-20"), Ok(1_524_175_200));
        assert_eq!(parse_at("5.25", &now).unwrap().subsec_millisecond(), 250);
        for text in ["", "yesterday", "2h", "-5", "2018-13-01", "1.2.3", "é ago"] {
            assert_eq!(seconds(text), Err(TimeError::Unknown), "{text}");
        }
        for text in ["1524203158000", "99999999999999999999999", "1960-01-01", "900 years ago"] {
            assert_eq!(seconds(text), Err(TimeError::OutOfRange), "{text}");
        }
    }
}

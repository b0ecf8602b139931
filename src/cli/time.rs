//! Reading times and durations as operators paste them.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime};

use crate::format::Stime;
use crate::format::htime::MAX_EPOCH;
use crate::format::pasted::log_field;

/// A time that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    /// It has none of the known forms.
    #[error(
        "expected seconds since 1970, RFC 3339, `2018-04-20 05:45:58` (local time), \
         `2h ago`, `yesterday`, `now` or an stime"
    )]
    Unknown,
    /// It is before 1970 or after 9999.
    #[error("the time is before 1970 or after 9999 (an epoch is in seconds)")]
    OutOfRange,
    /// It is the stime of a pair that has not begun.
    #[error("that stime is not set: geo-replication has synced nothing yet")]
    Unset,
}

/// Reads an epoch, RFC 3339, a local `2018-04-20 05:45:58` or date, `2h ago`, `now`, `today`,
/// `yesterday`, an stime, or the time that begins a line of a GlusterFS log.
pub fn parse_time(pasted: &str) -> Result<Timestamp, TimeError> {
    parse_at(pasted, &ZonedDateTime::now())
}

fn parse_at(pasted: &str, now: &ZonedDateTime) -> Result<Timestamp, TimeError> {
    let field = str::from_utf8(log_field(pasted.as_bytes())).unwrap_or(pasted);
    let quoted = field.trim().trim_matches(['"', '\'']);
    let text = quoted.trim_matches(['[', ']']);
    let digits = text.strip_prefix('@').or(text.strip_prefix("CHANGELOG.")).unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let time = if is_number(whole) && is_number(fraction) {
        let nanoseconds = format!("{fraction:0<9}")[..9].parse().unwrap_or(0);
        whole.parse().ok().and_then(|seconds| Timestamp::new(seconds, nanoseconds).ok())
    } else if text.eq_ignore_ascii_case("now") {
        Some(now.timestamp())
    } else if let Some(days) =
        ["today", "yesterday"].iter().position(|it| it.eq_ignore_ascii_case(text))
    {
        let day = now.checked_sub(Span::new().days(days as i64)).and_then(|it| it.start_of_day());
        day.ok().map(|start| start.timestamp())
    } else if let Some(stime) = Stime::parse(pasted) {
        Timestamp::from_second(stime.time().ok_or(TimeError::Unset)? as i64).ok()
    } else if text.ends_with(" ago") {
        let span: Span = text.parse().map_err(|_| TimeError::Unknown)?;
        now.checked_add(span).ok().map(|time| time.timestamp())
    } else {
        // The logs of GlusterFS and gsyncd put their times in brackets, and are always in UTC.
        let zone = if quoted == text { now.time_zone().clone() } else { TimeZone::UTC };
        Some(absolute(text, zone).ok_or(TimeError::Unknown)?)
    };
    let is_in_range = |time: &Timestamp| (0..=MAX_EPOCH as i64).contains(&time.as_second());
    time.filter(is_in_range).ok_or(TimeError::OutOfRange)
}

fn absolute(text: &str, zone: TimeZone) -> Option<Timestamp> {
    // GlusterFS's logs and `date` put a space before the offset.
    let joined = text.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-");
    joined.parse().ok().or_else(|| {
        let local: DateTime = text.parse().ok()?;
        Some(local.to_zoned_datetime(zone).ok()?.timestamp())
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
    use jiff::tz::offset;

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
            "[2018-04-20 05:45:58.123456]",
            "{etime=1524203158}]",
            "{stime=(1524203158, 0)},",
            "0x5ad97e9600000000",
            "2h ago",
            "120 minutes ago",
        ] {
            assert_eq!(seconds(text), Ok(THEN), "{text}");
        }
        assert_eq!(seconds("now"), Ok(THEN + 7200));
        assert_eq!(seconds("2018-04-20"), Ok(1_524_175_200));
        assert_eq!(seconds("today"), Ok(1_524_175_200));
        assert_eq!(seconds("Yesterday"), Ok(1_524_175_200 - 86_400));
        assert_eq!(seconds("(-1, 0)"), Err(TimeError::Unset));
        assert_eq!(parse_at("5.25", &now).unwrap().subsec_millisecond(), 250);
        for text in ["", "someday", "2h", "-5", "2018-13-01", "1.2.3", "é ago"] {
            assert_eq!(seconds(text), Err(TimeError::Unknown), "{text}");
        }
        for text in ["1524203158000", "99999999999999999999999", "1960-01-01", "900 years ago"] {
            assert_eq!(seconds(text), Err(TimeError::OutOfRange), "{text}");
        }
    }
}

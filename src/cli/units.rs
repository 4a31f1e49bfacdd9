//! Durations, sizes and times, as people write them.

use std::time::{Duration, SystemTime};

use jiff::civil;
use jiff::tz::TimeZone;
use prost_types::Timestamp;

const BINARY_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
const DECIMAL_UNITS: [&str; 5] = ["B", "KB", "MB", "GB", "TB"];
const LONGEST: Duration = Duration::from_secs(100 * 36_525 * 864);

/// `500ms`, `2s`, `1h 30m`, `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // To humantime, a capital M is a month.
    let text = text.trim().to_ascii_lowercase();
    match humantime::parse_duration(&text) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("it is over 100 years; write a shorter time".into()),
        Err(_) => Err("write a number and a unit, such as 500ms, 30s, 5m, 12h or 7d".into()),
    }
}

pub fn parse_proto_duration(text: &str) -> Result<prost_types::Duration, String> {
    parse_duration(text)?.try_into().map_err(|error| format!("{error}"))
}

/// What `parse_duration` reads back exactly.
pub fn show_duration(duration: prost_types::Duration) -> String {
    let units = [
        (86_400_000_000_000, "d"),
        (3_600_000_000_000, "h"),
        (60_000_000_000, "m"),
        (1_000_000_000, "s"),
        (1_000_000, "ms"),
        (1_000, "us"),
        (1, "ns"),
    ];
    let mut nanos = Duration::try_from(duration).unwrap_or_default().as_nanos();
    let mut text = String::new();
    for (size, unit) in units {
        if nanos >= size {
            text.push_str(&format!("{}{unit}", nanos / size));
            nanos %= size;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

/// `4096`, `64KiB`, `1.5GB`. KB is 1,000 bytes and KiB 1,024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = if unit.is_empty() { "B" } else { unit.trim() };
    let factor = |units: [&str; 5], base: u128| {
        units.iter().position(|known| known.eq_ignore_ascii_case(unit)).map(|power| base.pow(power as u32))
    };
    let bytes = || {
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = u128::from(format!("{whole}{fraction}").parse::<u64>().ok()?);
        let scaled = digits * factor(BINARY_UNITS, 1024).or(factor(DECIMAL_UNITS, 1000))?;
        // Rounded up, because 0 means no limit.
        u64::try_from(scaled.div_ceil(10u128.checked_pow(fraction.len().try_into().ok()?)?)).ok()
    };
    bytes().ok_or_else(|| "write a number of bytes, or a size such as 64KiB, 500MB or 2GiB".into())
}

/// Rounded, for reading.
pub fn show_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog(1024) as usize).min(BINARY_UNITS.len() - 1);
    let number = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    format!("{} {}", number.trim_end_matches(".0"), BINARY_UNITS[power])
}

/// An RFC 3339 time, a date or time in UTC, or a duration, which means that long ago.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let in_utc = || text.parse::<civil::DateTime>().and_then(|time| TimeZone::UTC.to_timestamp(time));
    if let Ok(time) = text.parse::<jiff::Timestamp>().or_else(|_| in_utc()) {
        let (seconds, nanos) = (time.as_second(), time.subsec_nanosecond());
        // Before 1970 jiff's nanoseconds are negative, and protobuf's never are.
        return Ok(Timestamp { seconds: seconds - i64::from(nanos < 0), nanos: nanos.rem_euclid(1_000_000_000) });
    }
    let ago = parse_duration(text).ok().and_then(|ago| SystemTime::now().checked_sub(ago));
    ago.map(Into::into).ok_or_else(|| {
        "write a time such as 2025-03-01T17:30:00+01:00, a date such as 2025-03-01 (UTC), or how long ago, such as 2h"
            .into()
    })
}

/// To the second, in UTC.
pub fn show_time(time: Timestamp) -> String {
    Timestamp { nanos: 0, ..time }.to_string()
}

/// How long ago, to the second.
pub fn show_age(time: Timestamp) -> String {
    let age = SystemTime::try_from(time).ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
    show_duration(prost_types::Duration { seconds: age.as_secs() as i64, nanos: 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes() {
        for (text, bytes) in [("0", 0), ("4096", 4096), ("64 kib", 65_536), ("1.5GB", 1_500_000_000), ("0.1", 1)] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", ".", "MB", "-1", "1.2.3", "1M", "1,5GB", "99999999TiB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert_eq!([0, 1023, 1536, 10 << 20].map(show_size), ["0 B", "1023 B", "1.5 KiB", "10 MiB"]);
    }

    #[test]
    fn a_duration_reads_back_as_it_is_shown() {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..1000 {
            let duration = Duration::from_nanos(random.u64(..) >> random.u32(3..64)).try_into().unwrap();
            assert_eq!(parse_proto_duration(&show_duration(duration)), Ok(duration));
        }
        assert_eq!(parse_duration("5M"), Ok(Duration::from_secs(300)));
        assert!(parse_duration("5").is_err() && parse_duration("101y").is_err());
    }

    #[test]
    fn reads_times() {
        for text in ["2025-03-01", "2025-03-01 00:00", "2025-03-01T00:00:00Z", "2025-03-01T01:00:00+01:00"] {
            assert_eq!(parse_time(text).map(show_time).as_deref(), Ok("2025-03-01T00:00:00Z"), "{text}");
        }
        assert!(show_age(parse_time("2h").unwrap()).starts_with("2h"));
        assert!(parse_time("2025-02-30").is_err() && parse_time("yesterday").is_err());
    }
}

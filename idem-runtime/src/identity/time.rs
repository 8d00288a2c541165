//! Times as versions. Each is read as nanoseconds since 1970, so its type and its zone may change.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

const SECOND: i128 = 1_000_000_000;

/// After 1970 began and before 2200. An earlier time was never set, and its change would be lost as stale.
/// A later one is a sentinel or in the wrong unit, and would make every change after it stale.
const PLAUSIBLE: Range<i128> = 1..7_258_118_400 * SECOND;

/// A moment, whatever the zone in which it is written.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a moment in time that idem knows, so it cannot be read `as time`",
    label = "not a time with a zone",
    note = "`as time` takes RFC 3339 text, `SystemTime`, and the zoned types of `chrono`, `jiff` and `time`, with idem-runtime's feature of that name",
    note = "for an integer, write `as unix_time`; a local time repeats an hour each autumn, so give it its zone"
)]
pub trait TimeField {
    /// Nanoseconds since 1970, or why there are none. `None` if it is absent.
    fn nanos(&self) -> Option<Result<i128, &'static str>>;
}

pub(super) fn plausible(nanos: i128) -> Result<u128, &'static str> {
    PLAUSIBLE
        .contains(&nanos)
        .then_some(nanos.unsigned_abs())
        .ok_or("is unset, or not between the years 1970 and 2200")
}

/// Reads RFC 3339, also with the space and the short offsets that databases print.
pub(super) fn parse(text: &str) -> Option<i128> {
    let text = text.trim().to_ascii_uppercase();
    let (local, ahead_secs) = if let Some(local) = text.strip_suffix('Z') {
        (local, 0)
    } else {
        let (local, offset) = text.split_at(text.rfind(['+', '-'])?);
        (local, offset_secs(offset)?)
    };
    // The parser takes a zone of its own, which would be a second one here.
    let local = Some(local).filter(|local| local.is_ascii() && !local.contains(['Z', '+']))?;
    Some(since_1970(humantime::parse_rfc3339_weak(local).ok()?) - ahead_secs * SECOND)
}

/// Reads `+01:00`, `+0100` or `+01`.
fn offset_secs(offset: &str) -> Option<i128> {
    let (sign, digits) = offset.split_at(1);
    let (hours, minutes) = match digits.split_at_checked(2)? {
        (hours, "") => (hours, "00"),
        (hours, minutes) => (hours, minutes.strip_prefix(':').unwrap_or(minutes)),
    };
    let below = |limit, text: &str| {
        text.parse::<u8>()
            .ok()
            .filter(|n| text.len() == 2 && *n < limit)
    };
    let secs = i128::from(below(24, hours)?) * 3600 + i128::from(below(60, minutes)?) * 60;
    Some(if sign == "-" { -secs } else { secs })
}

pub(super) fn format(nanos: u64) -> String {
    humantime::format_rfc3339(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)).to_string()
}

/// An earlier time counts as 0, which is as implausible.
fn since_1970(time: SystemTime) -> i128 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    since.unwrap_or_default().as_nanos().cast_signed()
}

#[diagnostic::do_not_recommend]
impl TimeField for str {
    fn nanos(&self) -> Option<Result<i128, &'static str>> {
        Some(parse(self).ok_or(
            "is not an RFC 3339 time from 1970 on with its zone, such as 2027-01-31T09:30:00Z",
        ))
    }
}

#[diagnostic::do_not_recommend]
impl<T: TimeField> TimeField for Option<T> {
    fn nanos(&self) -> Option<Result<i128, &'static str>> {
        self.as_ref()?.nanos()
    }
}

macro_rules! by_pointee {
    ($(impl$(<$T:ident>)? for $pointer:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl$(<$T: TimeField + ?Sized>)? TimeField for $pointer {
            fn nanos(&self) -> Option<Result<i128, &'static str>> {
                (**self).nanos()
            }
        }
    )*};
}

by_pointee! {
    impl for String;
    impl for Cow<'_, str>;
    impl<T> for &T;
    impl<T> for Box<T>;
    impl<T> for Rc<T>;
    impl<T> for Arc<T>;
}

macro_rules! moments {
    ($($(#[$feature:meta])? impl$(<$T:ident: $bound:path>)? for $type:ty, |$time:ident| $nanos:expr;)*) => {$(
        $(#[$feature])?
        #[diagnostic::do_not_recommend]
        impl$(<$T: $bound>)? TimeField for $type {
            fn nanos(&self) -> Option<Result<i128, &'static str>> {
                let $time = self;
                Some(Ok($nanos))
            }
        }
    )*};
}

moments! {
    impl for SystemTime, |time| since_1970(*time);
    #[cfg(feature = "chrono")]
    impl<Tz: chrono::TimeZone> for chrono::DateTime<Tz>,
        |time| i128::from(time.timestamp()) * SECOND + i128::from(time.timestamp_subsec_nanos());
    #[cfg(feature = "jiff")]
    impl for jiff::Timestamp, |time| time.as_nanosecond();
    #[cfg(feature = "jiff")]
    impl for jiff::ZonedDateTime, |time| time.timestamp().as_nanosecond();
    #[cfg(feature = "time")]
    impl for ::time::OffsetDateTime, |time| time.unix_timestamp_nanos();
    #[cfg(feature = "time")]
    impl for ::time::UtcDateTime, |time| time.unix_timestamp_nanos();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2027-01-31T09:30:00.25Z, by `date -u +%s`.
    const MOMENT: i128 = 1_801_387_800 * SECOND + 250_000_000;

    #[test]
    fn every_spelling_of_a_moment_is_one_version() {
        for text in [
            "2027-01-31T09:30:00.25Z",
            " 2027-01-31t09:30:00.250000000z\n",
            "2027-01-31T09:30:00.2500000009Z",
            "2027-01-31T09:30:00.25+00:00",
            "2027-01-31T15:15:00.25+05:45",
            "2027-01-31T10:30:00.25+0100",
            "2027-01-30 23:30:00.25-10",
        ] {
            assert_eq!(parse(text), Some(MOMENT), "{text}");
        }
    }

    #[test]
    fn text_that_names_no_moment_is_refused() {
        for text in [
            "",
            "1801387800",
            "2027-01-31",
            "2027-01-31T09:30:00",
            "2027-02-30T09:30:00Z",
            "2027-01-31T09:30:00+1",
            "2027-01-31T09:30:00+24:00",
            "2027-01-31T09:30:00+01:0",
            "2027-01-31T09:30:00+é",
            "2027-01-31T09:30:00Z+01:00",
            "2027-01-31T09:30:00+01:00Z",
            "2027-01-31T09:30:00 CET+01",
            "0001-01-01T00:00:00Z",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
        for text in ["1970-01-01T00:00:00Z", "2200-01-01T00:00:00Z"] {
            assert!(plausible(parse(text).unwrap()).is_err(), "{text}");
        }
        assert!(plausible(parse("2199-12-31T23:59:59Z").unwrap()).is_ok());
    }

    #[cfg(all(feature = "chrono", feature = "jiff", feature = "time"))]
    #[test]
    fn text_and_every_crate_agree_in_any_zone() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..5000 {
            let nanos = random.i64(86_400_000_000_000..7_000_000_000_000_000_000);
            let ahead = random.i32(-1439..1440) * 60;
            let chrono = chrono::DateTime::from_timestamp_nanos(nanos)
                .with_timezone(&chrono::FixedOffset::east_opt(ahead).unwrap());
            let jiff = jiff::Timestamp::from_nanosecond(nanos.into()).unwrap();
            let zone = jiff::tz::Offset::from_seconds(ahead).unwrap();
            let time = ::time::UtcDateTime::from_unix_timestamp_nanos(nanos.into()).unwrap();
            let spellings: [&dyn TimeField; 7] = [
                &chrono,
                &jiff,
                &jiff.to_zoned_datetime(zone.to_time_zone()),
                &jiff.display_with_offset(zone).to_string(),
                &time,
                &time.to_offset(::time::UtcOffset::from_whole_seconds(ahead).unwrap()),
                &(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.unsigned_abs())),
            ];
            for (index, spelling) in spellings.iter().enumerate() {
                assert_eq!(spelling.nanos(), Some(Ok(nanos.into())), "{index} {ahead}");
            }
        }
    }
}

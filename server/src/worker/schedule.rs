//! Times on the wall clock, from a cron expression and a time zone. No clock is read here.

#[cfg(test)]
mod tests;

use crate::error::Error;
use croner::Cron;
use croner::errors::CronError;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use serde::de::{self, Deserialize, Deserializer};
use std::str::FromStr;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

/// A clock that is set back by more than this was wrong, and its past runs do not count.
/// cron(8) has the same limit.
const MAX_SMALL_STEP: Duration = Duration::from_secs(3 * 60 * 60);

/// Recurring times in a named time zone, such as 03:00 every day in Berlin. This needs the cargo
/// feature `calendar`.
///
/// The expression has the five fields of crontab(5): minute, hour, day of the month, month, and
/// day of the week, where 0 and 7 are Sunday. If neither day field begins with `*`, a day needs to
/// match only one of them. A sixth field in front gives the seconds. `@hourly`, `@daily`,
/// `@weekly`, `@monthly` and `@yearly` work too.
///
/// | When the zone's clocks | A fixed time, such as `30 2 * * *` | A frequent schedule, such as `*/10 * * * *` |
/// |---|---|---|
/// | skip an hour | runs right after the gap | keeps its pace |
/// | repeat an hour | runs the first time only | keeps its pace |
///
/// A schedule is frequent if it matches every hour of the day, or if its minutes or seconds have a
/// `*` or a step.
///
/// A schedule is parsed from text, also in `[app]`. The zone follows the expression, and its rules are
/// read at once, from the system's database or else from a built-in copy.
///
/// ```
/// use coreloop::Schedule;
/// use std::time::{Duration, UNIX_EPOCH};
///
/// let nightly: Schedule = "0 3 * * * Europe/Berlin".parse()?;
/// let two_hours = Duration::from_secs(2 * 60 * 60);
/// assert_eq!(nightly.next_after(UNIX_EPOCH), Some(UNIX_EPOCH + two_hours));
/// # coreloop::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Schedule {
    /// As it was written, with single spaces.
    expression: String,
    cron: Cron,
    zone: TimeZone,
    is_frequent: bool,
}

impl Schedule {
    /// Fails if the expression is invalid or never matches, or the zone is unknown.
    fn new(expression: &str, zone: &str) -> Result<Self, Error> {
        let fields: Vec<_> = expression.split_whitespace().collect();
        let expression = fields.join(" ");
        let (cron, is_frequent) = parse(&fields).map_err(|why| {
            let why = why.to_string();
            let problem = format!(
                r#"{}; write minute, hour, day, month and weekday, as in "0 3 * * *""#,
                why.trim_end_matches('.')
            );
            invalid(&expression, problem)
        })?;
        let zone = find_zone(zone.trim(), jiff::tz::db()).ok_or_else(|| {
            let problem = format!(
                r#"unknown time zone {zone:?}; write a name such as "Europe/Berlin" or "UTC""#
            );
            invalid(&expression, problem)
        })?;
        let schedule = Self {
            expression,
            cron,
            zone,
            is_frequent,
        };
        // An expression has no year, so a date that matches once keeps coming back.
        match schedule.next_after(SystemTime::UNIX_EPOCH) {
            Some(_) => Ok(schedule),
            None => Err(invalid(
                &schedule.expression,
                "it never matches; choose a day that its months have",
            )),
        }
    }

    /// The first scheduled time that is later than `time`.
    ///
    /// `None` if there is none before the year 5000.
    pub fn next_after(&self, time: SystemTime) -> Option<SystemTime> {
        let time = Timestamp::try_from(time).ok()?;
        // Scheduled times are whole seconds. This rounds down before 1970 too.
        let second = time.as_second() - i64::from(time.subsec_nanosecond() < 0);
        let start = Timestamp::from_second(second)
            .ok()?
            .to_zoned_datetime(self.zone.clone());
        let next = self.cron.find_next_occurrence(&start, false).ok()?;
        next.try_into().ok()
    }

    /// The next time to run, when the wall clock may have been set back to before `last_run`.
    ///
    /// A fixed time that has already run is not repeated if `now` is at most three hours before
    /// `last_run`. Otherwise, and for a frequent schedule, the new time counts at once.
    #[cfg_attr(not(test), allow(dead_code))]
    pub(crate) fn next_after_step(
        &self,
        last_run: Option<SystemTime>,
        now: SystemTime,
    ) -> Option<SystemTime> {
        let must_not_repeat = |last_run: &SystemTime| {
            let ahead = last_run.duration_since(now);
            !self.is_frequent && ahead.is_ok_and(|ahead| ahead <= MAX_SMALL_STEP)
        };
        self.next_after(last_run.filter(must_not_repeat).unwrap_or(now))
    }
}

impl FromStr for Schedule {
    type Err = Error;

    /// Reads an expression followed by a zone: `0 3 * * * Europe/Berlin`.
    fn from_str(text: &str) -> Result<Self, Error> {
        let fields: Vec<_> = text.split_whitespace().collect();
        // The last field of an expression is a number, a `*`, or names such as `MON-FRI`.
        let has_zone =
            |zone: &str| zone.starts_with(char::is_alphabetic) && parse(&fields).is_err();
        match fields.split_last() {
            Some((zone, expression)) if has_zone(zone) => Self::new(&expression.join(" "), zone),
            _ => Err(invalid(
                text,
                r#"it must end with a time zone, as in "0 3 * * * Europe/Berlin" or "@daily UTC""#,
            )),
        }
    }
}

/// Writes the form that parses back.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let zone = self.zone.iana_name().unwrap_or_default();
        write!(f, "{} {zone}", self.expression)
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Schedule").field(&self.to_string()).finish()
    }
}

impl<'de> Deserialize<'de> for Schedule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(de::Error::custom)
    }
}

/// Returns the parsed expression, and whether it is frequent.
fn parse(fields: &[&str]) -> Result<(Cron, bool), CronError> {
    let (within_hour, needs_both_days) = match fields {
        // As in crontab(5), and unlike in croner, `*/2` counts as a `*` too.
        [within_hour @ .., _, day, _, weekday] => (
            within_hour,
            day.starts_with('*') || weekday.starts_with('*'),
        ),
        _ => (&[][..], false),
    };
    let parse_with = |rule| {
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .dom_and_dow(needs_both_days)
            .fixed_time_rule(rule);
        parser.build().parse(&fields.join(" "))
    };
    // croner's own rule would take `0 2,14 * * *` for frequent, and drop its run in a skipped hour.
    let as_fixed = parse_with(FixedTimeRule::All)?;
    let is_frequent = within_hour.iter().any(|field| field.contains(['*', '/']))
        || (0..24).all(|hour| as_fixed.pattern.hour_match(hour).unwrap_or(false));
    match is_frequent {
        true => Ok((parse_with(FixedTimeRule::SingleValue)?, true)),
        false => Ok((as_fixed, false)),
    }
}

/// Prefers the `system`'s database, which gets updates without a new build.
fn find_zone(name: &str, system: &TimeZoneDatabase) -> Option<TimeZone> {
    let zone = (system.get(name)).or_else(|_| TimeZoneDatabase::bundled().get(name));
    // jiff answers `Etc/Unknown` with a nameless stand-in for UTC.
    zone.ok().filter(|zone| zone.iana_name().is_some())
}

fn invalid(schedule: &str, problem: impl Into<String>) -> Error {
    let cause = io::Error::new(io::ErrorKind::InvalidInput, problem.into());
    Error::cannot(format_args!("use the schedule {schedule:?}"))(cause)
}

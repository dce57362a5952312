//! Turns the instants of a run's rows into seconds since its first, across midnight, New Year and changes of the clocks.

use jiff::civil::{self, Weekday};
use jiff::tz::{Offset, TimeZone};

use super::stamp::{ANY_YEAR, Format, Instant, fields, seconds};
use super::{Layout, Runs};

const SECOND: i128 = 1_000_000_000;
const MINUTE: i128 = 60 * SECOND;
const HOUR: i128 = 60 * MINUTE;
const DAY: i128 = 24 * HOUR;
const LEAP_YEAR: i128 = 366 * DAY;

/// A clock has started over if that makes the step at most this share of its cycle. Otherwise time has gone back.
const LONGEST_WRAP: i128 = 10;

/// What is known of a time column beyond the text of its cells.
#[derive(Debug, Default)]
pub(super) struct Calendar {
    /// The span after which the cells start over, as times of day do at midnight.
    cycle: Option<i128>,
    /// The zone of dates with no offset.
    zone: Option<TimeZone>,
    /// Whether a new run begins where time goes back.
    restarts: bool,
}

impl Calendar {
    /// `cells` are the first of the column.
    pub fn new(format: &Format, cells: &[Vec<u8>], layout: &Layout) -> Result<Self, String> {
        let cycle = match format {
            Format::TimeOfDay => Some(DAY),
            Format::Pattern(pattern) => {
                cells.iter().find_map(|cell| fields(pattern, cell)).and_then(|first| match () {
                    () if first.timestamp().is_some() || first.year().or(first.iso_week_year()).is_some() => None,
                    () if first.month().is_some() => Some(LEAP_YEAR),
                    // Months and years differ in length, so a day's number alone can't tell the step at their end.
                    () if first.day().is_some() || first.day_of_year().is_some() => None,
                    () if first.weekday().is_some() => Some(7 * DAY),
                    () if first.hour().is_some() => Some(DAY),
                    () if first.minute().is_some() => Some(HOUR),
                    () => Some(MINUTE),
                })
            }
            _ => None,
        };
        let zone = |name: &String| jiff::tz::db().get(name).map_err(|_| format!("the time zone `{name}` is unknown"));
        let zone = layout.timezone.as_ref().map(zone).transpose()?;
        Ok(Self { cycle, zone, restarts: layout.runs == Some(Runs::Restart) })
    }

    /// A local instant in the stated zone.
    #[inline]
    pub fn placed(&self, instant: Instant) -> Result<Instant, String> {
        let Some(zone) = self.zone.as_ref().filter(|_| instant.is_local) else { return Ok(instant) };
        let time = instant.civil().ok_or("the date is out of range")?;
        let name = zone.iana_name().unwrap_or_default();
        Instant::in_zone(time, zone)
            .ok_or_else(|| format!("the clocks of {name} skip {time}; check `timezone` in the spec"))
    }
}

/// The instants of one run so far.
#[derive(Default)]
pub(super) struct Timeline {
    origin: i128,
    /// What the cycles so far add to an instant.
    shift: i128,
    latest: Option<i128>,
    /// The latest step that was not 0.
    step: i128,
}

impl Timeline {
    /// The time of the next row. It may lie before that of the last.
    #[inline]
    pub fn advance(&mut self, instant: Instant, calendar: &Calendar) -> Result<f64, String> {
        let Some(latest) = self.latest else {
            (self.origin, self.latest) = (instant.nanoseconds, Some(instant.nanoseconds));
            return Ok(0.0);
        };
        if let Some(cycle) = calendar.cycle {
            self.shift += wrap(latest - self.shift, instant.nanoseconds, cycle, calendar)?;
        }
        let (mut now, again) = (instant.nanoseconds + self.shift, i128::from(instant.again) * SECOND);
        if now < latest || now == latest && self.step >= again {
            now += again;
        }
        let step = now - latest;
        if instant.is_local && step != self.step && !(calendar.restarts && step < 0) {
            self.check_clocks(latest, now)?;
        }
        (self.latest, self.step) = (Some(now), if step == 0 { self.step } else { step });
        Ok(seconds(now - self.origin))
    }

    /// Refuses a step of local time that is an hour off, in a night when clocks are changed.
    fn check_clocks(&self, from: i128, to: i128) -> Result<(), String> {
        /// The months in which Europe, the Americas and Australasia change their clocks, on a Sunday before this hour.
        const MONTHS: [i8; 5] = [3, 4, 9, 10, 11];
        const MORNING: i8 = 5;
        let (step, slack) = (to - from, (self.step / 2).min(MINUTE));
        let is_an_hour_off = self.step <= HOUR && ((step - self.step).abs() - HOUR).abs() <= slack;
        let passes_the_hour =
            from.div_euclid(HOUR) != (from + step + if step < self.step { HOUR } else { -HOUR }).div_euclid(HOUR);
        // Rows that come irregularly show only the way back.
        let falls_back = (-HOUR..-HOUR / 2).contains(&step) && from.div_euclid(HOUR) == to.div_euclid(HOUR);
        if self.step <= 0 || !(is_an_hour_off && passes_the_hour || falls_back) {
            return Ok(());
        }
        let [Some(from), Some(to)] = [from, to].map(|at| Instant::new(at, true).civil()) else { return Ok(()) };
        if from.weekday() != Weekday::Sunday || from.hour() >= MORNING || !MONTHS.contains(&from.month()) {
            return Ok(());
        }
        let (way, otherwise) =
            if step < self.step { ("back", "") } else { ("forward", ", or `timezone \"UTC\"` if rows are missing") };
        Err(format!(
            "the clocks seem to go {way} an hour, from {from} to {to}; name their zone in the spec, as in \
             `timezone \"Europe/Berlin\"`{otherwise}"
        ))
    }
}

/// What to add to a step between two cells that name no longer span than `cycle`.
fn wrap(from: i128, to: i128, cycle: i128, calendar: &Calendar) -> Result<i128, String> {
    // A night may pass between two rows. Runs may well last most of an hour or a minute.
    let longest = if cycle == DAY { DAY / 2 } else { cycle / LONGEST_WRAP };
    if to + cycle - from < longest && !(calendar.restarts && cycle < DAY) {
        return Ok(cycle);
    }
    if cycle != LEAP_YEAR {
        return Ok(0);
    }
    let leap_day = Offset::UTC.to_timestamp(civil::date(ANY_YEAR, 2, 29).into()).map_or(0, |at| at.as_nanosecond());
    match to - from {
        _ if from >= leap_day || to < leap_day + DAY => Ok(0),
        // Rows this close together would have shown a 29 February.
        step if step <= 2 * DAY => Ok(-DAY),
        _ => Err("these dates have no year, and a 29 February may lie before this row; add the year to them".into()),
    }
}

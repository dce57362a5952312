//! Dead times, and the size of the ring that holds the inputs for them.

use serde::Serialize;

use super::Settings;
use super::language::Printer;
use crate::expr::{VarId, number, rounded};
use crate::model::{Role, Timing};
use crate::{Automaton, Result};

/// The ring has room for this many steps a period, so that a clock may jitter.
const STEPS_A_PERIOD: f64 = 2.0;
/// The caller of an FMU chooses its steps and has memory to spare.
const UNIT_STEPS_A_PERIOD: f64 = 256.0;
/// The longest dead time, in periods. A model is copied on the stack, and one delayed input then takes up to 0.5 MB.
const MOST_PERIODS: f64 = 5000.0;
/// The stretches beyond those of a dead time: one that is arriving, one that is being recorded, and one for rounding.
const SPARE: usize = 3;
/// A dead time within this share of a period of whole rows is those rows.
const WHOLE_ROWS: f64 = 1e-9;

/// The delayed inputs as the templates see them.
#[derive(Serialize)]
pub(super) struct Delays {
    each: Vec<Delay>,
    /// Whether some are not held.
    smooth: bool,
    capacity: usize,
    spare: usize,
    longest: String,
    shortest_step: String,
    #[serde(skip)]
    pub(super) longest_time: f64,
}

#[derive(Serialize)]
struct Delay {
    input: String,
    time: String,
    smooth: bool,
}

/// Each delayed input that needs a history, with its input and its dead time.
pub(super) fn late(automaton: &Automaton) -> Vec<(VarId, VarId, f64)> {
    let each = automaton.variables.delayed().map(|(id, of, delay)| (id, of, delay.eval(&[])));
    each.filter(|(.., time)| *time > 0.0).collect()
}

impl Delays {
    /// `None` if the model has no dead time. `fields` has the identifier of each variable.
    pub(super) fn new(
        automaton: &Automaton,
        settings: &Settings,
        printer: &Printer,
        fields: &[String],
    ) -> Result<Option<Self>> {
        let (late, period, mut each) = (late(automaton), automaton.period, Vec::new());
        let Some(longest) = late.iter().map(|(.., time)| *time).reduce(f64::max) else { return Ok(None) };
        for (id, of, time) in late {
            let (name, periods) = (&automaton.variables[id].name, time / period);
            let smooth = automaton.variables[of].role == Role::Input { held: false };
            if periods > MOST_PERIODS {
                let periods = number(rounded(periods, 4));
                return Err(settings.target().refusal(format!(
                    "`{name}` lasts {periods} periods, and generated code holds at most {MOST_PERIODS}"
                )));
            }
            if smooth && automaton.timing == Timing::Discrete && (periods - periods.round()).abs() > WHOLE_ROWS {
                return Err(settings.target().refusal(format!(
                    "`{name}` lies between rows, where a smooth input depends on later rows; \
                     make the input `held`, or the dead time a whole number of periods"
                )));
            }
            each.push(Delay { input: fields[of.0].clone(), time: printer.coefficient(time), smooth });
        }
        let steps_a_period = if settings.is_unit { UNIT_STEPS_A_PERIOD } else { STEPS_A_PERIOD };
        let steps = (longest / period * steps_a_period).ceil().min(MOST_PERIODS * STEPS_A_PERIOD);
        Ok(Some(Self {
            smooth: each.iter().any(|delay| delay.smooth),
            each,
            capacity: steps as usize + SPARE,
            spare: SPARE,
            longest: number(longest),
            shortest_step: number(rounded(longest / steps, 3)),
            longest_time: longest,
        }))
    }

    /// Makes room for steps between these times, however close they are.
    pub(super) fn fit(&mut self, time: &[f64]) {
        let within = |(row, now): (usize, &f64)| row - time.partition_point(|then| *then < now - self.longest_time);
        let rows = time.iter().enumerate().map(within).max().unwrap_or(0);
        // Long steps are recorded in pieces, for which there is room already.
        self.capacity += rows;
    }
}

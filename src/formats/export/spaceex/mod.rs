//! The SpaceEx back end. `docs/spaceex.md` describes the model that it writes.
//!
//! In SpaceEx a guard only permits a jump, an invariant must be convex, and a run that jumps out of the target's
//! invariant is lost. So chains of edges are followed here, and each becomes one transition.

mod chain;
mod config;
mod continuous;
mod operators;
mod ticks;
mod variables;
mod xml;

use super::{File, Options, Target};
use crate::expr::{Expr, VarId, number, rounded};
use crate::formats::names::{Case, Namer};
use crate::model::sets::{Budget, TooManyCases};
use crate::model::{Accuracy, Bounds, Inequality, LocationId, Start, Timing, Variables};
use crate::simulate::Outset;
use crate::{Automaton, Error, Result};
use variables::Space;

/// The work allowed for following chains and splitting locations: about a second, and more transitions than any
/// verifier can take.
const BUDGET: usize = 400_000;

/// The question that a SpaceEx export puts to a verifier. Sets are written as in SpaceEx: `19 <= x <= 21 & v == 0`.
#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "SpaceEx")]
pub struct Verification {
    /// Widen flows, guards and resets by the measured error, so that the model contains its training traces.
    #[arg(long)]
    pub widen: bool,
    /// Bounds on the start, such as '19 <= x <= 21'. Other variables keep their start values.
    #[arg(long, value_name = "SET", allow_hyphen_values = true)]
    pub initial: Option<String>,
    /// Bounds on inputs, such as '0 <= u <= 1'. Other inputs keep their observed range.
    #[arg(long, value_name = "SET", allow_hyphen_values = true)]
    pub inputs: Option<String>,
    /// The states that must not be reached, such as 'x >= 25 | x <= 15'.
    #[arg(long, value_name = "SET", allow_hyphen_values = true)]
    pub forbidden: Option<String>,
    /// Write each invariant for the worst case of the inputs that it reads, as Hyst needs for Flow*.
    #[arg(long)]
    pub worst_inputs: bool,
    /// How long runs last. By default, as long as the scenario or a training trace.
    #[arg(long, value_name = "TIME")]
    pub horizon: Option<f64>,
}

/// A location of the export: a convex part of one of the model's, its start, or a pause in it.
struct Cell {
    location: LocationId,
    /// What sets a start or a pause apart in its name.
    passing: Option<&'static str>,
    invariant: Vec<Inequality>,
    /// The variables that stand still.
    resting: Vec<VarId>,
}

struct Transition {
    from: usize,
    to: usize,
    guard: Vec<Inequality>,
    assignments: Vec<(VarId, Expr)>,
}

/// The exported automaton.
#[derive(Default)]
struct Graph {
    cells: Vec<Cell>,
    transitions: Vec<Transition>,
    start: usize,
}

/// The model with everything that the options settle.
struct Problem<'a> {
    automaton: &'a Automaton,
    space: Space,
    widen: bool,
    worst_inputs: bool,
    reads_dwell: bool,
    location: LocationId,
    /// The start of each of the model's variables.
    initial: Vec<Bounds>,
    horizon: f64,
}

pub(super) fn export(automaton: &Automaton, options: &Options) -> Result<Vec<File>> {
    if let Some((id, ..)) = automaton.variables.delayed().next() {
        let name = &automaton.variables[id].name;
        return Err(refusal(format!("it has no dead time, and the model reads `{name}`")));
    }
    let question = &options.verification;
    let problem = Problem::new(automaton, options)?;
    let budget = &mut Budget(BUDGET);
    let graph = match automaton.timing {
        Timing::Continuous => continuous::graph(&problem, budget),
        Timing::Sampled | Timing::Discrete => ticks::graph(&problem, budget),
    };
    let graph = graph.map_err(|TooManyCases| refusal("its guards combine into too many convex cases"))?;
    let forbidden = question.forbidden.as_ref().map(|text| config::forbidden(&problem, text)).transpose()?;
    let listing = xml::Listing::new(&problem, &graph, forbidden.as_ref())?;
    let config = config::write(&listing, forbidden.as_ref());
    let near = |accuracy: &Accuracy| {
        format!("{} of {}", number(rounded(accuracy.deviation, 2)), automaton.variables[accuracy.signal].name)
    };
    let near = automaton.accuracy.iter().map(near).collect::<Vec<_>>().join(", ");
    let note =
        question.widen.then(|| format!("the widened model has runs within about {near} at each explained sample"));
    Ok(vec![File { note, ..File::main(listing.write()?) }, File { extension: Some("cfg"), ..File::main(config) }])
}

impl<'a> Problem<'a> {
    fn new(automaton: &'a Automaton, options: &Options) -> Result<Self> {
        let question = &options.verification;
        let (mut start, mut horizon) = (automaton.start.clone(), automaton.horizon);
        if let Some(seen) = automaton.seen(Variables::TIME).filter(|_| question.widen) {
            horizon = horizon.max(seen.high - start.values[Variables::TIME.0]);
        }
        if let Some(scenario) = &options.scenario {
            let Outset { row, state, .. } = Outset::new(automaton, scenario, options.warmup)?;
            horizon = scenario.time()[scenario.rows() - 1] - scenario.time()[row];
            start = Start { location: state.location, values: state.values };
        }
        let horizon = question.horizon.unwrap_or(horizon);
        if !(horizon > 0.0 && horizon.is_finite()) {
            return Err(refusal(format!("the horizon must be a positive time, not {horizon}")));
        }
        if question.widen && automaton.accuracy.iter().all(|accuracy| accuracy.deviation == 0.0) {
            return Err(refusal("the model holds no measured deviations to widen by; `learn` measures them"));
        }
        let mut problem = Self {
            automaton,
            space: Space::new(automaton, options.scenario.as_ref()),
            widen: question.widen,
            worst_inputs: question.worst_inputs,
            reads_dwell: automaton.reads(Variables::DWELL),
            location: start.location,
            initial: start.values.iter().map(|&value| Bounds { low: value, high: value }).collect(),
            horizon,
        };
        for accuracy in automaton.accuracy.iter().filter(|_| question.widen && automaton.timing != Timing::Discrete) {
            let Bounds { low, high } = problem.initial[accuracy.signal.0];
            problem.initial[accuracy.signal.0] =
                Bounds { low: low - accuracy.deviation, high: high + accuracy.deviation };
        }
        if let Some(text) = &question.inputs {
            config::set_inputs(&mut problem, text)?;
        }
        if let Some(text) = &question.initial {
            config::set_initial(&mut problem, text)?;
        }
        problem.check()?;
        Ok(problem)
    }

    fn check(&self) -> Result<()> {
        let variables = &self.automaton.variables;
        let is_used = |id: &VarId| self.automaton.reads(*id) || variables.past(*id).is_some();
        match variables.inputs().into_iter().filter(is_used).find(|id| self.space.range(*id).is_none()) {
            Some(id) => Err(refusal(format!(
                "the range of the input `{0}` is unknown; give it, as in --inputs '0 <= {0} <= 1'",
                variables[id].name
            ))),
            None => Ok(()),
        }
    }

    fn begins(&self) -> f64 {
        self.initial[Variables::TIME.0].low
    }

    /// A measured deviation, if the model is to be widened by it.
    fn widening(&self, deviation: f64) -> f64 {
        if self.widen { deviation } else { 0.0 }
    }
}

fn refusal(cause: impl Into<String>) -> Error {
    Target::SpaceEx.refusal(cause)
}

/// A scope for identifiers. Besides SpaceEx's own words, it keeps clear of Flow*'s, which Hyst passes on as they are.
fn namer() -> Namer {
    const RESERVED: &str = "true false loc time tan ln log sin cos exp sqrt abs plant system and or not in inv \
        state var par setting fixed adaptive steps orders min max remainder estimation identity precondition QR \
        gnuplot matlab interval octagon grid cutoff precision output print on off jumps modes guard reset init \
        unsafe set poly nonpoly linear lti ltv ode ode1 ode2 ode3 hybrid continuous reachability parallelotope \
        aggregation no plot order step tm domain local_t local_var taylor model computation paths tree";
    Namer::new(Case::Keep, RESERVED.split(' '))
}

//! What a user should know before trusting a learned model.

use std::fmt;

use serde::Serialize;

use super::Segment;
use super::prepare::{Data, TOLERANCE_IN_SIGMAS};
use crate::expr::{Expr, VarId, number, rounded};
use crate::model::{Accuracy, Role, Timing};
use crate::numeric::{mean, spread};
use crate::{Automaton, Spec, Trace};

/// A guard that rests on fewer switches than this could be chance.
pub(super) const FEW_SWITCHES: usize = 3;
/// Real plants leave up to some tens of times the noise. This many means that exact data was given the wrong terms.
pub(super) const GROSS_MISFIT: f64 = 100.0;
/// With fewer rows than this for each coefficient, the coefficients are loose.
const ROWS_A_COEFFICIENT: usize = 10;
/// The places named for one kind of finding.
const EXAMPLES: usize = 3;

/// How far a learned model can be trusted. `Display` gives it as text.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Findings {
    /// What the learner assumed where the spec was silent.
    pub assumptions: Vec<String>,
    /// The rows in all traces.
    pub rows: usize,
    /// Those that the model was fitted to. With fewer than all, it was followed through the rest, and glitches, free
    /// runs and switches are those of the fitted rows.
    pub fitted_rows: usize,
    /// Those that no mode explains.
    pub unexplained_rows: usize,
    /// Lone samples that were set aside as sensor glitches.
    pub glitches: usize,
    /// Cells of states and outputs that held no value.
    pub missing_cells: usize,
    /// Each state and output, with the root mean square error of free runs over the training traces and that as a
    /// share of its range. Empty if a run diverged.
    pub free_run: Vec<(String, f64, f64)>,
    /// The errors on rows that were left out of the fit. Empty for a model that was not chosen by them.
    pub held_out: Vec<HeldOut>,
    /// The edges that rest on few switches, or that some visits contradict.
    pub weak_edges: Vec<WeakEdge>,
    /// The switches that no guard explains.
    pub stray_switches: Vec<StraySwitches>,
    /// The error for each number of modes that was tried.
    pub sizes: Vec<Size>,
    /// What to try, if learning went badly.
    pub advice: Vec<String>,
}

/// Root mean square errors of one signal on blocks of rows that were left out in turn, each run from a warm-up.
#[derive(Debug, Clone, Serialize)]
pub struct HeldOut {
    /// The state or output.
    pub signal: String,
    /// The model's error.
    pub error: f64,
    /// That of the best model with no switch.
    pub no_switch: f64,
    /// That of the signal's mean.
    pub mean: f64,
}

/// An edge with little or mixed support.
#[derive(Debug, Clone, Serialize)]
pub struct WeakEdge {
    /// The location that it leaves.
    pub from: String,
    /// The location that it enters.
    pub to: String,
    /// The switches that it explains.
    pub switches: usize,
    /// The visits that went on although its guard held.
    pub contradictions: usize,
}

/// Switches between two locations that no guard explains, such as an operator's actions.
#[derive(Debug, Clone, Serialize)]
pub struct StraySwitches {
    /// The location that they leave.
    pub from: String,
    /// The location that they enter.
    pub to: String,
    /// The trace and the first row after each.
    pub places: Vec<(String, usize)>,
}

/// One point of the trade-off between accuracy and size.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Size {
    /// The number of modes.
    pub modes: usize,
    /// The root mean square error of runs over the training traces, as a multiple of the noise.
    pub error: f64,
}

impl Findings {
    pub(super) fn of_model(spec: &Spec, data: &Data, automaton: &Automaton, segments: &[Segment]) -> Self {
        let run = |Accuracy { signal, free_run, .. }: &Accuracy| {
            free_run.map(|error| (data.variables()[*signal].name.clone(), error, error / data.sizes[signal.0]))
        };
        Self {
            assumptions: assumptions(spec, automaton),
            rows: data.rows(),
            fitted_rows: data.rows(),
            unexplained_rows: unexplained_rows(data, segments),
            glitches: data.glitches,
            missing_cells: data.missing,
            free_run: automaton.accuracy.iter().filter_map(run).collect(),
            advice: [missed_tolerances(data, automaton), collinear(data)].concat(),
            ..Self::default()
        }
    }

    /// Counts the rows of all `traces`, of which excerpts with `fitted` rows were learned from.
    pub(super) fn cover_all(&mut self, spec: &Spec, traces: &[&Trace], segments: &[Segment], fitted: usize) {
        let cells = traces.iter().flat_map(|trace| spec.variables.predicted().into_iter().map(|id| trace.column(id)));
        self.missing_cells = cells.map(|cells| cells.iter().filter(|cell| cell.is_nan()).count()).sum();
        self.rows = traces.iter().map(|trace| trace.rows()).sum();
        self.unexplained_rows = self.rows - covered_rows(segments);
        self.fitted_rows = fitted;
    }

    pub(super) fn lacks_data(&self, automaton: &Automaton) -> Option<String> {
        let coefficients: usize =
            automaton.modes.iter().flat_map(|mode| &mode.flow).map(|equation| equation.value.terms().len()).sum();
        let is_thin = self.rows * automaton.accuracy.len() < ROWS_A_COEFFICIENT * coefficients
            || self.weak_edges.iter().any(|edge| edge.switches < FEW_SWITCHES);
        is_thin.then(|| "There is little data for this model. Add traces, from other starts if you can.".into())
    }
}

/// Names each input that is an affine function of a state or of another input, as under a controller.
fn collinear(data: &Data) -> Vec<String> {
    /// What is left of the input is then a hundredth of its spread, and mostly noise.
    const CORRELATION: f64 = 0.99995;
    /// Enough rows to tell that, from each trace.
    const ROWS: usize = 200;
    let variables = data.variables();
    let inputs = variables.inputs();
    let states = variables.measured().into_iter().filter(|id| variables[*id].role == Role::State);
    let pairs = inputs.iter().enumerate().flat_map(|(index, &input)| {
        states.clone().chain(inputs[..index].iter().copied()).map(move |other| (input, other))
    });
    let advise = |(input, other): (VarId, VarId)| {
        let rows = data.traces.iter().flat_map(|trace| {
            spread(trace.rows(), ROWS).map(move |row| (trace.column(other)[row], trace.column(input)[row]))
        });
        let points: Vec<(f64, f64)> = rows.filter(|(x, y)| x.is_finite() && y.is_finite()).collect();
        let (x_mean, y_mean) = (mean(points.iter().map(|point| point.0)), mean(points.iter().map(|point| point.1)));
        let moment = |of: fn(f64, f64) -> f64| mean(points.iter().map(|(x, y)| of(x - x_mean, y - y_mean)));
        let (xx, xy, yy) = (moment(|x, _| x * x), moment(|x, y| x * y), moment(|_, y| y * y));
        let varies = |variance: f64, id: VarId| variance > f64::EPSILON * data.sizes[id.0].powi(2);
        (varies(xx, other) && varies(yy, input) && xy.abs() > CORRELATION * (xx * yy).sqrt()).then(|| {
            let terms = [(y_mean - xy / xx * x_mean, Expr::Const(1.0)), (xy / xx, Expr::Var(other))];
            let line = Expr::weighted_sum(terms.map(|(factor, term)| (rounded(factor, 3), term)));
            format!(
                "In these traces `{} = {}`, so the terms of the two can't be told apart, and their coefficients may \
                 be far off. Add a trace in which they move apart.",
                variables[input].name,
                variables.print(&line)
            )
        })
    };
    pairs.filter_map(advise).take(EXAMPLES).collect()
}

fn missed_tolerances(data: &Data, automaton: &Automaton) -> Vec<String> {
    let mut advice = Vec::new();
    for accuracy in &automaton.accuracy {
        // A model's own tolerance is never below what a solver can keep to, though its runs may be.
        let is_missed = |stated: &f64| {
            *stated < accuracy.tolerance && accuracy.free_run.is_none_or(|error| TOLERANCE_IN_SIGMAS * error > *stated)
        };
        if let Some(stated) = data.tolerance(accuracy.signal).filter(is_missed) {
            let (name, met) = (&data.variables()[accuracy.signal].name, number(rounded(accuracy.tolerance, 2)));
            advice.push(format!(
                "No flows keep `{name}` within the tolerance {}. These keep it within {met}.",
                number(stated)
            ));
        }
    }
    advice
}

/// The rows in no segment. A switch so near a trace's start that no flow shows before it is a transition, not a fault.
fn unexplained_rows(data: &Data, segments: &[Segment]) -> usize {
    let heads = segments
        .chunk_by(|a, b| a.trace == b.trace)
        .map(|of_trace| of_trace[0].first_row)
        .filter(|rows| *rows <= data.depth() + 1);
    data.rows().saturating_sub(heads.sum::<usize>() + covered_rows(segments))
}

fn covered_rows(segments: &[Segment]) -> usize {
    segments.iter().map(|segment| segment.last_row + 1 - segment.first_row).sum()
}

fn assumptions(spec: &Spec, automaton: &Automaton) -> Vec<String> {
    let (variables, mut assumptions) = (&automaton.variables, Vec::new());
    if spec.is_assumed {
        assumptions.push("every numeric column but time is a state".into());
    }
    let is_held = |id: &VarId| spec.variables[*id].role != variables[*id].role;
    let held = spec.variables.inputs().into_iter().filter(is_held);
    assumptions.extend(held.map(|id| format!("the input `{}` is held, since it only steps", variables[id].name)));
    if spec.timing.is_none() && automaton.timing == Timing::Sampled {
        assumptions.push("switching is sampled, since the switches fall on rows".into());
    }
    assumptions
}

fn count(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |x: f64| number(rounded(x, 2));
        for assumption in &self.assumptions {
            writeln!(f, "Assumed: {assumption}.")?;
        }
        write!(f, "Rows: {}, of which no mode explains {}.", self.rows, self.unexplained_rows)?;
        if self.glitches + self.missing_cells > 0 {
            write!(
                f,
                " Set aside: {} and {}.",
                count(self.glitches, "glitch", "glitches"),
                count(self.missing_cells, "missing cell", "missing cells")
            )?;
        }
        if self.fitted_rows < self.rows {
            write!(
                f,
                "\nThe model was fitted to excerpts of {} rows. The figures below are theirs.",
                self.fitted_rows
            )?;
        }
        writeln!(
            f,
            "\nFree run on the training traces:{}",
            if self.free_run.is_empty() { " it diverged." } else { "" }
        )?;
        for (name, error, share) in &self.free_run {
            writeln!(f, "  {name}: root mean square error {} ({}% of its range)", short(*error), short(100.0 * share))?;
        }
        if !self.held_out.is_empty() {
            writeln!(f, "Error on held-out rows:")?;
        }
        for HeldOut { signal, error, no_switch, mean } in &self.held_out {
            let [error, no_switch, mean] = [error, no_switch, mean].map(|error| short(*error));
            writeln!(f, "  {signal}: {error}, against {no_switch} with no switch and {mean} for its mean")?;
        }
        if self.sizes.len() > 1 {
            writeln!(f, "Error against number of modes, in multiples of the noise:")?;
            self.sizes
                .iter()
                .try_for_each(|size| writeln!(f, "  {}: {}", size.modes, number(rounded(size.error, 3))))?;
        }
        for WeakEdge { from, to, switches, contradictions } in &self.weak_edges {
            write!(f, "Weak edge: {from} -> {to} rests on {}", count(*switches, "switch", "switches"))?;
            if *contradictions > 0 {
                write!(f, ", and its guard held in {} that went on", count(*contradictions, "visit", "visits"))?;
            }
            writeln!(f, ".")?;
        }
        for StraySwitches { from, to, places } in &self.stray_switches {
            let named: Vec<String> =
                places.iter().take(EXAMPLES).map(|(trace, row)| format!("{trace} row {row}")).collect();
            let more = if places.len() > EXAMPLES { ", ..." } else { "" };
            writeln!(
                f,
                "No guard explains {} {from} -> {to}: {}{more}.",
                count(places.len(), "switch", "switches"),
                named.join(", ")
            )?;
        }
        self.advice.iter().try_for_each(|advice| writeln!(f, "Advice: {advice}"))
    }
}

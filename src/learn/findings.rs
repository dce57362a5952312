//! What a user should know before trusting a learned model.

use std::fmt;

use serde::Serialize;

use super::Segment;
use super::candidate::Candidate;
use super::prepare::{Data, TOLERANCE_IN_SIGMAS};

use crate::expr::{number, rounded};
use crate::model::Timing;
use crate::{Spec, Trace};

/// A guard that rests on fewer switches than this could be chance.
const FEW_SWITCHES: usize = 3;
/// Flows that miss by this many times the noise lack something.
const MISFIT: f64 = 3.0;
/// Real plants leave up to some tens. This many means that exact data was given the wrong terms.
const GROSS_MISFIT: f64 = 100.0;
/// A free run that errs by this share of a signal's range is poor.
const POOR_RUN: f64 = 0.05;
/// Unexplained rows beyond this share deserve advice.
const MANY_UNEXPLAINED: f64 = 0.02;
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
    /// The edges that rest on few switches, or that some visits contradict.
    pub weak_edges: Vec<WeakEdge>,
    /// The switches that no guard explains.
    pub stray_switches: Vec<StraySwitches>,
    /// The error for each number of modes that was tried.
    pub sizes: Vec<Size>,
    /// What to try, if learning went badly.
    pub advice: Vec<String>,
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
    pub(super) fn new(spec: &Spec, data: &Data, best: &Candidate, sizes: Vec<Size>, given: &[&Trace]) -> Self {
        let (automaton, variables) = (&best.automaton, data.variables());
        let name = |location: crate::model::LocationId| automaton.locations[location.0].name.clone();
        let run = |accuracy: &crate::model::Accuracy| {
            accuracy
                .free_run
                .map(|error| (variables[accuracy.signal].name.clone(), error, error / data.sizes[accuracy.signal.0]))
        };
        let edges = automaton.edges.iter().zip(&best.structure.contradictions);
        let edges = edges.map(|(edge, &contradictions)| WeakEdge {
            from: name(edge.from),
            to: name(edge.to),
            switches: edge.switches.unwrap_or(0),
            contradictions,
        });
        let mut stray_switches: Vec<StraySwitches> = Vec::new();
        for &visit in &best.structure.unexplained {
            let (from, to, next) = (
                name(best.structure.locations[visit]),
                name(best.structure.locations[visit + 1]),
                &best.found.visits[visit + 1],
            );
            let place = (given[next.trace].label(), given[next.trace].file_row(*next.rows.start()));
            match stray_switches.iter_mut().find(|stray| stray.from == from && stray.to == to) {
                Some(stray) => stray.places.push(place),
                None => stray_switches.push(StraySwitches { from, to, places: vec![place] }),
            }
        }
        let mut findings = Self {
            assumptions: assumptions(spec, data, best),
            rows: data.rows(),
            fitted_rows: data.rows(),
            unexplained_rows: unexplained_rows(data, &best.segments),
            glitches: data.glitches,
            missing_cells: data.missing,
            free_run: automaton.accuracy.iter().filter_map(run).collect(),
            weak_edges: edges.filter(|edge| edge.switches < FEW_SWITCHES || edge.contradictions > 0).collect(),
            stray_switches,
            sizes,
            advice: Vec::new(),
        };
        findings.advice = findings.advice(data, best);
        findings
    }

    /// Counts the rows of all `traces`, of which excerpts with `fitted` rows were learned from.
    pub(super) fn cover_all(&mut self, spec: &Spec, traces: &[&Trace], segments: &[Segment], fitted: usize) {
        let cells = traces.iter().flat_map(|trace| spec.variables.predicted().into_iter().map(|id| trace.column(id)));
        self.missing_cells = cells.map(|cells| cells.iter().filter(|cell| cell.is_nan()).count()).sum();
        self.rows = traces.iter().map(|trace| trace.rows()).sum();
        self.unexplained_rows = self.rows - covered_rows(segments);
        self.fitted_rows = fitted;
    }

    fn advice(&self, data: &Data, best: &Candidate) -> Vec<String> {
        let mut advice = Vec::new();
        let poor = self.free_run.is_empty() || self.free_run.iter().any(|(.., share)| *share > POOR_RUN);
        let is_beyond_noise =
            best.automaton.accuracy.iter().any(|own| own.free_run.is_none_or(|error| error > MISFIT * own.noise));
        let unexplained = self.unexplained_rows as f64 > MANY_UNEXPLAINED * self.rows as f64;
        for accuracy in &best.automaton.accuracy {
            // A model's own tolerance is never below what a solver can keep to, though its runs may be.
            let is_missed = |stated: &f64| {
                *stated < accuracy.tolerance
                    && accuracy.free_run.is_none_or(|error| TOLERANCE_IN_SIGMAS * error > *stated)
            };
            if let Some(stated) = data.tolerance(accuracy.signal).filter(is_missed) {
                let (name, met) = (&data.variables()[accuracy.signal].name, number(rounded(accuracy.tolerance, 2)));
                advice.push(format!(
                    "No flows keep `{name}` within the tolerance {}. These keep it within {met}.",
                    number(stated)
                ));
            }
        }
        // Flows that miss the plant may still run well, as a patchwork of modes with weak edges.
        let patchwork = 2 * self.weak_edges.len() > best.automaton.edges.len().max(2);
        if unexplained && !poor && best.flow_error <= MISFIT {
            advice.push(
                "Some rows follow no flow. They may be a fault or a rare mode; `report` shows where they are.".into(),
            );
        } else if unexplained || ((poor || patchwork) && best.flow_error > MISFIT) || best.flow_error > GROSS_MISFIT {
            let higher = if data.is_discrete() { "older samples as terms" } else { "a higher order" };
            advice.push(format!(
                "The flows do not follow the traces, so the spec lacks something. Try more terms (`poly(...; 2)` or \
                 `symbolic`), {higher} if a state lags or swings, or an `input` for whatever drives the system."
            ));
        } else if poor && is_beyond_noise && self.stray_switches.is_empty() && self.weak_edges.is_empty() {
            advice.push("The flows fit, but free runs drift off. The system may be sensitive to its start; `check` gives short-horizon errors.".into());
        }
        if poor && !self.stray_switches.is_empty() {
            advice.push("Switches that no guard explains may follow a signal that the spec lacks. Declare it as an `input`, or list nonlinear terms in `guard in linear { ... }`.".into());
        }
        let coefficients: usize =
            best.automaton.modes.iter().flat_map(|mode| &mode.flow).map(|equation| equation.value.terms().len()).sum();
        if self.rows * best.automaton.accuracy.len() < ROWS_A_COEFFICIENT * coefficients
            || self.weak_edges.iter().any(|edge| edge.switches < FEW_SWITCHES)
        {
            advice.push("There is little data for this model. Add traces, from other starts if you can.".into());
        }
        advice
    }
}

/// The rows in no segment. A switch so near a trace's start that no flow shows before it is a transition, not a fault.
fn unexplained_rows(data: &Data, segments: &[Segment]) -> usize {
    let heads = segments
        .chunk_by(|a, b| a.trace == b.trace)
        .map(|own| own[0].first_row)
        .filter(|rows| *rows <= data.depth() + 1);
    data.rows().saturating_sub(heads.sum::<usize>() + covered_rows(segments))
}

fn covered_rows(segments: &[Segment]) -> usize {
    segments.iter().map(|segment| segment.last_row + 1 - segment.first_row).sum()
}

fn assumptions(spec: &Spec, data: &Data, best: &Candidate) -> Vec<String> {
    let variables = data.variables();
    let mut assumptions = Vec::new();
    if spec.find_orders {
        let sides: Vec<String> = variables
            .predicted()
            .into_iter()
            .map(|id| variables.flow_side(variables.flow_target(id), Timing::Continuous))
            .collect();
        assumptions
            .push(format!("every numeric column but time is a state, with `flow {} in matrix`", sides.join(", ")));
    }
    let held = spec.variables.inputs().into_iter().filter(|&id| spec.variables[id].role != variables[id].role);
    assumptions.extend(held.map(|id| format!("the input `{}` is held, since it only steps", variables[id].name)));
    if spec.timing.is_none() && best.automaton.timing == Timing::Sampled {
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

//! One HTML file that shows a model beside its traces. It has no script and loads nothing.

mod diagram;
mod plots;
mod samples;

use std::cmp::Reverse;

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use rayon::prelude::*;
use serde::Serialize;

use crate::check::{self, Deviation, Monitor, Options, SignalError, Verdict};
use crate::expr::Parameter;
use crate::model::show::{bounds_text, error_text, value_text};
use crate::model::{Equation, LocationId, ModeId};
use crate::{Automaton, Error, Result, Trace};
use samples::{Crossings, Recorder, Samples};

/// The most signals that are drawn over all traces, the most guards, and the most deviations that are listed.
/// They keep the file small whatever the size of the data.
const SIGNAL_PLOTS: usize = 24;
const GUARD_PLOTS: usize = 18;
const LISTED_DEVIATIONS: usize = 50;

/// Checks the traces against the model, and gives the report's HTML.
pub fn report(automaton: &Automaton, traces: &[Trace], options: &Options) -> Result<String> {
    let automaton = &check::with_tolerances(automaton, traces, options)?;
    let record = |trace| {
        let mut recorder = Recorder::new(automaton, trace);
        let tally = Monitor::whole(automaton, trace, options, &mut recorder)?;
        let samples = recorder.finish(&tally.deviations);
        Ok((tally, samples))
    };
    let recorded: Vec<_> = traces.par_iter().map(record).collect();
    let (tallies, samples): (Vec<_>, Vec<_>) = recorded.into_iter().collect::<Result<_>>()?;
    let verdict = Verdict::new(automaton, tallies);
    let render = || {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        let page = Page::new(automaton, traces, &samples, &verdict)?;
        // The extension makes it escape every value.
        Ok(environment.render_named_str("report.html", include_str!("../../templates/report.html"), Serde(page))?)
    };
    render().map_err(|fault: plots::Fault| Error::Export { target: "HTML", cause: fault.to_string() })
}

#[derive(Serialize)]
struct Page<'a> {
    name: &'a str,
    timing: String,
    conclusion: String,
    headings: [&'static str; 5],
    errors: Vec<[String; 5]>,
    deviations: Vec<String>,
    more_deviations: usize,
    diagram: Option<diagram::Diagram>,
    /// What the equations don't show of the variables.
    notes: Vec<String>,
    parameters: Vec<ParameterView<'a>>,
    has_hidden: bool,
    has_delays: bool,
    modes: Vec<ModeView<'a>>,
    edges: Vec<EdgeView<'a>>,
    traces: Vec<TraceView>,
    more_traces: usize,
    guards: Vec<Figure>,
}

#[derive(Serialize)]
struct ParameterView<'a> {
    name: &'a str,
    value: String,
    standard_error: Option<String>,
    bounds: Option<String>,
    fixed: bool,
    is_on_bound: bool,
}

impl<'a> ParameterView<'a> {
    fn new(parameter: &'a Parameter) -> Self {
        Self {
            name: &parameter.name,
            value: value_text(parameter),
            standard_error: parameter.standard_error.map(error_text),
            bounds: bounds_text(parameter),
            fixed: parameter.fixed,
            is_on_bound: [parameter.low, parameter.high].contains(&parameter.value),
        }
    }
}

#[derive(Serialize)]
struct ModeView<'a> {
    name: &'a str,
    colour: String,
    flow: Vec<EquationView>,
}

#[derive(Serialize)]
struct EdgeView<'a> {
    from: &'a str,
    to: &'a str,
    guard: String,
    standard_errors: Vec<String>,
    reset: Vec<EquationView>,
    switches: Option<usize>,
}

#[derive(Serialize)]
struct EquationView {
    text: String,
    standard_errors: Option<String>,
}

#[derive(Serialize)]
struct TraceView {
    label: String,
    rows: usize,
    plots: Vec<String>,
}

#[derive(Serialize)]
struct Figure {
    caption: String,
    plot: String,
}

impl<'a> Page<'a> {
    fn new(
        automaton: &'a Automaton,
        traces: &[Trace],
        samples: &[Samples],
        verdict: &Verdict,
    ) -> Result<Self, plots::Fault> {
        let shown = shown_traces(automaton, samples);
        let trace_view = |index: &usize| {
            let (trace, plots) = (&traces[*index], plots::of_trace(automaton, &samples[*index], SIGNAL_PLOTS)?);
            Ok::<_, plots::Fault>(TraceView { label: trace.label(), rows: trace.rows(), plots })
        };
        Ok(Self {
            name: &automaton.name,
            timing: automaton.timing_text(),
            conclusion: verdict.conclusion(),
            headings: SignalError::HEADINGS,
            errors: verdict.signals.iter().map(SignalError::cells).collect(),
            deviations: verdict.deviations.iter().take(LISTED_DEVIATIONS).map(Deviation::to_string).collect(),
            more_deviations: verdict.deviations.len().saturating_sub(LISTED_DEVIATIONS),
            diagram: diagram::Diagram::new(automaton),
            notes: automaton.variable_notes(&[]),
            parameters: automaton.parameters.iter().map(|each| ParameterView::new(each)).collect(),
            has_hidden: automaton.variables.iter().any(|(_, each)| each.is_hidden()),
            has_delays: automaton.variables.delayed().next().is_some(),
            modes: mode_views(automaton),
            edges: edge_views(automaton),
            traces: shown.iter().map(trace_view).collect::<Result<_, _>>()?,
            more_traces: traces.len() - shown.len(),
            guards: guard_figures(automaton, samples)?,
        })
    }
}

/// The traces that there is room for, in their order. Those with most deviations come first in line.
fn shown_traces(automaton: &Automaton, samples: &[Samples]) -> Vec<usize> {
    let signals = automaton.variables.predicted().len() + automaton.variables.inputs().len();
    let mut indices: Vec<_> = (0..samples.len()).collect();
    indices.sort_by_key(|index| Reverse(samples[*index].deviations.len()));
    indices.truncate((SIGNAL_PLOTS / signals.max(2)).max(1));
    indices.sort_unstable();
    indices
}

fn equation_view(automaton: &Automaton, equation: &Equation, text: String) -> EquationView {
    EquationView { text, standard_errors: automaton.standard_errors_text(equation) }
}

fn mode_views(automaton: &Automaton) -> Vec<ModeView<'_>> {
    let views = automaton.modes.iter().enumerate().map(|(index, mode)| ModeView {
        name: &mode.name,
        colour: plots::css_colour(ModeId(index)),
        flow: mode.flow.iter().map(|each| equation_view(automaton, each, automaton.flow_text(each))).collect(),
    });
    views.collect()
}

fn location_name(automaton: &Automaton, location: LocationId) -> &str {
    &automaton.locations[location.0].name
}

fn edge_views(automaton: &Automaton) -> Vec<EdgeView<'_>> {
    let views = automaton.edges.iter().map(|edge| EdgeView {
        from: location_name(automaton, edge.from),
        to: location_name(automaton, edge.to),
        guard: automaton.guard_text(&edge.guard),
        standard_errors: edge.guard.inequalities().filter_map(|each| each.standard_error).map(error_text).collect(),
        reset: edge.reset.iter().map(|each| equation_view(automaton, each, automaton.reset_text(each))).collect(),
        switches: edge.switches,
    });
    views.collect()
}

fn guard_figures(automaton: &Automaton, samples: &[Samples]) -> Result<Vec<Figure>, plots::Fault> {
    let figures = samples::drawn_inequalities(automaton).enumerate().map(|(index, (number, inequality))| {
        let edge = &automaton.edges[number];
        let (from, to) = (location_name(automaton, edge.from), location_name(automaton, edge.to));
        let caption = format!("Edge {}, {from} → {to}: {}", number + 1, automaton.inequality_text(inequality));
        let plot = plots::of_guard(
            &samples::against_level(inequality),
            &Crossings::joined(samples, index),
            automaton.locations[edge.to.0].mode,
        )?;
        Ok(Figure { caption, plot })
    });
    figures.collect()
}

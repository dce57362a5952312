//! Proposes hidden states, each a first-order lag of something that the model has.
//!
//! A lag has the unit and the range of what it follows, so a person can read it: a wall that warms, an RC branch.

use super::blueprint::{Blueprint, Term};
use super::course::bounds;
use super::{Context, Idea};
use crate::expr::{Expr, VarId};
use crate::model::{Equation, Role};
use crate::numeric::mean;

/// The time constants that are tried grow by this factor, from that many rows.
const GROWTH: f64 = 4.0;
const FEWEST_ROWS: f64 = 1.5;
/// A time constant lies between this share of a row and that many times the longest run, where a lag is an integral.
const SHORTEST: f64 = 0.5;
const LONGEST: f64 = 100.0;
/// More hidden states than this can't be told from a short warm-up, and each slows every fit.
const MOST_HIDDEN: usize = 6;
/// A lag in series begins at this share of the time scale.
const SERIES_SHARE: f64 = 0.1;

impl Context<'_> {
    fn has_room_for_hidden(&self) -> bool {
        let (variables, live) = (&self.blueprint.definition.variables, self.blueprint.live());
        !self.blueprint.open.is_empty()
            && !self.is_discrete()
            && variables.iter().filter(|(id, each)| each.is_hidden() && live[id.0]).count() < MOST_HIDDEN
    }

    /// The time of the longest run.
    pub(super) fn duration(&self) -> f64 {
        let time = self.course.time();
        self.course.runs.iter().map(|run| time[run.end - 1] - time[run.start]).fold(self.samples.spacing, f64::max)
    }

    fn time_constants(&self) -> impl Iterator<Item = f64> + use<> {
        let longest = GROWTH * self.duration();
        std::iter::successors(Some(FEWEST_ROWS * self.samples.spacing), |lag| Some(GROWTH * lag))
            .take_while(move |lag| *lag < longest)
    }

    fn limits_of_lag(&self) -> [f64; 2] {
        [SHORTEST * self.samples.spacing, LONGEST * self.duration()]
    }

    /// A series through a lag. Each run begins at its mean over one time constant.
    fn lagged(&self, source: &[f64], lag: f64, is_held: bool) -> Vec<f64> {
        let (time, mut series) = (self.course.time(), Vec::with_capacity(source.len()));
        let (mut interval, mut share) = (f64::NAN, 0.0);
        for run in &self.course.runs {
            let mut state =
                mean(run.clone().take_while(|row| time[*row] <= time[run.start] + lag).map(|row| source[row]));
            series.push(state);
            for row in run.start + 1..run.end {
                if (time[row] - time[row - 1]) != interval {
                    interval = time[row] - time[row - 1];
                    share = -(-interval / lag).exp_m1();
                }
                state +=
                    share * (if is_held { source[row - 1] } else { source[row - 1].midpoint(source[row]) } - state);
                series.push(state);
            }
        }
        series
    }

    /// What a lag may follow, each with a name for it: a signal, a switch, or a nonlinear term of a flow.
    fn sources(&self) -> Vec<(String, Term)> {
        let (blueprint, variables) = (self.blueprint, &self.blueprint.definition.variables);
        let name = |id: VarId| {
            let signal = if let Role::Delayed { of } = variables[id].role { of } else { variables.signal(id).0 };
            format!("{}_lag", variables[signal].name.split("_lag").next().unwrap_or_default())
        };
        let mut sources: Vec<_> =
            self.variables().into_iter().map(|id| (name(id), Term::everywhere(Expr::Var(id)))).collect();
        let switch =
            |is_on: &Vec<bool>| ("switch_lag".to_owned(), Term { value: Expr::Const(1.0), modes: Some(is_on.clone()) });
        sources.extend(blueprint.switches.iter().map(switch));
        for (_, term) in blueprint.nonlinear_products() {
            sources.push((name(term.variables()[0]), Term::everywhere(term)));
        }
        sources
    }
}

/// A lag beside the model's states, which then drives one of them.
pub(super) fn lags(context: &Context) -> Vec<Idea> {
    let (slots, limits, mut ideas) = (context.open_slots(&Expr::Const(1.0)), context.limits_of_lag(), Vec::new());
    for (name, source) in context.sources().into_iter().filter(|_| context.has_room_for_hidden()) {
        let (values, is_held) = (context.course.series(&source), context.is_held(&source.value));
        for lag in context.time_constants() {
            let (series, name, source) = (context.lagged(&values, lag, is_held), name.clone(), source.clone());
            let (range, first) = (bounds(&series), series[0]);
            let is_quick = lag < context.time_scale() && source.modes.is_none();
            let build = move |child: &mut Blueprint| {
                let id =
                    child.add_hidden(&name, if is_quick { source.value.clone() } else { Expr::Const(first) }, range);
                let lag = child.parameter(lag, limits);
                child.lags.push(id);
                child.add(id, &Term { value: source.value.clone() / lag.clone(), ..source.clone() });
                child.add(id, &Term::everywhere(-Expr::Var(id) / lag));
                Some(Term::everywhere(Expr::Var(id)))
            };
            ideas.push(Idea { kind: "lag", series, is_held: false, slots: slots.clone(), build: Box::new(build) });
        }
    }
    ideas
}

/// A hidden state that each reset raises by 1, and that then dies away: fatigue, or a neuron's adaptation.
pub(super) fn jumps(context: &Context) -> Vec<Idea> {
    let (edges, time) = (&context.blueprint.definition.edges, context.course.time());
    let mut impulses = vec![0.0; context.course.rows()];
    for &(_, row) in context.course.switches.iter().filter(|(edge, row)| !edges[*edge].reset.is_empty() && *row > 0) {
        impulses[row - 1] = 1.0 / (time[row] - time[row - 1]).max(f64::MIN_POSITIVE);
    }
    if impulses.iter().all(|x| *x == 0.0) || !context.has_room_for_hidden() {
        return Vec::new();
    }
    let limits = context.limits_of_lag();
    let idea = |lag: f64| {
        let series: Vec<f64> = context.lagged(&impulses, lag, true).into_iter().map(|x| x * lag).collect();
        let (range, first) = (bounds(&series), series[0]);
        let build = move |child: &mut Blueprint| {
            let id = child.add_hidden("after_reset", Expr::Const(first), range);
            let lag = child.parameter(lag, limits);
            child.lags.push(id);
            child.add(id, &Term::everywhere(-Expr::Var(id) / lag));
            let resets =
                child.definition.edges.iter_mut().map(|edge| &mut edge.reset).filter(|reset| !reset.is_empty());
            resets.for_each(|reset| reset.push(Equation::new(id, Expr::Var(id) + Expr::Const(1.0))));
            Some(Term::everywhere(Expr::Var(id)))
        };
        Idea {
            kind: "jump",
            series,
            is_held: false,
            slots: context.open_slots(&Expr::Const(1.0)),
            build: Box::new(build),
        }
    };
    context.time_constants().map(idea).collect()
}

/// A lag between all that the model has and a measured state: a slow sensor, or one more vessel in a row.
pub(super) fn in_series(context: &Context) -> Vec<Blueprint> {
    let variables = &context.blueprint.definition.variables;
    let rebuild = |&signal: &VarId| {
        let mut child = context.blueprint.clone();
        let inner = child.separate(signal, context.course.bounds(signal));
        let lag = child.parameter(SERIES_SHARE * context.time_scale(), context.limits_of_lag());
        child.add(signal, &Term::everywhere((Expr::Var(inner) - Expr::Var(signal)) / lag));
        child.pieces.push(format!("lag before {}", variables[signal].name));
        child
    };
    context.open_states().filter(|_| context.has_room_for_hidden()).map(rebuild).collect()
}

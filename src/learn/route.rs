//! Which of the two searches a spec and its traces get: the paper's loop, growth, or both.

use super::oneshot::{self, Choice, orders};
use super::prepare::Data;
use super::{Learned, Progress, select};
use crate::expr::{Expr, VarId};
use crate::model::{Role, Timing, Variables};
use crate::spec::Domain;
use crate::{Automaton, Error, Result, Spec, Trace};

/// Growth tries each pair of signals in each equation, which takes minutes beyond this many states and outputs.
const MOST_GROWN_SIGNALS: usize = 6;

/// Whether a spec says more than regression on measured signals can use.
pub(super) fn states_physics(spec: &Spec) -> bool {
    let variables = &spec.variables;
    let is_formula = |flow: &crate::spec::Candidates| {
        flow.known != Expr::Const(0.0) || matches!(&flow.domain, Domain::Linear(terms) if terms.is_empty())
    };
    variables.predicted() != variables.measured()
        || variables.delayed().next().is_some()
        || !spec.parameters.is_empty()
        || spec.flows.iter().any(is_formula)
}

/// Whether growth can search the spec's domain, and the spec does not ask for the paper's loop by its settings.
fn may_grow(spec: &Spec) -> bool {
    spec.flows.iter().all(|flow| matches!(flow.domain, Domain::Linear(_)))
        && spec.variables.measured().len() <= MOST_GROWN_SIGNALS
        && (spec.tolerance.is_empty() && spec.window.is_none() && spec.step.is_none())
}

/// Whether a model has timers, resets or many modes, with which it can follow any input that steps now and then.
fn is_contrived(automaton: &Automaton) -> bool {
    /// The levels of a stepping input, before and after a dead time, make more modes than this.
    const FEW_MODES: usize = 3;
    let is_timed = automaton.reads(Variables::DWELL) || automaton.reads(Variables::TIME);
    is_timed || automaton.modes.len() > FEW_MODES || automaton.edges.iter().any(|edge| !edge.reset.is_empty())
}

/// Learns from every row of `traces`.
pub(super) fn learn_all(spec: &Spec, traces: &[&Trace], progress: Progress) -> Result<Learned> {
    progress("estimating noise");
    let mut data = Data::new(spec, traces);
    let is_state = |id: &VarId| spec.variables[*id].role == Role::State;
    let (given, is_open) = (data.spec.clone(), spec.timing != Some(Timing::Discrete) && spec.open.iter().any(is_state));
    let looped = if states_physics(spec) {
        None
    } else if is_open && may_grow(spec) && !spec.is_assumed && *spec.modes.start() <= 1 {
        orders::at_noise(&mut data, progress)?
    } else if is_open {
        Some(orders::search(&mut data, progress)?)
    } else {
        Some(oneshot::search(&mut data, progress)?)
    };
    // Switches may only imitate a dead time or a hidden state, or sort the noise, however well they fit.
    let is_doubted = |choice: &Choice| match choice.is_settled() {
        true if choice.has_strays() => !choice.is_exact,
        true => is_open && !spec.variables.inputs().is_empty() && is_contrived(choice.automaton()),
        false => spec.timing != Some(Timing::Discrete),
    };
    if looped.as_ref().is_none_or(|choice| may_grow(spec) && is_doubted(choice)) {
        let raised = data.set_spec(given);
        let rival = looped.as_ref().map(|choice| (choice.automaton(), choice.is_settled()));
        if let Some(grown) = select::grow(&data, rival, progress)? {
            return grown.into_learned(spec, data);
        }
        data.set_spec(raised);
    }
    looped.ok_or_else(|| Error::Learn { cause: oneshot::why_none(&data) })?.into_learned(spec, &data, traces)
}

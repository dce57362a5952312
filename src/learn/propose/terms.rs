//! Proposes plain terms: signals, their products and powers, and terms that differ by mode.

use super::blueprint::{Slot, Term};
use super::{Context, Idea, width};
use crate::expr::{Expr, Func, VarId, rounded};
use crate::model::Role;
use crate::numeric::mean;
use crate::spec::Domain;

/// A centre needs only these digits. Its term is multiplied out in the end.
const CENTRE_DIGITS: usize = 3;

impl Context<'_> {
    /// The terms that some slot may have.
    fn plain_terms(&self) -> Vec<Expr> {
        let mut terms: Vec<Expr> = self.variables().into_iter().map(Expr::Var).chain([Expr::Const(1.0)]).collect();
        terms.extend(self.differences());
        for flow in self.spec.flows.iter().filter(|flow| flow.targets.iter().all(|id| !self.spec.open.contains(id))) {
            if let Domain::Linear(stated) = &flow.domain {
                let stated = stated.iter().map(|term| self.blueprint.current(term));
                terms.extend(stated.filter(|term| !terms.contains(term)).collect::<Vec<_>>());
            }
        }
        terms
    }

    fn is_derivative(&self, id: VarId) -> bool {
        matches!(self.blueprint.definition.variables[id].role, Role::Derivative { .. })
    }

    fn centred(&self, id: VarId) -> Expr {
        Expr::Var(id) - Expr::Const(rounded(mean(self.course.columns[id.0].iter().copied()), CENTRE_DIGITS))
    }
}

/// A signal, or a term of the spec, that an equation lacks.
pub(super) fn linear(context: &Context) -> Vec<Idea> {
    let idea = |term: Expr| context.idea("term", Term::everywhere(term.clone()), context.slots_for(&[term]));
    context.plain_terms().into_iter().map(idea).collect()
}

/// The same, only while a switch is on or only while it is off.
pub(super) fn by_mode(context: &Context) -> Vec<Idea> {
    let mut ideas = Vec::new();
    for is_on in &context.blueprint.switches {
        for term in context.plain_terms() {
            let slots = context.slots_for(std::slice::from_ref(&term));
            let is_off = is_on.iter().map(|on| !on).collect();
            for modes in [is_on.clone(), is_off] {
                ideas.push(context.idea(
                    "term by mode",
                    Term { value: term.clone(), modes: Some(modes) },
                    slots.clone(),
                ));
            }
        }
    }
    ideas
}

/// What physics often adds: an input times a state or a difference, or an outlet's root.
///
/// Products of states are left out. They fit well, and then run away to infinity just outside what training showed.
pub(super) fn nonlinear(context: &Context) -> Vec<Idea> {
    /// A root is tried of a signal that comes within this many ranges of 0, and so bends.
    const NEAR_ZERO: f64 = 1.0;
    let (variables, mut terms) = (context.variables(), Vec::new());
    for &id in &variables {
        let (x, bounds) = (Expr::Var(id), context.course.bounds(id));
        for &other in
            variables.iter().filter(|other| context.is_input(id) && (!context.is_input(**other) || **other <= id))
        {
            let product = Expr::Var(other) * x.clone();
            terms.push((context.centred(other) * context.centred(id), product.clone()));
            terms.push((product.clone(), product));
        }
        let others = context
            .differences()
            .into_iter()
            .filter(|difference| context.is_input(id) && !difference.variables().contains(&id));
        terms.extend(others.map(|difference| (x.clone() * difference.clone(), difference)));
        if !context.is_derivative(id) && (0.0..NEAR_ZERO * width(bounds)).contains(&bounds.low) {
            terms.push((x.clone().call(Func::Sqrt), x));
        }
    }
    let idea =
        |(term, side): (Expr, Expr)| context.idea("nonlinear term", Term::everywhere(term), context.open_slots(&side));
    terms.into_iter().filter(|_| !context.blueprint.open.is_empty()).map(idea).collect()
}

pub(super) const DRAG: &str = "drag";

/// What holds a speed back by its square.
pub(super) fn drag(context: &Context) -> Vec<Idea> {
    let idea = |&id: &VarId| {
        context.idea(DRAG, Term::everywhere(Expr::Var(id) * Expr::Var(id).call(Func::Abs)), vec![Slot::Flow(id)])
    };
    context.blueprint.open.iter().filter(|id| context.is_derivative(**id)).map(idea).collect()
}

//! Sets of states in SpaceEx's notation, as a configuration and the options of `export` write them.

use super::evaluate::{Scope, Value};
use super::syntax::{Kind, Node, Relation, formula};
use crate::Result;
use crate::expr::{Expr, VarId};
use crate::fault::Parsed;
use crate::model::sets::Literal;
use crate::model::{Bounds, Guard};

/// A scope in which each name is a variable.
pub(crate) struct Plain<'a>(pub(crate) &'a dyn Fn(&str) -> Option<VarId>);

impl Scope for Plain<'_> {
    fn name(&mut self, name: &str, node: &Node) -> Parsed<Value> {
        let id = self.0(name).ok_or_else(|| node.fault(format!("`{name}` is no variable that can stand here")))?;
        Ok(Value::Real(Expr::Var(id)))
    }
}

/// A location's name, if one is given, and bounds on variables.
pub(crate) type Start<'a> = (Option<&'a Node>, Vec<(VarId, Bounds)>);

/// Reads a conjunction of `loc(...) == name` and of bounds on single variables. A missing bound is infinite.
pub(crate) fn start<'a>(set: &'a Node, find: &dyn Fn(&str) -> Option<VarId>) -> Parsed<Start<'a>> {
    let (mut location, mut all) = (None, Vec::<(VarId, Bounds)>::new());
    for part in set.conjuncts() {
        if let (Kind::Compare(Relation::Equal), [left, name]) = (&part.kind, part.operands.as_slice())
            && left.call("loc").is_some()
            && name.name().is_some()
        {
            location = Some(name);
            continue;
        }
        let no_bound = || part.fault("this must bound one variable by a number");
        let [clause] = <[_; 1]>::try_from(Plain(find).guard(part)?.0).map_err(|_| no_bound())?;
        for inequality in clause {
            let (id, stated) = Literal::new(inequality).bounds().ok_or_else(no_bound)?;
            let known = all
                .iter()
                .position(|(known, _)| *known == id)
                .unwrap_or_else(|| (all.push((id, stated)), all.len() - 1).1);
            let bounds = &mut all[known].1;
            *bounds = Bounds { low: bounds.low.max(stated.low), high: bounds.high.min(stated.high) };
            if bounds.low > bounds.high {
                return Err(part.fault("no value meets this and the other bounds"));
            }
        }
    }
    Ok((location, all))
}

/// The name of a location, if one is given, and bounds on variables.
pub(crate) type StateBox = (Option<String>, Vec<(VarId, Bounds)>);

/// Reads the box of states in an option's value.
pub(crate) fn read_box(option: &str, text: &str, find: &dyn Fn(&str) -> Option<VarId>) -> Result<StateBox> {
    let read = |set: Node| {
        start(&set, find).map(|(location, bounds)| (location.and_then(Node::name).map(str::to_owned), bounds))
    };
    formula(text, &|at| at).and_then(read).map_err(|fault| fault.in_file(option, text))
}

/// Reads the set of states in an option's value.
pub(crate) fn read_set(option: &str, text: &str, find: &dyn Fn(&str) -> Option<VarId>) -> Result<Guard> {
    let read = |set: Node| match set.find(&|node| node.call("loc").is_some()) {
        Some(location) => Err(location.fault("this set can't name a location: Flow* then gives false alarms")),
        None => Plain(find).guard(&set),
    };
    formula(text, &|at| at).and_then(read).map_err(|fault| fault.in_file(option, text))
}

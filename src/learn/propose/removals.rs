//! Proposes a model without one of its switches, which a later piece may have made needless.

use super::Context;
use super::blueprint::Blueprint;
use crate::model::{LocationId, ModeId, Variables};

/// The place of an item among those that are kept.
fn place(is_dropped: &[bool], index: usize) -> usize {
    is_dropped[..index].iter().filter(|is_dropped| !**is_dropped).count()
}

fn keep<T>(items: &mut Vec<T>, is_dropped: &[bool]) {
    let mut flags = is_dropped.iter();
    items.retain(|_| flags.next() == Some(&false));
}

/// For each of several switches, the model in which it stays off.
pub(super) fn switches(context: &Context) -> Vec<Blueprint> {
    let Blueprint { switches, definition, .. } = context.blueprint;
    // A location that waits for its switch would be left with no exit.
    let is_timed = definition.edges.iter().any(|edge| edge.guard.variables().contains(&Variables::DWELL));
    let without = |(index, is_on): (usize, &Vec<bool>)| {
        let mut child = context.blueprint.clone();
        child.switches.remove(index);
        child.switches.iter_mut().for_each(|other| keep(other, is_on));
        let is_dropped: Vec<bool> = definition.locations.iter().map(|location| is_on[location.mode.0]).collect();
        let smaller = &mut child.definition;
        keep(&mut smaller.modes, is_on);
        keep(&mut smaller.locations, &is_dropped);
        smaller.locations.iter_mut().for_each(|location| location.mode = ModeId(place(is_on, location.mode.0)));
        smaller.edges.retain(|edge| !is_dropped[edge.from.0] && !is_dropped[edge.to.0]);
        for end in smaller.edges.iter_mut().flat_map(|edge| [&mut edge.from, &mut edge.to]) {
            *end = LocationId(place(&is_dropped, end.0));
        }
        smaller.start.location = LocationId(0);
        child.drop_unused();
        child.pieces.push(format!("without switch {}", index + 1));
        child
    };
    switches.iter().enumerate().filter(|_| switches.len() > 1 && !is_timed).map(without).collect()
}

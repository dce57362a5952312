//! Carries what a fit found for the product of a model's parts back into the parts.

use crate::model::{Bounds, Definition, LocationId, Network, Variables};

/// Gives `network` the values, the start, the ranges and the accuracy of its fitted `product`.
pub(super) fn absorb(network: &mut Network, product: &Definition) {
    let count = network.variables.count();
    network.set_parameters(&product.parameters);
    (network.period, network.accuracy) = (product.period, product.accuracy.clone());
    network.start = product.start.values[..count].to_vec();
    let seen = |is_here: &dyn Fn(usize) -> bool| {
        let here =
            product.locations.iter().enumerate().filter(|(index, each)| is_here(*index) && !each.seen.is_empty());
        let hull = |a: Vec<Bounds>, b: Vec<Bounds>| a.into_iter().zip(b).map(|(a, b)| a.hull(b)).collect();
        let mut seen = here.map(|(_, location)| location.seen.clone()).reduce(hull).unwrap_or_default();
        if seen.len() > count {
            // A part's clock is the product's `dwell` plus one of the states that the product adds.
            let longest = seen.drain(count..).map(|clock| clock.high).fold(0.0, f64::max);
            seen[Variables::DWELL.0].high += longest;
        }
        seen
    };
    if network.parts.len() != 1 || !network.seen.is_empty() {
        network.seen = seen(&|_| true);
    }
    // Among the product's locations, that of the last part changes fastest.
    let mut stride = 1;
    for part in network.parts.iter_mut().rev() {
        let size = part.locations.len();
        let within = |index: usize| index / stride % size;
        part.start = LocationId(within(product.start.location.0));
        for (place, location) in part.locations.iter_mut().enumerate() {
            location.seen = seen(&|index| within(index) == place);
        }
        stride *= size;
    }
}

//! The automaton as a diagram: locations on an ellipse, and edges as arcs between them.

use std::f64::consts::{PI, TAU};

use nalgebra::{Rotation2, Vector2};
use serde::Serialize;

use super::plots::css_colour;
use crate::Automaton;
use crate::model::{Edge, LocationId};

type Spot = Vector2<f64>;

/// Beyond these a diagram is a tangle, and the table of edges says more.
const MOST_LOCATIONS: usize = 24;
const MOST_EDGES: usize = 100;
/// With more edges than this, or a longer guard, an edge is labelled with its number alone.
const MOST_LABELLED_EDGES: usize = 6;
const LONGEST_LABEL: usize = 36;
/// The most characters of a name that fit in a location.
const LONGEST_NAME: usize = 10;

// Lengths in pixels.
const WIDTH: f64 = 1000.0;
const RADIUS: f64 = 40.0;
/// How far the first arc between two locations bends from the straight line, and each further one.
const BEND: f64 = 56.0;
/// How far a self-loop reaches from the centre of its location.
const LOOP_REACH: f64 = 125.0;

#[derive(Serialize)]
pub(super) struct Diagram {
    /// The SVG's view box.
    view: String,
    radius: f64,
    nodes: Vec<Node>,
    arrows: Vec<Arrow>,
}

#[derive(Serialize)]
struct Node {
    at: [i32; 2],
    name: String,
    colour: String,
    is_start: bool,
}

#[derive(Serialize)]
struct Arrow {
    path: String,
    label: String,
    at: [i32; 2],
    anchor: &'static str,
}

impl Diagram {
    pub fn new(automaton: &Automaton) -> Option<Self> {
        let count = automaton.locations.len();
        if count > MOST_LOCATIONS || automaton.edges.len() > MOST_EDGES {
            return None;
        }
        // Each location needs a little more than its diameter of the ellipse.
        let half_height = if count > 2 { (0.5 * RADIUS * count as f64).max(3.0 * RADIUS) } else { 0.0 };
        let half_width = if count > 1 { half_height.max(0.2 * WIDTH) } else { 0.0 };
        let centre = |location: LocationId| {
            let angle = PI + TAU * location.0 as f64 / count as f64;
            Spot::new(half_width * angle.cos(), half_height * angle.sin())
        };
        let nodes = automaton.locations.iter().enumerate().map(|(index, location)| Node {
            at: pixel(centre(LocationId(index))),
            name: shortened(&location.name),
            colour: css_colour(location.mode),
            is_start: automaton.start.location.0 == index,
        });
        let arrows = automaton.edges.iter().enumerate().map(|(index, edge)| {
            let twins = automaton.edges[..index].iter().filter(|e| (e.from, e.to) == (edge.from, edge.to)).count();
            Arrow::new(centre(edge.from), centre(edge.to), twins as f64, label(automaton, index, edge))
        });
        let (reach, width) = (half_height + LOOP_REACH, WIDTH.max(2.0 * (half_width + LOOP_REACH)));
        let view = format!("{:.0} {:.0} {width:.0} {:.0}", -width / 2.0, -reach, 2.0 * reach);
        Some(Self { view, radius: RADIUS, nodes: nodes.collect(), arrows: arrows.collect() })
    }
}

impl Arrow {
    /// `twins` edges between the same locations have been drawn before this one.
    fn new(from: Spot, to: Spot, twins: f64, label: String) -> Self {
        let rim = |centre: Spot, towards: Spot| centre + (towards - centre).normalize() * (RADIUS + 2.0);
        let (controls, middle, outward) = if from == to {
            let outward = Rotation2::new(1.3 * twins) * from.try_normalize(1.0).unwrap_or(Spot::x());
            let controls = [-0.5, 0.5].map(|angle| from + Rotation2::new(angle) * outward * LOOP_REACH);
            (controls, from + outward * 0.75 * LOOP_REACH, outward)
        } else {
            let outward = Rotation2::new(-PI / 2.0) * (to - from).normalize();
            let bend = outward * BEND * (1.0 + 0.8 * twins);
            ([from.lerp(&to, 0.3) + bend, from.lerp(&to, 0.7) + bend], from.lerp(&to, 0.5) + 0.82 * bend, outward)
        };
        let points = [rim(from, controls[0]), controls[0], controls[1], rim(to, controls[1])];
        let [start, first, second, end] = points.map(pixel).map(|[x, y]| format!("{x},{y}"));
        let anchor = match outward.x {
            x if x > 0.5 => "start",
            x if x < -0.5 => "end",
            _ => "middle",
        };
        Self { path: format!("M{start} C{first} {second} {end}"), label, at: pixel(middle + outward * 12.0), anchor }
    }
}

fn label(automaton: &Automaton, index: usize, edge: &Edge) -> String {
    let guard = automaton.guard_text(&edge.guard);
    let fits = automaton.edges.len() <= MOST_LABELLED_EDGES && guard.chars().count() <= LONGEST_LABEL;
    if fits { format!("{}: {guard}", index + 1) } else { (index + 1).to_string() }
}

fn shortened(name: &str) -> String {
    match name.chars().count() > LONGEST_NAME {
        true => name.chars().take(LONGEST_NAME - 1).chain(['…']).collect(),
        false => name.to_owned(),
    }
}

fn pixel(spot: Spot) -> [i32; 2] {
    [spot.x, spot.y].map(|length| length.round() as i32)
}

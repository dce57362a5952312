//! The slopes of a run by its start and by parameters, carried along the run itself.
//!
//! Between switches they follow the variational equation, with its matrix frozen in the middle of each interval.
//! At a switch they take the saltation matrix (Aizerman and Gantmacher 1958). That costs about one more run, however
//! many unknowns there are, and errs by about a hundredth, which a fit does not notice.

mod gradient;

use self::gradient::Gradient;
pub(super) use self::gradient::Point;
use super::prepare::Data;
use crate::expr::{Expr, VarId};
use crate::model::{Role, Variables};

/// The series of a step ends where its next term is this share of its first. Runs span thousands of time constants.
const TRUNCATION: f64 = 1e-4;
/// A flow that needs more parts of an interval than this is too stiff for the simulator too.
const MOST_PARTS: f64 = 200.0;
/// An inequality was crossed if it was at its threshold within this many periods of the switch.
const CROSSED: f64 = 1e-6;

/// One mode, linearised.
#[derive(Clone)]
pub(super) struct Flow {
    /// The rate of each memory variable. Empty in a discrete model.
    rates: Gradient,
    /// What a row computes: the outputs, and in a discrete model the states too.
    row: Gradient,
}

impl Flow {
    pub fn new(data: &Data, equations: &[(VarId, Expr)], point: Point) -> Self {
        let (variables, memory) = (data.variables(), data.variables().memory());
        let (row, mut rates): (Vec<_>, Vec<_>) = equations.iter().cloned().partition(|(id, _)| data.order(*id) == 0);
        rates.extend(memory.iter().filter_map(|&id| Some((id, Expr::Var(variables.derivative(id)?)))));
        let varies = |id: VarId| memory.contains(&id);
        Self { rates: Gradient::new(&rates, point, varies), row: Gradient::new(&row, point, varies) }
    }
}

/// One edge, linearised.
#[derive(Clone)]
pub(super) struct Edge {
    reset: Gradient,
    /// The left side of each inequality less its threshold. Empty where guards are checked only at rows.
    margins: Gradient,
}

impl Edge {
    pub fn new(reset: &[(VarId, Expr)], margins: Vec<Expr>, point: Point) -> Self {
        let margins: Vec<_> = margins.into_iter().map(|margin| (Variables::TIME, margin)).collect();
        Self { reset: Gradient::new(reset, point, |_| true), margins: Gradient::new(&margins, point, |_| true) }
    }
}

/// An edge that a run took.
pub(super) struct Passage<'a> {
    /// The modes that it leaves and enters.
    pub modes: [usize; 2],
    /// Every variable before and after it.
    pub values: [&'a [f64]; 2],
    /// The rate of each input, by [`VarId`]. Other entries are overwritten.
    pub rates: Vec<f64>,
    /// The time between the last two rows before it.
    pub interval: f64,
    /// Whether it was taken at the instant of the edge before, and because of that.
    pub is_chained: bool,
    /// Whether the run chatters on this edge's border.
    pub slides: bool,
}

/// The slopes of every variable, with a column for each value of the start and then for each free parameter.
pub(super) struct Slopes<'a> {
    flows: Vec<Flow>,
    sizes: &'a [f64],
    period: f64,
    held: Vec<VarId>,
    /// Each past sample with the sample after it, oldest first.
    shifts: Vec<(VarId, VarId)>,
    starts: usize,
    width: usize,
    /// A row for each variable.
    slopes: Vec<f64>,
    /// The slopes of the instant of the latest switch.
    delay: Vec<f64>,
    /// Scratch: the latest term of a series, by variable, a row for each expression, and the state in an interval.
    term: Vec<f64>,
    out: Vec<f64>,
    middle: Vec<f64>,
}

impl<'a> Slopes<'a> {
    /// The slopes at the beginning of a run whose unknowns are the values of `start` and `free` parameters.
    pub fn new(data: &Data, sizes: &'a [f64], flows: &[Flow], start: &[VarId], free: usize) -> Self {
        let (variables, width) = (data.variables(), start.len() + free);
        let mut slopes = vec![0.0; variables.count() * width];
        start.iter().enumerate().for_each(|(column, id)| slopes[id.0 * width + column] = 1.0);
        let shift = |id: VarId| if let Role::Past { of } = variables[id].role { Some((id, of)) } else { None };
        Self {
            flows: flows.to_vec(),
            sizes,
            period: data.period,
            held: variables.with_role(|role| role == Role::Input { held: true }),
            shifts: variables.memory().into_iter().rev().filter_map(shift).collect(),
            starts: start.len(),
            width,
            delay: vec![0.0; width],
            term: slopes.clone(),
            out: slopes.clone(),
            middle: vec![0.0; variables.count()],
            slopes,
        }
    }

    /// The slopes of one variable.
    pub fn of(&self, id: VarId) -> &[f64] {
        &self.slopes[id.0 * self.width..][..self.width]
    }

    /// Follows a mode between two states, with no row between them. The `resting` variables stand still.
    pub fn flow(&mut self, mode: usize, from: &[f64], to: &[f64], resting: &[VarId]) {
        let (rates, width) = (&mut self.flows[mode].rates, self.width);
        let length = to[Variables::TIME.0] - from[Variables::TIME.0];
        if rates.targets.is_empty() || length <= 0.0 {
            return;
        }
        self.middle.iter_mut().zip(from.iter().zip(to)).for_each(|(middle, (a, b))| *middle = 0.5 * (a + b));
        self.held.iter().for_each(|id| self.middle[id.0] = from[id.0]);
        rates.evaluate(&self.middle);
        let turn = rates.pace(self.sizes) * length;
        let parts = if turn > 1.0 { turn.ceil().min(MOST_PARTS) } else { 1.0 };
        let (length, turn) = (length / parts, (turn / parts).min(1.0));
        for _ in 0..parts as usize {
            rates.slopes(&self.slopes, width, self.starts, length, &mut self.out);
            let (mut order, mut share) = (1.0, 1.0);
            loop {
                for (index, id) in rates.targets.iter().enumerate() {
                    let (out, term) = (&self.out[index * width..][..width], &mut self.term[id.0 * width..][..width]);
                    let moves = f64::from(!resting.contains(id));
                    for ((slope, term), out) in self.slopes[id.0 * width..][..width].iter_mut().zip(term).zip(out) {
                        *term = moves * out;
                        *slope += *term;
                    }
                }
                order += 1.0;
                share *= turn / order;
                if share < TRUNCATION {
                    break;
                }
                rates.through_variables(&self.term, width, length / order, &mut self.out);
            }
        }
    }

    /// Gives the signals that a row computes their slopes.
    pub fn row(&mut self, mode: usize, values: &[f64]) {
        let row = &mut self.flows[mode].row;
        if !row.targets.is_empty() {
            row.evaluate(values);
            assign(row, &mut self.slopes, self.width, self.starts, &mut self.out);
        }
    }

    /// Moves each sample of a discrete model one place into the past.
    pub fn shift(&mut self) {
        for (older, newer) in &self.shifts {
            self.slopes.copy_within(newer.0 * self.width..(newer.0 + 1) * self.width, older.0 * self.width);
        }
    }

    /// Takes an edge.
    pub fn switch(&mut self, edge: &mut Edge, passage: Passage) {
        let [before, mut after] = [0, 1].map(|side| self.rates(&passage, side));
        edge.margins.evaluate(passage.values[0]);
        if !passage.is_chained {
            self.delay.fill(0.0);
            if let Some((index, rate)) = self.crossed(&edge.margins, &before, &passage) {
                self.out.resize(self.out.len().max(edge.margins.targets.len() * self.width), 0.0);
                edge.margins.slopes(&self.slopes, self.width, self.starts, -1.0 / rate, &mut self.out);
                self.delay.copy_from_slice(&self.out[index * self.width..][..self.width]);
                // The mean of the two flows that keeps to the border (Filippov) is what a chattering run follows.
                let back = edge.margins.rate(index, &after);
                if passage.slides && edge.reset.targets.is_empty() && rate * back < 0.0 {
                    let share = rate / (rate - back);
                    after
                        .iter_mut()
                        .zip(&before)
                        .for_each(|(after, before)| *after = before + share * (*after - before));
                }
            }
        }
        self.wait(&before, 1.0);
        edge.reset.evaluate(passage.values[0]);
        assign(&edge.reset, &mut self.slopes, self.width, self.starts, &mut self.out);
        self.slopes[Variables::DWELL.0 * self.width..][..self.width].fill(0.0);
        self.wait(&after, -1.0);
    }

    /// The rate of every variable on one side of an edge.
    fn rates(&mut self, passage: &Passage, side: usize) -> Vec<f64> {
        let (flow, mut rates) = (&mut self.flows[passage.modes[side]].rates, passage.rates.clone());
        flow.evaluate(passage.values[side]);
        flow.targets.iter().enumerate().for_each(|(index, id)| rates[id.0] = flow.value(index));
        (rates[Variables::TIME.0], rates[Variables::DWELL.0]) = (1.0, 1.0);
        rates
    }

    /// The inequality whose crossing set off an edge, and its rate. There is none if a held input took a large step.
    fn crossed(&self, margins: &Gradient, rates: &[f64], passage: &Passage) -> Option<(usize, f64)> {
        let within = |rates: &[f64], time: f64| {
            let mut each = (0..margins.targets.len()).map(|index| (index, margins.rate(index, rates)));
            each.find(|(index, rate)| margins.value(*index).abs() < time * rate.abs())
        };
        let (mut flowing, mut stepping) = (rates.to_vec(), vec![0.0; rates.len()]);
        self.held.iter().for_each(|id| stepping[id.0] = std::mem::take(&mut flowing[id.0]));
        within(&flowing, CROSSED * self.period).or_else(|| {
            within(&stepping, passage.interval)
                .map(|(index, _)| (index, margins.rate(index, rates)))
                .filter(|own| own.1 != 0.0)
        })
    }

    /// Adds `sign` times what the variables cover at `rates` while the switch is delayed.
    fn wait(&mut self, rates: &[f64], sign: f64) {
        for (slopes, rate) in self.slopes.chunks_exact_mut(self.width.max(1)).zip(rates) {
            slopes.iter_mut().zip(&self.delay).for_each(|(slope, delay)| *slope += sign * rate * delay);
        }
    }
}

/// Gives the targets of evaluated `equations` their slopes, all at once.
fn assign(equations: &Gradient, slopes: &mut [f64], width: usize, starts: usize, out: &mut [f64]) {
    equations.slopes(slopes, width, starts, 1.0, out);
    for (index, id) in equations.targets.iter().enumerate() {
        slopes[id.0 * width..][..width].copy_from_slice(&out[index * width..][..width]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Spec, Trace};

    /// A ball falls from 1 under a gravity of 2, bounces at the time 1, and flies for half a second more.
    #[test]
    fn slopes_through_a_bounce_are_those_of_the_closed_form() {
        let spec = Spec::parse("state h\nflow h'' in matrix\n", "ball.phi").unwrap();
        let trace = Trace::new("ball.csv", &spec.variables, vec![0.0, 1.0, 2.0], [("h", vec![0.0; 3])]).unwrap();
        let (data, count) = (Data::new(&spec, &[&trace]), spec.variables.count());
        let [h, v] = spec.variables.memory()[..] else { panic!("the memory is the height and the speed") };
        let [gravity, restitution, floor] = [0, 1, 2].map(|i| Expr::Var(VarId(count + i)));
        let point = Point { first: count, values: &[2.0, 0.5, 0.0], free: &[0, 1, 2] };
        let state = |time: f64, height: f64, speed: f64| {
            let mut values = vec![0.0; count];
            (values[Variables::TIME.0], values[h.0], values[v.0]) = (time, height, speed);
            values
        };
        let (flow, sizes) = (Flow::new(&data, &[(v, -gravity)], point), vec![1.0; count]);
        let mut edge = Edge::new(&[(v, -restitution * Expr::Var(v))], vec![Expr::Var(h) - floor], point);
        let mut slopes = Slopes::new(&data, &sizes, &[flow], &[h, v], 3);
        let (before, after) = (state(1.0, 0.0, -2.0), state(1.0, 0.0, 1.0));
        slopes.flow(0, &state(0.0, 1.0, 0.0), &before, &[]);
        let (values, rates) = ([&before[..], &after], vec![0.0; count]);
        slopes.switch(
            &mut edge,
            Passage { modes: [0; 2], values, rates, interval: 1.0, is_chained: false, slides: false },
        );
        slopes.flow(0, &after, &state(1.5, 0.25, 0.0), &[]);

        let height = |[start, speed, gravity, restitution, floor]: [f64; 5]| {
            let impact = (speed * speed + 2.0 * gravity * (start - floor)).sqrt();
            let left = 1.5 - (speed + impact) / gravity;
            floor + restitution * impact * left - 0.5 * gravity * left * left
        };
        for (unknown, slope) in slopes.of(h).iter().enumerate() {
            let mut moved = [1.0, 0.0, 2.0, 0.5, 0.0];
            moved[unknown] += 1e-7;
            assert!((slope - (height(moved) - 0.25) / 1e-7).abs() < 1e-5, "unknown {unknown} has the slope {slope}");
        }
    }
}

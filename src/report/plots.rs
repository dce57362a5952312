//! The plots, as SVG.

use std::ops::Range;

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::samples::{Crossings, Curve, Point, Samples};
use crate::Automaton;
use crate::expr::{number, rounded};
use crate::model::{Inequality, ModeId, Role};

pub(super) type Fault = Box<dyn std::error::Error>;

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// Sizes of plots. Plotters rounds to whole units, so they are twice the size on screen to keep lines smooth.
const SIGNAL_SIZE: (u32, u32) = (2000, 420);
const STRIP_SIZE: (u32, u32) = (2000, 200);
const HIDDEN_SIZE: (u32, u32) = (2000, 300);
const GUARD_SIZE: (u32, u32) = (980, 420);

/// The palette of Okabe and Ito, which the colour-blind tell apart, less the red that marks deviations.
const MODE_COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(181, 170, 20),
    RGBColor(120, 94, 240),
    RGBColor(140, 86, 75),
];
const GREY: RGBColor = RGBColor(150, 150, 150);
const DEVIATION: RGBColor = RGBColor(214, 39, 40);

/// The room around the data, as a share of its range.
const MARGIN: f64 = 0.06;
/// Residuals are drawn up to this many times ε. Larger ones touch the border.
const RESIDUAL_REACH: f64 = 1.5;
/// The narrowest axis, as a share of its values. Ticks closer than this would be lost in rounding.
const NARROWEST: f64 = 1e-9;
/// The largest and the smallest size of an axis. Plotters loops on one whose width overflows or underflows.
const LARGEST: f64 = 1e150;

fn colour(mode: Option<ModeId>) -> RGBColor {
    mode.map_or(GREY, |mode| MODE_COLOURS[mode.0 % MODE_COLOURS.len()])
}

pub(super) fn css_colour(mode: ModeId) -> String {
    let RGBColor(red, green, blue) = colour(Some(mode));
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// An axis that holds the values, with some room.
fn axis(values: impl IntoIterator<Item = f64>, margin: f64) -> Range<f64> {
    let finite = values.into_iter().filter(|value| value.is_finite()).map(|value| value.clamp(-LARGEST, LARGEST));
    let (low, high) = finite.map(|x| (x, x)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
    let size = low.abs().max(high.abs());
    let room = match high - low {
        width if width > (NARROWEST * size).max(LARGEST.recip()) => margin * width,
        _ if size > LARGEST.recip() => MARGIN * size,
        _ => 1.0,
    };
    low - room..high + room
}

fn within(value: f64, axis: &Range<f64>) -> f64 {
    value.clamp(axis.start, axis.end)
}

/// Plotters overflows on a point far outside its axes.
fn inside((x, y): (f64, f64), axes: &(Range<f64>, Range<f64>)) -> (f64, f64) {
    (within(x, &axes.0), within(y, &axes.1))
}

/// Draws axes, lets `draw` fill them, and gives the SVG.
fn plot(
    size: (u32, u32),
    (x, y): (Range<f64>, Range<f64>),
    label: &str,
    draw: impl FnOnce(&mut Chart) -> Result<(), Fault>,
) -> Result<String, Fault> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        // Ticks are multiples of a step, with its rounding errors.
        let tick =
            |width: f64| move |at: &f64| number(if at.abs() < NARROWEST * width { 0.0 } else { rounded(*at, 11) });
        let (x_tick, y_tick) = (tick(x.end - x.start), tick(y.end - y.start));
        let mut builder = ChartBuilder::on(&area);
        builder.margin(12).margin_right(40).x_label_area_size(36).y_label_area_size(150);
        let mut chart = builder.build_cartesian_2d(x, y)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.07))
            .label_style(("sans-serif", 28))
            .x_labels(size.0 as usize / 170)
            .y_labels(size.1 as usize / 42)
            .x_label_formatter(&x_tick)
            .y_label_formatter(&y_tick)
            .y_desc(label)
            .draw()?;
        draw(&mut chart)?;
        area.present()?;
    }
    Ok(svg)
}

/// A line through the points, in which each stretch has the colour of the mode that led into its end.
fn draw_by_mode(chart: &mut Chart, points: &[Point], width: u32) -> Result<(), Fault> {
    let (axes, mut first) = ((chart.x_range(), chart.y_range()), 0_usize);
    for stretch in points.chunk_by(|a, b| a.mode == b.mode) {
        let line = &points[first.saturating_sub(1)..first + stretch.len()];
        let line = line.iter().map(|point| inside((point.time, point.value), &axes));
        chart.draw_series(LineSeries::new(line, colour(stretch[0].mode).stroke_width(width)))?;
        first += stretch.len();
    }
    Ok(())
}

fn draw_free_run(chart: &mut Chart, curve: &Curve) -> Result<(), Fault> {
    let axes = (chart.x_range(), chart.y_range());
    let line = curve.points().into_iter().map(|point| inside((point.time, point.value), &axes));
    chart.draw_series(LineSeries::new(line, BLACK.stroke_width(2)))?;
    Ok(())
}

fn draw_level(chart: &mut Chart, level: f64, style: ShapeStyle) -> Result<(), Fault> {
    let (x, level) = (chart.x_range(), within(level, &chart.y_range()));
    chart.draw_series(LineSeries::new([(x.start, level), (x.end, level)], style))?;
    Ok(())
}

fn draw_deviations(chart: &mut Chart, samples: &Samples) -> Result<(), Fault> {
    // A deviation of one row still needs some width.
    let axes = (chart.x_range(), chart.y_range());
    let least = 2.0 * (axes.0.end - axes.0.start) / f64::from(SIGNAL_SIZE.0);
    let band = |(from, to): &(f64, f64)| {
        Rectangle::new(
            [(from - least, f64::MIN), (to + least, f64::MAX)].map(|corner| inside(corner, &axes)),
            DEVIATION.mix(0.2).filled(),
        )
    };
    chart.draw_series(samples.deviations.iter().map(band))?;
    Ok(())
}

/// For up to `most` signals of a trace: each measured one with its residual below it, then each hidden one, and then
/// each input with its delayed copies.
pub(super) fn of_trace(automaton: &Automaton, samples: &Samples, most: usize) -> Result<Vec<String>, Fault> {
    let time = axis([samples.span.0, samples.span.1], 0.0);
    let axes = |curve: &Curve| (time.clone(), axis(curve.points().iter().map(|point| point.value), MARGIN));
    let mut plots = Vec::new();
    for (accuracy, curves) in automaton.accuracy.iter().zip(&samples.signals).take(most) {
        plots.push(plot(SIGNAL_SIZE, axes(&curves.measured), &automaton.variables[accuracy.signal].name, |chart| {
            draw_deviations(chart, samples)?;
            draw_by_mode(chart, &curves.measured.points(), 8)?;
            draw_free_run(chart, &curves.free_run)
        })?);
        let limits = [-accuracy.tolerance, accuracy.tolerance];
        plots.push(plot(
            STRIP_SIZE,
            (time.clone(), axis(limits.map(|at| RESIDUAL_REACH * at), 0.0)),
            "residual",
            |chart| {
                draw_deviations(chart, samples)?;
                limits.iter().try_for_each(|limit| draw_level(chart, *limit, DEVIATION.stroke_width(2)))?;
                let points = curves.residual.points();
                points.split(|point| point.mode.is_none()).try_for_each(|stretch| draw_by_mode(chart, stretch, 2))
            },
        )?);
    }
    let (variables, room) = (&automaton.variables, most.saturating_sub(samples.signals.len()));
    let hidden = samples.unmeasured.iter().filter(|(id, _)| variables[*id].is_hidden()).map(|(id, curve)| {
        let label = format!("{} (hidden)", variables[*id].name);
        plot(HIDDEN_SIZE, axes(curve), &label, |chart| draw_by_mode(chart, &curve.points(), 3))
    });
    let inputs = variables.inputs().into_iter().zip(&samples.inputs).map(|(of, curve)| {
        plot(STRIP_SIZE, axes(curve), &variables[of].name, |chart| {
            draw_by_mode(chart, &curve.points(), 3)?;
            let mut delayed = samples.unmeasured.iter().filter(|(id, _)| variables[*id].role == Role::Delayed { of });
            delayed.try_for_each(|(_, curve)| draw_free_run(chart, curve))
        })
    });
    plots.extend(hidden.chain(inputs).take(room).collect::<Result<Vec<_>, _>>()?);
    Ok(plots)
}

/// The left side of an inequality over time, with the side of the threshold on which it holds shaded.
pub(super) fn of_guard(inequality: &Inequality, crossings: &Crossings, target: ModeId) -> Result<String, Fault> {
    let (stays, switches) = (&crossings.stays.points, &crossings.switches.points);
    let x = axis(stays.iter().chain(switches).map(|point| point.0), MARGIN / 3.0);
    let y = axis(stays.iter().chain(switches).map(|point| point.1).chain([inequality.threshold]), 2.0 * MARGIN);
    let (threshold, colour) = (within(inequality.threshold, &y), colour(Some(target)));
    let side = [(x.start, threshold), (x.end, if inequality.comparison.is_above() { y.end } else { y.start })];
    let axes = (x, y);
    plot(GUARD_SIZE, axes.clone(), "", |chart| {
        chart.draw_series([Rectangle::new(side, colour.mix(0.15).filled())])?;
        draw_level(chart, threshold, colour.stroke_width(2))?;
        for (points, radius, colour) in [(stays, 3, GREY), (switches, 8, colour)] {
            let finite = points.iter().filter(|point| point.1.is_finite());
            chart.draw_series(finite.map(|point| Circle::new(inside(*point, &axes), radius, colour.filled())))?;
        }
        Ok(())
    })
}

//! Draws a panel for each row and way in: every column's throughput against the number of threads.

use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::chart::colour;
use crate::contender::Contender;
use crate::scaling::{Curve, Step};

const PANELS_ACROSS: usize = 4;
const PANEL: (u32, u32) = (240, 170);
const HEADING_HEIGHT: u32 = 60;
const HEADING: &str = "Throughput by number of threads; 1 is the fastest allocator on one thread";

pub fn draw(path: &Path, curves: &[Curve]) -> Result<()> {
    let down = curves.len().div_ceil(PANELS_ACROSS);
    let size = (PANEL.0 * PANELS_ACROSS as u32, PANEL.1 * down as u32 + HEADING_HEIGHT);
    let canvas = SVGBackend::new(path, size).into_drawing_area();
    canvas.fill(&WHITE)?;
    let (heading, body) = canvas.split_vertically(HEADING_HEIGHT);
    let font = TextStyle::from(("sans-serif", 16));
    heading.draw_text(HEADING, &font, (10, 8))?;

    // A column has one style in all panels, though some ways in lack some columns.
    let mut legend: Vec<(String, ShapeStyle)> = Vec::new();
    for contender in curves.iter().flat_map(|curve| &curve.section.contenders) {
        if legend.iter().all(|(label, _)| *label != contender.label()) {
            legend.push((contender.label(), style(contender, legend.len())));
        }
    }
    for ((label, style), x) in legend.iter().zip((10..).step_by(115)) {
        heading.draw(&PathElement::new([(x, 40), (x + 18, 40)], *style))?;
        heading.draw_text(label, &font, (x + 24, 34))?;
    }
    for (curve, area) in curves.iter().zip(body.split_evenly((down, PANELS_ACROSS))) {
        draw_panel(&area, curve, &legend)?;
    }
    canvas.present().with_context(|| format!("cannot write {}", path.display()))
}

fn style(contender: &Contender, position: usize) -> ShapeStyle {
    if contender.is_variant() {
        return Palette99::pick(position).stroke_width(2);
    }
    colour(contender.allocator).stroke_width(if contender.is_peer() { 1 } else { 3 })
}

fn draw_panel(
    area: &DrawingArea<SVGBackend, Shift>,
    curve: &Curve,
    legend: &[(String, ShapeStyle)],
) -> Result<()> {
    let Curve { section, steps } = curve;
    let fastest = |step: &Step| {
        let columns = 0..section.contenders.len();
        columns.filter_map(|column| step.throughput(column)).fold(f64::MIN_POSITIVE, f64::max)
    };
    let unit = fastest(&steps[0]);
    let top = 1.1 * steps.iter().map(fastest).fold(unit, f64::max) / unit;
    let most_threads = steps[steps.len() - 1].threads.max(2) as f64;
    let via = section.via.to_possible_value().expect("every way in has a name");
    let mut chart = ChartBuilder::on(area)
        .caption(format!("{} ({})", steps[0].line.row.name, via.get_name()), ("sans-serif", 15))
        .margin(10)
        .x_label_area_size(18)
        .y_label_area_size(32)
        .build_cartesian_2d(1.0..most_threads, 0.0..top)?;
    let whole =
        |&threads: &f64| if threads.fract() == 0.0 { threads.to_string() } else { String::new() };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_labels(5)
        .y_labels(5)
        .x_label_formatter(&whole)
        .draw()?;
    for (label, style) in legend {
        if let Some(column) = section.contenders.iter().position(|c| c.label() == *label) {
            let point = |step: &Step| Some((step.threads as f64, step.throughput(column)? / unit));
            let points: Vec<_> = steps.iter().filter_map(point).collect();
            chart.draw_series([PathElement::new(points, *style)])?;
        }
    }
    Ok(())
}

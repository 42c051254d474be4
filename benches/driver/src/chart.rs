//! Draws each row's speeds relative to its best peer: a bar for nodalloc, a dot for each peer.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::contender::Allocator;
use crate::measure::{Line, TIME};
use crate::plan::Section;

const WIDTH: u32 = 860;
const ROW_HEIGHT: u32 = 22;
const OURS: RGBColor = RGBColor(150, 200, 240);

/// Mostly from Okabe and Ito's palette, which colour-blind readers can tell apart.
pub fn colour(allocator: Allocator) -> RGBColor {
    match allocator {
        Allocator::Nodalloc => RGBColor(86, 180, 233),
        Allocator::Glibc => RGBColor(0, 0, 0),
        Allocator::Mimalloc => RGBColor(213, 94, 0),
        Allocator::Jemalloc => RGBColor(0, 158, 115),
        Allocator::Snmalloc => RGBColor(204, 121, 167),
        Allocator::Tcmalloc => RGBColor(230, 159, 0),
        Allocator::Google => RGBColor(130, 130, 130),
        Allocator::Stoolap => RGBColor(0, 114, 178),
        Allocator::JemallocDecay => RGBColor(200, 190, 40),
    }
}

pub fn draw(path: &Path, section: &Section, lines: &[Line]) -> Result<()> {
    let ours = section.column(Allocator::Nodalloc);
    let ours = ours.context("the chart needs nodalloc among the allocators")?;
    // The first row is at the top.
    let height = |index: usize| (lines.len() - index) as f64 - 0.5;
    let speeds = |column: usize| {
        lines.iter().enumerate().filter_map(move |(index, line)| {
            let speed = line.ratio(TIME, line.best_peer(section, TIME), Some(column))?;
            Some((speed, height(index)))
        })
    };
    let right = 1.1 * speeds(ours).fold(1.0, |most, (speed, _)| speed.max(most));
    let top = lines.len() as f64;

    let size = (WIDTH, ROW_HEIGHT * lines.len() as u32 + 100);
    let canvas = SVGBackend::new(path, size).into_drawing_area();
    canvas.fill(&WHITE)?;
    let font = TextStyle::from(("sans-serif", 16));
    let anchored = |side| font.pos(Pos::new(side, VPos::Center));
    let mut chart = ChartBuilder::on(&canvas)
        .margin(20)
        .margin_top(40)
        .margin_left(150)
        .x_label_area_size(40)
        .build_cartesian_2d(0.0..right, 0.0..top)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .label_style(font.clone())
        .x_label_formatter(&|speed| format!("{speed:.1}x"))
        .x_desc("Speed over the best peer of each row, without LTO (further right is faster)")
        .draw()?;

    for (index, line) in lines.iter().enumerate() {
        let (x, y) = chart.backend_coord(&(0.0, height(index)));
        canvas.draw_text(&line.row.name, &anchored(HPos::Right), (x - 8, y))?;
    }
    let bar = |(speed, y)| Rectangle::new([(0.0, y - 0.38), (speed, y + 0.38)], OURS.filled());
    chart.draw_series(speeds(ours).map(bar))?;
    chart.draw_series([PathElement::new([(1.0, 0.0), (1.0, top)], BLACK)])?;
    chart.draw_series(speeds(ours).map(|(speed, y)| {
        let label = Text::new(format!("{speed:.2}x"), (8, 0), anchored(HPos::Left));
        EmptyElement::at((speed.max(1.0), y)) + label
    }))?;

    canvas.draw(&Rectangle::new([(150, 13), (164, 27)], OURS.filled()))?;
    canvas.draw_text("nodalloc", &anchored(HPos::Left), (170, 20))?;
    let peers = section.contenders.iter().enumerate().filter(|(_, c)| c.is_peer());
    for ((column, peer), x) in peers.zip((260..).step_by(88)) {
        let colour = colour(peer.allocator);
        chart.draw_series(speeds(column).map(|point| Circle::new(point, 4, colour.filled())))?;
        canvas.draw(&Circle::new((x, 20), 4, colour.filled()))?;
        canvas.draw_text(&peer.label(), &anchored(HPos::Left), (x + 10, 20))?;
    }
    let written = canvas.present();
    written.with_context(|| format!("cannot write {}", path.display()))
}

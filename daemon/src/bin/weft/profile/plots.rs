//! The page's plots, as SVG. None holds a program's text, so they go into the page unescaped.

use anyhow::Result;
use maud::{Markup, PreEscaped};
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::colors::colormaps::{ColorMap, DerivedColorMap};
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::units;

/// From Okabe and Ito's palette, which the colour-blind can tell apart.
pub const COMPUTING: RGBColor = RGBColor(0, 114, 178);
pub const COMMUNICATING: RGBColor = RGBColor(0, 158, 115);
pub const WAITING: RGBColor = RGBColor(230, 159, 0);
pub const ALERT: RGBColor = RGBColor(213, 94, 0);
/// ColorBrewer's YlOrRd.
const HEAT: [RGBColor; 4] =
    [RGBColor(255, 247, 196), RGBColor(254, 178, 76), RGBColor(227, 26, 28), RGBColor(128, 0, 38)];

const WIDTH: u32 = 600;
const FONT: (&str, u32) = ("sans-serif", 15);
/// Beside every plot, so that a heat map's columns line up with the bars below it.
const SCALE_WIDTH: u32 = 84;
/// More bars than this would be too thin to see.
pub const MAX_BARS: usize = 128;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
/// Writes a value of an axis.
type Label<'a> = &'a dyn Fn(f64) -> String;

/// An axis of whole numbers from 0, each in the middle of its bar or cell.
pub struct Items<'a> {
    pub count: usize,
    pub title: &'a str,
    pub label: Label<'a>,
    /// The most labels.
    pub ticks: usize,
}

/// The bar of `width` items from `first` on.
pub struct Bar {
    pub first: usize,
    pub width: usize,
    /// From the bottom up.
    pub parts: Vec<(f64, RGBColor)>,
    pub note: Option<String>,
}

impl Items<'_> {
    fn range(&self) -> std::ops::Range<f64> {
        -0.5..self.count.max(1) as f64 - 0.5
    }

    fn tick(&self, at: f64) -> String {
        if (at - at.round()).abs() < 1e-6 { (self.label)(at.round().abs()) } else { String::new() }
    }

    /// The edges of `width` items from `first` on.
    fn span(&self, first: usize, width: usize) -> (f64, f64) {
        (first as f64 - 0.5, self.count.min(first + width) as f64 - 0.5)
    }
}

fn svg(height: u32, draw: impl FnOnce(&Area, &Area) -> Result<()>) -> Result<Markup> {
    let mut text = String::new();
    {
        let root = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
        let (plot, scale) = root.split_horizontally(WIDTH - SCALE_WIDTH);
        draw(&plot, &scale)?;
        root.present()?;
    }
    Ok(PreEscaped(text))
}

fn axes<'a, 'b>(
    area: &'a Area<'b>,
    x: &Items,
    (y, y_ticks): (std::ops::Range<f64>, usize),
    (y_title, y_label): (&str, Label),
) -> Result<Chart<'a, 'b>> {
    let mut chart = ChartBuilder::on(area)
        .margin_top(8)
        .x_label_area_size(38)
        .y_label_area_size(70)
        .build_cartesian_2d(x.range(), y)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .label_style(FONT)
        .x_desc(x.title)
        .y_desc(y_title)
        .x_labels((x.count + 1).min(x.ticks))
        .y_labels(y_ticks)
        .x_label_formatter(&|&at| x.tick(at))
        .y_label_formatter(&|&at| y_label(at))
        .draw()?;
    Ok(chart)
}

pub fn bars(items: &Items, bars: Vec<Bar>, unit: &str, height: u32) -> Result<Markup> {
    let total = |bar: &Bar| bar.parts.iter().map(|part| part.0).sum::<f64>();
    let top = Some(bars.iter().map(total).fold(0.0, f64::max)).filter(|&top| top > 0.0);
    let top = top.unwrap_or(1.0) * 1.15;
    svg(height, |area, _| {
        let mut chart = axes(area, items, (0.0..top, 5), ("", &|at| units::tick(at, unit)))?;
        for bar in &bars {
            let (left, right) = items.span(bar.first, bar.width);
            let gap = if bars.len() <= 40 { 0.1 * (right - left) } else { 0.0 };
            let mut base = 0.0;
            chart.draw_series(bar.parts.iter().map(|&(value, colour)| {
                base += value;
                Rectangle::new([(left + gap, base - value), (right - gap, base)], colour.filled())
            }))?;
            if let Some(note) = &bar.note {
                let is_on_right = bar.first * 4 > items.count * 3;
                let side = if is_on_right { HPos::Right } else { HPos::Left };
                let style = TextStyle::from(FONT).color(&ALERT).pos(Pos::new(side, VPos::Bottom));
                let at = (if is_on_right { right - gap } else { left + gap }, base + top / 50.0);
                chart.draw_series([Text::new(note.clone(), at, style)])?;
            }
        }
        Ok(())
    })
}

/// `cells` has a row for each `step` origins and a column for each `step` targets.
pub fn heat_map(targets: &Items, cells: &[Vec<u64>], step: usize, unit: &str) -> Result<Markup> {
    let most = cells.iter().flatten().copied().max().unwrap_or(0).max(1) as f64;
    let heat = DerivedColorMap::new(&HEAT);
    let fill = |value: f64| ColorMap::<_, f64>::get_color(&heat, value / most).filled();
    svg(300, |area, scale| {
        let rows = (targets.range(), (targets.count + 1).min(targets.ticks));
        let mut chart = axes(area, targets, rows, ("origin", &|at| targets.tick(at)))?;
        for (y, row) in cells.iter().enumerate() {
            let (bottom, top) = targets.span(y * step, step);
            let used = row.iter().enumerate().filter(|it| *it.1 > 0);
            chart.draw_series(used.map(|(x, &cell)| {
                let (left, right) = targets.span(x * step, step);
                Rectangle::new([(left, bottom), (right, top)], fill(cell as f64))
            }))?;
        }
        let mut legend = ChartBuilder::on(scale)
            .margin_top(8)
            .margin_left(8)
            .margin_bottom(38)
            .right_y_label_area_size(66)
            .build_cartesian_2d(0.0..1.0, 0.0..most)?;
        let label = |at: &f64| units::tick(*at, unit);
        let mut mesh = legend.configure_mesh();
        mesh.disable_mesh().label_style(FONT).y_labels(5).y_label_formatter(&label).draw()?;
        let level = |step: u32| most * f64::from(step) / 50.0;
        let band = |at| Rectangle::new([(0.0, level(at)), (1.0, level(at + 1))], fill(level(at)));
        legend.draw_series((0..50).map(band))?;
        Ok(())
    })
}

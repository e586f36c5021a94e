//! Disk, memory and latency over the long run: one panel below another, on the same axis of time.

use std::path::Path;

use anyhow::{Context, Result};

use super::svg::{GRID, INK, LinearAxis, LogAxis, Point, SERIES, Svg};
use crate::publish;
use crate::suites::churn::timeline::{self, Sample};

const LEFT: f64 = 70.0;
const RIGHT: f64 = 790.0;
const TOP: f64 = 92.0;
const PANEL: f64 = 110.0;
const GAP: f64 = 42.0;
/// A phase narrower than this has no room for its name.
const MIN_NAMED_PHASE: f64 = 28.0;

struct Panel {
    title: &'static str,
    columns: [&'static str; 2],
    labels: [&'static str; 2],
    is_logarithmic: bool,
}

const fn latency(title: &'static str, columns: [&'static str; 2]) -> Panel {
    Panel { title, columns, labels: ["median", "p99.9"], is_logarithmic: true }
}

const PANELS: [Panel; 5] = [
    Panel {
        title: "Disk, GB",
        columns: [timeline::DISK, timeline::LIVE],
        labels: ["all files", "live rows, estimated"],
        is_logarithmic: false,
    },
    Panel {
        title: "Memory, MB",
        columns: [timeline::RESIDENT, timeline::FILTERS_AND_INDEXES],
        labels: ["resident", "filters and indexes"],
        is_logarithmic: false,
    },
    latency("Get, µs", timeline::GET),
    latency("Put, µs", timeline::PUT),
    latency("Batch, µs", timeline::BATCH),
];

fn panel_top(index: usize) -> f64 {
    TOP + (PANEL + GAP) * index as f64
}

fn seconds(sample: &Sample) -> f64 {
    sample.figure(timeline::SECONDS).unwrap_or_default()
}

fn tick_label(tick: f64) -> String {
    if tick >= 10_000.0 { publish::count(tick as u64) } else { (tick as f32).to_string() }
}

pub fn draw(results: &Path) -> Result<String> {
    let samples = timeline::read(results)?;
    let phases: Vec<&[Sample]> = samples.chunk_by(|a, b| a.phase == b.phase).collect();
    let load = phases.first().context("the long run has no samples")?;
    let million_rows = load.last().and_then(|loaded| loaded.figure(timeline::WRITES)).unwrap_or_default();
    let time = LinearAxis::up_to(samples.last().map_or(0.0, seconds), 10);
    let x = |seconds| LEFT + (RIGHT - LEFT) * time.share(seconds);
    let bottom = panel_top(PANELS.len()) - GAP;

    let title = format!("One database of {million_rows}M rows through a load, overwrites and reads");
    let mut svg = Svg::new(RIGHT + 30.0, bottom + 50.0, &title);
    let mut phase_start = LEFT;
    for last in phases.iter().filter_map(|phase| phase.last()) {
        let phase_end = x(seconds(last));
        if phase_end - phase_start >= MIN_NAMED_PHASE {
            svg.text(((phase_start + phase_end) / 2.0, 54.0), "middle", &last.phase);
        }
        let spans = (0..PANELS.len()).map(panel_top).map(|top| (top, top + PANEL));
        for (top, bottom) in spans.chain([(46.0, 62.0)]) {
            svg.line(&[(phase_end, top), (phase_end, bottom)], INK, 0.5, true);
        }
        phase_start = phase_end;
    }
    for (index, panel) in PANELS.iter().enumerate() {
        draw_panel(&mut svg, panel, panel_top(index), &samples, x);
    }
    for tick in time.ticks() {
        svg.text((x(tick), bottom + 14.0), "middle", &tick_label(tick));
    }
    svg.text(((LEFT + RIGHT) / 2.0, bottom + 34.0), "middle", "seconds");
    Ok(svg.finish())
}

fn draw_panel(svg: &mut Svg, panel: &Panel, top: f64, samples: &[Sample], x: impl Fn(f64) -> f64) {
    let figures = samples.iter().flat_map(|sample| panel.columns.map(|column| sample.figure(column))).flatten();
    let (ticks, share): (Vec<f64>, Box<dyn Fn(f64) -> f64>) = if panel.is_logarithmic {
        let axis = LogAxis::covering(10.0, figures);
        (axis.ticks().collect(), Box::new(move |figure| axis.share(figure)))
    } else {
        let axis = LinearAxis::covering(figures, 5);
        (axis.ticks().collect(), Box::new(move |figure| axis.share(figure)))
    };
    let y = |figure| top + PANEL * (1.0 - share(figure));

    svg.text((LEFT, top - 14.0), "start", panel.title);
    for tick in ticks {
        svg.line(&[(LEFT, y(tick)), (RIGHT, y(tick))], GRID, 1.0, false);
        svg.text((LEFT - 8.0, y(tick)), "end", &tick_label(tick));
    }
    for (((column, label), colour), key_x) in
        panel.columns.into_iter().zip(panel.labels).zip(SERIES).zip([190.0, 290.0])
    {
        svg.line(&[(key_x, top - 14.0), (key_x + 20.0, top - 14.0)], colour, 2.5, false);
        svg.text((key_x + 26.0, top - 14.0), "start", label);
        // The line breaks off where no such call was made.
        for stretch in samples.split(|sample| sample.figure(column).is_none()).filter(|stretch| !stretch.is_empty()) {
            let place = |sample| Some((x(seconds(sample)), y(sample.figure(column)?)));
            let places: Vec<Point> = stretch.iter().filter_map(place).collect();
            svg.line(&places, colour, 1.5, false);
        }
    }
}

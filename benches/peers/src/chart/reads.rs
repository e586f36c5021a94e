//! Reads per miss against stored bits a key.

use std::path::Path;

use anyhow::Result;

use super::svg::{GRID, LogAxis, PAPER, Point, SERIES, Svg};
use crate::report::Table;
use crate::stores::Engine;
use crate::suites::filters::{KINDS, SWEEP_BITS, row_names};

const LEFT: f64 = 70.0;
const RIGHT: f64 = 690.0;
const TOP: f64 = 80.0;
const BOTTOM: f64 = 380.0;

/// Stored bits a key and reads per 100 misses. A count of no reads has no place on a logarithmic axis.
fn points(table: &Table, engine: Engine, kind: &str) -> Vec<Point> {
    let point = |bits| {
        let [reads, bits] = row_names(kind, bits).map(|name| table.line(&name)?.figure(engine.name()));
        bits.zip(reads.filter(|&reads| reads > 0.0))
    };
    SWEEP_BITS.into_iter().filter_map(point).collect()
}

pub fn draw(results: &Path) -> Result<String> {
    let table = Table::read(&results.join("filters-sweep.tsv"))?;
    let mut curves = Vec::new();
    for (engine, colour) in [Engine::Nopedb, Engine::Rocksdb].into_iter().zip(SERIES) {
        for ((kind, _), dashed) in KINDS.into_iter().zip([false, true]) {
            curves.push((format!("{} {kind}", engine.name()), colour, dashed, points(&table, engine, kind)));
        }
    }
    let all = || curves.iter().flat_map(|(.., points)| points);
    let axis = LogAxis::covering(10.0, all().map(|&(_, reads)| reads));
    let (fewest, most) = all().fold((10.0_f64, 11.0_f64), |(low, high), &(bits, _)| (low.min(bits), high.max(bits)));
    let (fewest, most) = (fewest.floor(), most.ceil());
    let x = |bits: f64| LEFT + (RIGHT - LEFT) * (bits - fewest) / (most - fewest);
    let y = |reads| BOTTOM - (BOTTOM - TOP) * axis.share(reads);

    let mut svg = Svg::new(RIGHT + 30.0, BOTTOM + 54.0, "Read calls per 100 misses (fewer is better)");
    for tick in axis.ticks() {
        svg.line(&[(LEFT, y(tick)), (RIGHT, y(tick))], GRID, 1.0, false);
        svg.text((LEFT - 8.0, y(tick)), "end", &(tick as f32).to_string());
    }
    for bits in (fewest as u32..=most as u32).map(f64::from) {
        svg.line(&[(x(bits), TOP), (x(bits), BOTTOM)], GRID, 1.0, false);
        svg.text((x(bits), BOTTOM + 14.0), "middle", &bits.to_string());
    }
    svg.text(((LEFT + RIGHT) / 2.0, BOTTOM + 36.0), "middle", "stored filter bits a key");
    for ((name, colour, dashed, points), key_x) in curves.iter().zip((16..).step_by(160).map(f64::from)) {
        svg.line(&[(key_x, 52.0), (key_x + 26.0, 52.0)], colour, 2.5, *dashed);
        svg.text((key_x + 32.0, 52.0), "start", name);
        let places: Vec<Point> = points.iter().map(|&(bits, reads)| (x(bits), y(reads))).collect();
        svg.line(&places, colour, 2.5, *dashed);
        places.into_iter().for_each(|place| svg.dot(place, if *dashed { PAPER } else { colour }, colour));
    }
    Ok(svg.finish())
}

//! The main table's ratios: a panel for each class, a bar for each key shape.

use std::path::Path;

use anyhow::Result;

use super::svg::{GRID, INK, LogAxis, PAPER, SERIES, Svg};
use crate::options::Shape;
use crate::report::{Line, Table, is_lsm};
use crate::stores::{Class, Engine};

const LABELS: f64 = 240.0;
const PANEL: f64 = 270.0;
const GAP: f64 = 60.0;
const TOP: f64 = 96.0;
const ROW: f64 = 32.0;
const BAR: f64 = 11.0;

/// Against the better LSM, and against the better B-tree.
fn ratios(line: &Line) -> [Option<f64>; 2] {
    [line.ratio(is_lsm), line.ratio(|name| Engine::B_TREES.iter().any(|engine| engine.name() == name))]
}

pub fn draw(results: &Path) -> Result<String> {
    let read =
        |shape: Shape, class: Class| Table::read(&results.join(format!("main-{}-{}.tsv", shape.name(), class.name())));
    let panel = |class| Shape::ALL.into_iter().map(|shape| read(shape, class)).collect();
    let panels: Vec<Vec<Table>> = Class::ALL.into_iter().map(panel).collect::<Result<_>>()?;
    let timed = |line: &&Line| line.unit == "ns";
    let rows: Vec<&Line> = panels[0][0].lines.iter().filter(timed).collect();
    let lines = panels.iter().flatten().flat_map(|table| &table.lines).filter(timed);
    let axis = LogAxis::covering(2.0, lines.flat_map(ratios).flatten());
    let bottom = TOP + ROW * rows.len() as f64;

    let title = "How many times faster nopedb is than the better of RocksDB and fjall";
    let mut svg = Svg::new(LABELS + 2.0 * (PANEL + GAP) - 16.0, bottom + 32.0, title);
    for ((shape, colour), x) in Shape::ALL.into_iter().zip(SERIES).zip([16.0, 190.0]) {
        svg.line(&[(x, 52.0), (x + 20.0, 52.0)], colour, BAR, false);
        svg.text((x + 26.0, 52.0), "start", shape.title());
    }
    svg.dot((335.0, 52.0), PAPER, INK);
    svg.text((345.0, 52.0), "start", "the same against the better of LMDB and redb");
    let middle = |row: usize| TOP + ROW * (row as f64 + 0.5);
    for (index, row) in rows.iter().enumerate() {
        svg.text((LABELS - 14.0, middle(index)), "end", &row.title);
    }
    let titles = ["Small: 32 MiB cache", "Tuned: 2 GiB cache"];
    for ((tables, title), left) in panels.iter().zip(titles).zip([LABELS, LABELS + PANEL + GAP]) {
        let x = |ratio| left + PANEL * axis.share(ratio);
        svg.text((left + PANEL / 2.0, TOP - 14.0), "middle", title);
        for tick in axis.ticks() {
            svg.line(&[(x(tick), TOP), (x(tick), bottom)], if tick == 1.0 { INK } else { GRID }, 1.0, false);
            let label = if tick < 1.0 { format!("1/{}", 1.0 / tick) } else { format!("{tick}×") };
            svg.text((x(tick), bottom + 14.0), "middle", &label);
        }
        for (index, row) in rows.iter().enumerate() {
            for ((table, colour), side) in tables.iter().zip(SERIES).zip([-1.0, 1.0]) {
                let Some([Some(lsm), b_tree]) = table.line(&row.name).map(ratios) else { continue };
                let y = middle(index) + side * (BAR + 1.0) / 2.0;
                svg.line(&[(x(1.0), y), (x(lsm), y)], colour, BAR, false);
                let mut label_x = x(lsm.max(1.0)) + 5.0;
                if let Some(dot_x) = b_tree.map(x) {
                    svg.dot((dot_x, y), PAPER, INK);
                    if (-9.0..28.0).contains(&(dot_x - label_x)) {
                        label_x = dot_x + 8.0;
                    }
                }
                svg.text((label_x, y), "start", &format!("{lsm:.1}"));
            }
        }
    }
    Ok(svg.finish())
}

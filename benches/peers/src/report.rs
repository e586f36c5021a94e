//! Figures, their targets, and the tables that show them.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::stores::Engine;

const OURS: &str = "nopedb";
/// The unit of rows whose figures are whole numbers.
pub const COUNT: &str = "count";
const TSV_HEADER: &str = "row\twork\tunit\tengine\tvalue";

/// Something measured. Less is better.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// What `--only` and `--skip` call it.
    pub name: &'a str,
    pub title: &'a str,
    pub unit: &'a str,
}

impl<'a> Row<'a> {
    pub const fn new(name: &'a str, title: &'a str, unit: &'a str) -> Self {
        Self { name, title, unit }
    }

    pub const fn nanos(name: &'a str, title: &'a str) -> Self {
        Self::new(name, title, "ns")
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    /// This many times better than the best peer.
    Best(f64),
    /// The same, against the better of RocksDB and fjall.
    Lsms(f64),
    /// The same, against the named column.
    Peer(&'static str, f64),
    /// A limit in the row's own unit.
    AtMost(f64),
}

/// Gives the targets of the row with this name.
pub type Targets<'a> = &'a dyn Fn(&str) -> Vec<Target>;

pub struct Line {
    pub name: String,
    pub title: String,
    pub unit: String,
    pub figures: Vec<(String, f64)>,
}

pub fn is_lsm(engine: &str) -> bool {
    Engine::LSMS.iter().any(|lsm| lsm.name() == engine)
}

impl Line {
    pub fn figure(&self, engine: &str) -> Option<f64> {
        self.figures.iter().find(|(name, _)| name == engine).map(|&(_, value)| value)
    }

    /// How many times better nopedb is than the best of the peers that `among` accepts.
    pub fn ratio(&self, among: impl Fn(&str) -> bool) -> Option<f64> {
        let peers = self.figures.iter().filter(|(name, _)| name != OURS && among(name));
        Some(peers.map(|&(_, value)| value).min_by(f64::total_cmp)? / self.figure(OURS)?)
            .filter(|ratio| !ratio.is_nan())
    }

    fn verdict(&self, target: Target) -> String {
        let (wanted, whom, ratio) = match target {
            Target::Best(wanted) => (wanted, String::new(), self.ratio(|_| true)),
            Target::Lsms(wanted) => (wanted, " the LSMs".to_owned(), self.ratio(is_lsm)),
            Target::Peer(peer, wanted) => (wanted, format!(" {peer}"), self.ratio(|name| name == peer)),
            Target::AtMost(limit) => {
                let outcome = self.figure(OURS).map_or("", |ours| outcome(ours <= limit));
                return format!("at most {limit}{outcome}");
            }
        };
        match ratio {
            None => format!("{wanted}x{whom}"),
            Some(ratio) if whom.is_empty() => format!("{wanted}x{}", outcome(ratio >= wanted)),
            Some(ratio) => format!("{wanted}x{whom}{} at {ratio:.2}x", outcome(ratio >= wanted)),
        }
    }
}

fn outcome(met: bool) -> &'static str {
    if met { ": met" } else { ": **short**" }
}

fn number(value: f64, unit: &str) -> String {
    if value < 100.0 && unit != COUNT {
        let decimals = if value >= 10.0 { 1 } else { 2 + usize::from(value < 1.0) };
        return format!("{value:.decimals$}");
    }
    let mut digits = format!("{value:.0}");
    for comma in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(comma, ',');
    }
    digits
}

#[derive(Default)]
pub struct Table {
    pub lines: Vec<Line>,
}

impl Table {
    /// Adds a figure, and shows it as progress.
    pub fn add(&mut self, row: Row, engine: &str, value: f64) {
        eprintln!("  {:<16} {engine:<16} {:>12} {}", row.name, number(value, row.unit), row.unit);
        self.insert([row.name, row.title, row.unit, engine], value);
    }

    /// An engine that is measured more than once in a row keeps its best figure.
    pub fn insert(&mut self, [name, title, unit, engine]: [&str; 4], value: f64) {
        let index = self.lines.iter().position(|line| line.name == name).unwrap_or_else(|| {
            self.lines.push(Line { name: name.into(), title: title.into(), unit: unit.into(), figures: Vec::new() });
            self.lines.len() - 1
        });
        let figures = &mut self.lines[index].figures;
        match figures.iter_mut().find(|(name, _)| name == engine) {
            Some((_, best)) => *best = best.min(value),
            None => figures.push((engine.to_owned(), value)),
        }
    }

    pub fn line(&self, name: &str) -> Option<&Line> {
        self.lines.iter().find(|line| line.name == name)
    }

    pub fn markdown(&self, heading: &str, targets: Targets) -> String {
        let mut engines: Vec<&str> = Vec::new();
        for (engine, _) in self.lines.iter().flat_map(|line| &line.figures) {
            if !engines.contains(&engine.as_str()) {
                engines.push(engine);
            }
        }
        let mut text = format!("### {heading}\n\n| Row | Work | Unit | {} |", engines.join(" | "));
        _ = writeln!(text, " Best peer / nopedb | Target |\n|---|---|---|{}---:|---|", "---:|".repeat(engines.len()));
        for line in &self.lines {
            let cell = |engine| line.figure(engine).map(|value| number(value, &line.unit)).unwrap_or_default();
            let cells: Vec<_> = engines.iter().copied().map(cell).collect();
            let ratio = line.ratio(|_| true).map(|ratio| format!("{}x", number(ratio, "ratio"))).unwrap_or_default();
            let verdicts: Vec<_> = targets(&line.name).into_iter().map(|target| line.verdict(target)).collect();
            let Line { name, title, unit, .. } = line;
            _ = writeln!(
                text,
                "| {name} | {title} | {unit} | {} | {ratio} | {} |",
                cells.join(" | "),
                verdicts.join("; ")
            );
        }
        text
    }

    pub fn tsv(&self) -> String {
        let mut text = format!("{TSV_HEADER}\n");
        for Line { name, title, unit, figures } in &self.lines {
            for (engine, value) in figures {
                _ = writeln!(text, "{name}\t{title}\t{unit}\t{engine}\t{value:.5}");
            }
        }
        text
    }

    pub fn extend_from_tsv(&mut self, text: &str) -> Result<()> {
        for line in text.lines().filter(|&line| line != TSV_HEADER) {
            let [name, title, unit, engine, value] = line.split('\t').collect::<Vec<_>>()[..] else {
                bail!("not five fields: {line:?}");
            };
            self.insert([name, title, unit, engine], value.parse().with_context(|| format!("in {line:?}"))?);
        }
        Ok(())
    }

    pub fn read(path: &Path) -> Result<Self> {
        let mut table = Self::default();
        let text = std::fs::read_to_string(path).map_err(anyhow::Error::from);
        text.and_then(|text| table.extend_from_tsv(&text)).with_context(|| format!("reading {}", path.display()))?;
        Ok(table)
    }
}

//! The long run's samples, and the file that they are kept in.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};

pub const FILE_NAME: &str = "churn-long-timeline.tsv";

pub const SECONDS: &str = "seconds";
pub const WRITES: &str = "million_writes";
pub const DISK: &str = "disk_gb";
pub const LIVE: &str = "live_gb";
pub const RESIDENT: &str = "resident_mb";
pub const FILTERS_AND_INDEXES: &str = "filters_and_indexes_mb";
pub const RUNS: &str = "runs";
pub const WRITTEN: &str = "written_gb";
pub const PUT: [&str; 2] = ["put_median_us", "put_p99.9_us"];
pub const BATCH: [&str; 2] = ["batch_median_us", "batch_p99.9_us"];
pub const GET: [&str; 2] = ["get_median_us", "get_p99.9_us"];

/// One line of the file.
pub struct Sample {
    pub phase: String,
    /// Each column's name and figure. A latency has no figure while no such call is made.
    pub figures: Vec<(String, Option<f64>)>,
}

impl Sample {
    pub fn figure(&self, column: &str) -> Option<f64> {
        self.figures.iter().find(|(name, _)| name == column)?.1
    }
}

pub fn tsv(samples: &[Sample]) -> String {
    let mut text = "phase".to_owned();
    for (column, _) in samples.iter().take(1).flat_map(|first| &first.figures) {
        _ = write!(text, "\t{column}");
    }
    for Sample { phase, figures } in samples {
        _ = write!(text, "\n{phase}");
        for (_, figure) in figures {
            _ = write!(text, "\t{}", figure.map(|figure| (figure as f32).to_string()).unwrap_or_default());
        }
    }
    text + "\n"
}

pub fn read(results: &Path) -> Result<Vec<Sample>> {
    let path = results.join(FILE_NAME);
    let text = std::fs::read_to_string(&path).map_err(anyhow::Error::from);
    text.and_then(|text| parse(&text)).with_context(|| format!("reading {}", path.display()))
}

fn parse(text: &str) -> Result<Vec<Sample>> {
    let Some((header, lines)) = text.split_once('\n') else { bail!("no header") };
    let parse_line = |line: &str| {
        let (phase, fields) = line.split_once('\t').with_context(|| format!("no figures in {line:?}"))?;
        let mut figures = Vec::new();
        for (column, field) in header.split('\t').skip(1).zip(fields.split('\t')) {
            let figure = (!field.is_empty()).then(|| field.parse()).transpose();
            figures.push((column.to_owned(), figure.with_context(|| format!("in {line:?}"))?));
        }
        Ok(Sample { phase: phase.to_owned(), figures })
    };
    lines.lines().map(parse_line).collect()
}

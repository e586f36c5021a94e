//! The documentation's charts, drawn from saved results.

mod reads;
mod speed;
mod svg;

use anyhow::{Context, Result};

use crate::options::Options;

/// Returns how many charts it drew.
pub fn run(options: &Options) -> Result<usize> {
    let charts = [("speed.svg", speed::draw(&options.out)), ("reads-per-miss.svg", reads::draw(&options.out))];
    let count = charts.len();
    // Each chart is saved even if the other's results are missing.
    let saved = charts.map(|(name, svg)| {
        let (svg, path) = (svg?, options.images.join(name));
        let written = std::fs::create_dir_all(&options.images).and_then(|()| std::fs::write(&path, svg));
        written.with_context(|| format!("writing {}", path.display()))?;
        println!("{}", path.display());
        Ok(())
    });
    saved.into_iter().collect::<Result<()>>().map(|()| count)
}

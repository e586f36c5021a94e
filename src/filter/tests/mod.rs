mod bloom;
mod formats;
mod sizing;
mod table;

use std::iter::successors;

use fastrand::Rng;

use super::cpu::Cpu;
use super::{Shape, TableFilter};
use crate::memory::Pages;

const SALT: u64 = 7;

fn both_paths() -> [Cpu; 2] {
    [Cpu::PORTABLE, Cpu::detect()]
}

fn hashes(seed: u64, count: usize) -> Vec<u64> {
    let mut rng = Rng::with_seed(seed);
    (0..count).map(|_| rng.u64(..)).collect()
}

/// `shape` and every smaller step.
fn steps(shape: Shape) -> impl Iterator<Item = Shape> {
    successors(Some(shape), |shape| shape.shrunk())
}

fn pages(bytes: &[u8]) -> Pages {
    let mut pages = Pages::zeroed(bytes.len()).unwrap();
    pages.copy_from_slice(bytes);
    pages
}

fn reload(filter: &TableFilter, resident: Shape) -> TableFilter {
    TableFilter::load(filter.shape(), pages(filter.as_bytes()), resident, SALT).unwrap()
}

/// The share of `queries` random hashes that pass.
fn measured_rate(queries: usize, passes: impl Fn(u64) -> bool) -> f64 {
    let mut rng = Rng::with_seed(u64::MAX);
    (0..queries).filter(|_| passes(rng.u64(..))).count() as f64 / queries as f64
}

/// Allows four standard deviations of sampling, and 3% for the filter's own scatter.
#[track_caller]
fn assert_rate(predicted: f64, queries: usize, passes: impl Fn(u64) -> bool) {
    let measured = measured_rate(queries, passes);
    let allowed = 4.0 * (predicted / queries as f64).sqrt() + 0.03 * predicted;
    assert!((measured - predicted).abs() <= allowed, "measured {measured}, predicted {predicted}");
}

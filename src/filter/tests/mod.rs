mod bloom;
mod formats;
mod ribbon;
mod sizing;
mod table;

use std::iter::successors;

use fastrand::Rng;

use super::buffer::copy_to_pages;
use super::{Shape, TableFilter};
use crate::memory::Pages;

const SALT: u64 = 7;

fn hashes(seed: u64, count: usize) -> Vec<u64> {
    let mut rng = Rng::with_seed(seed);
    (0..count).map(|_| rng.u64(..)).collect()
}

/// `shape` and every smaller step.
fn steps(shape: Shape) -> impl Iterator<Item = Shape> {
    successors(Some(shape), |shape| shape.shrunk())
}

fn pages(bytes: &[u8]) -> Pages {
    copy_to_pages(bytes).unwrap()
}

/// Replaces the checksum with one that matches.
fn resealed(mut bytes: Vec<u8>) -> Vec<u8> {
    let (body, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(body).to_le_bytes();
    bytes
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

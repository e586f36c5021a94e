//! A database's counters.

use std::time::Duration;

use pyo3::prelude::*;

use crate::error::Result;
use crate::interpreter::call_own;

/// Counters since the open, and sizes now, with the fields of Rust's `Stats`. `str` gives a table.
#[pyclass(module = "nopedb", frozen, str = "{0}")]
pub struct Stats(pub nopedb::Stats);

macro_rules! methods_with_counts {
    ($($count:ident)*) => {
        #[pymethods]
        impl Stats {
            $(
                #[getter]
                fn $count(&self) -> u64 {
                    self.0.$count
                }
            )*

            /// The time that writers have been held back, all added up.
            #[getter]
            fn stall_time(&self) -> Duration {
                self.0.stall_time
            }

            /// A `RunStats` for each sorted run, newest first.
            #[getter]
            fn runs<'py>(&self, py: Python<'py>) -> Result<Vec<Bound<'py, PyAny>>> {
                self.0.runs.iter().map(|run| run_to_python(py, run)).collect()
            }

            /// The share of filter checks for an absent key that said "maybe"; `None` before the first.
            fn observed_rate(&self) -> Option<f64> {
                self.0.observed_rate()
            }

            /// The figures in Prometheus's text format.
            fn to_prometheus(&self) -> String {
                self.0.to_prometheus()
            }
        }
    };
}

methods_with_counts! {
    gets scans writes commits conflicts syncs
    filter_checks reads_skipped false_positives out_of_range block_reads value_reads cache_hits
    stalls flushes flush_bytes compactions compaction_bytes_read compaction_bytes_written backlog_bytes
    background_failures bytes_written
    memory_bytes filter_bytes loaded_filter_bytes index_bytes cache_bytes memtable_bytes metadata_bytes
    disk_bytes value_file_bytes garbage_bytes pinned_bytes reader_pinned_bytes kept_change_bytes
}

fn run_to_python<'py>(py: Python<'py>, run: &nopedb::RunStats) -> Result<Bound<'py, PyAny>> {
    let nopedb::RunStats { tables, keys, disk_bytes, filter, filter_bytes, bits_per_key, predicted_rate, .. } = *run;
    let fields = (tables, keys, disk_bytes, filter, filter_bytes, bits_per_key, predicted_rate, run.observed_rate());
    call_own(py, "RunStats", fields)
}

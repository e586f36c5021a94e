//! A table's two filters in memory. Each loads at its first use, and then stays.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use super::TableFile;
use super::file::INDEX_SECTION;
use crate::error::Result;
use crate::filter::{Shape, TableFilter};

pub(super) const KEY_FILTER: usize = 0;
pub(super) const PREFIX_FILTER: usize = 1;

pub(super) struct Filters {
    pub(super) loaded: [OnceLock<TableFilter>; 2],
    /// Their sizes in memory, which a cap may have made smaller than in the file.
    pub(super) shapes: [Shape; 2],
    /// Whether the file has a key filter at all.
    pub(super) has_key_filter: bool,
    file: Arc<TableFile>,
}

impl Filters {
    pub(super) fn new(file: Arc<TableFile>, shapes: [Shape; 2]) -> Arc<Self> {
        let has_key_filter = file.meta.shapes[KEY_FILTER] != Shape::NONE;
        Arc::new(Self { loaded: Default::default(), shapes, has_key_filter, file })
    }

    #[inline(always)]
    pub(super) fn get(&self, which: usize) -> Result<&TableFilter> {
        match self.loaded[which].get() {
            Some(filter) => Ok(filter),
            None => self.load_with(which, || self.file.read_filter(which, self.shapes[which])),
        }
    }

    pub(super) fn load_with(&self, which: usize, read: impl FnOnce() -> Result<TableFilter>) -> Result<&TableFilter> {
        self.file.load_once(&self.loaded[which], INDEX_SECTION + 1 + which, || {
            let filter = read()?;
            self.file.context.filter_bytes.fetch_add(filter.shape().memory_bytes(), Ordering::Relaxed);
            Ok(filter)
        })
    }
}

impl Drop for Filters {
    fn drop(&mut self) {
        for filter in self.loaded.iter().filter_map(OnceLock::get) {
            self.file.context.filter_bytes.fetch_sub(filter.shape().memory_bytes(), Ordering::Relaxed);
        }
    }
}

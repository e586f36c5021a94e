//! Copying a filter's bytes into memory that suits random probes.

use crate::error::Result;
use crate::memory::Pages;

pub(super) fn copy_to_pages(bytes: &[u8]) -> Result<Pages> {
    let mut pages = Pages::zeroed(bytes.len())?;
    pages.copy_from_slice(bytes);
    Ok(pages)
}

/// Panics if memory runs out, like cloning a `Vec`.
pub(super) fn clone_pages(pages: &Pages) -> Pages {
    copy_to_pages(pages).expect("memory for a copy of the filter")
}

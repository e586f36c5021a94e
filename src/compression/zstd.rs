//! Zstandard, with one context of each kind for each thread, since they are costly to make.

use std::cell::RefCell;

use zstd::zstd_safe::{CCtx, DCtx};

const LEVEL: i32 = 3;

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Returns how much of `out` it has filled.
pub(super) fn compress(input: &[u8], out: &mut [u8]) -> Option<usize> {
    COMPRESSOR.try_with(|context| context.borrow_mut().compress(out, input, LEVEL).ok()).ok()?
}

/// Returns how much of `out` it has filled.
pub(super) fn decompress(payload: &[u8], out: &mut [u8]) -> Option<usize> {
    let mut run = |context: &mut DCtx<'_>| context.decompress(out, payload).ok();
    // A thread that is ending has no context any more.
    DECOMPRESSOR.try_with(|context| run(&mut context.borrow_mut())).unwrap_or_else(|_| run(&mut DCtx::create()))
}

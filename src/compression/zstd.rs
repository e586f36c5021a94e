//! Zstandard, with one context of each kind for each thread, since they are costly to make.

use std::cell::RefCell;
use std::sync::OnceLock;

use zstd_safe::{CCtx, CDict, DCtx, DDict};

const LEVEL: i32 = 3;
/// Blocks are compressed in the background, where time matters less.
const DICTIONARY_LEVEL: i32 = 6;
/// zstd would take a dictionary that starts so for one in its own format, and not for plain content.
const DICTIONARY_MAGIC: [u8; 4] = 0xEC30_A437_u32.to_le_bytes();

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

fn with_compressor(run: impl FnOnce(&mut CCtx<'static>) -> zstd_safe::SafeResult) -> Option<usize> {
    COMPRESSOR.try_with(|context| run(&mut context.borrow_mut()).ok()).ok()?
}

fn with_decompressor(mut run: impl FnMut(&mut DCtx<'static>) -> zstd_safe::SafeResult) -> Option<usize> {
    // A thread that is ending has no context any more.
    DECOMPRESSOR.try_with(|context| run(&mut context.borrow_mut())).unwrap_or_else(|_| run(&mut DCtx::create())).ok()
}

/// Returns how much of `out` it has filled.
pub(super) fn compress(input: &[u8], out: &mut [u8]) -> Option<usize> {
    with_compressor(|context| context.compress(out, input, LEVEL))
}

/// Returns how much of `out` it has filled.
pub(super) fn decompress(payload: &[u8], out: &mut [u8]) -> Option<usize> {
    with_decompressor(|context| context.decompress(out, payload))
}

/// A dictionary, prepared for compressing.
pub(super) struct Compressor(CDict<'static>);

impl Compressor {
    pub(super) fn new(dictionary: &[u8]) -> Option<Self> {
        if dictionary.starts_with(&DICTIONARY_MAGIC) {
            None
        } else {
            CDict::try_create(dictionary, DICTIONARY_LEVEL).map(Self)
        }
    }

    /// Fills the empty `out`, or returns false.
    pub(super) fn compress(&self, input: &[u8], out: &mut Vec<u8>) -> bool {
        out.reserve(zstd_safe::compress_bound(input.len()));
        with_compressor(|context| context.compress_using_cdict(out, input, &self.0)).is_some()
    }
}

/// A dictionary, prepared for decompressing at its first use.
#[derive(Default)]
pub(super) struct Decompressor(OnceLock<Option<DDict<'static>>>);

impl Decompressor {
    pub(super) fn memory_bytes(&self) -> usize {
        self.0.get().and_then(Option::as_ref).map_or(0, DDict::sizeof)
    }

    pub(super) fn decompress(&self, dictionary: &[u8], payload: &[u8], out: &mut [u8]) -> Option<usize> {
        let prepared = self.0.get_or_init(|| DDict::try_create(dictionary)).as_ref()?;
        with_decompressor(|context| context.decompress_using_ddict(out, payload, prepared))
    }
}

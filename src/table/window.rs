//! A cursor's reads from its file.
//!
//! The *window* holds neighbouring blocks as the file stores them. The first read after a seek takes one block, and
//! later ones grow with what has been read since, so a short scan reads little and a long one reads in large pieces.

use std::cell::RefCell;
use std::mem::take;
use std::ops::Range;

use super::Purpose;
use super::block::BLOCK_BYTES;
use super::blocks::BlockReader;
use super::index::Index;
use crate::error::Result;
use crate::keys::Direction;

const MAX_READAHEAD_BYTES: u64 = 64 << 10;
const MAX_SPARE_COUNT: usize = 16;
const MAX_SPARE_BYTES: usize = 4 * BLOCK_BYTES;

thread_local! {
    /// The buffers of dropped windows, since a short scan would otherwise spend a tenth of its time on making them.
    static SPARE: RefCell<Vec<[Vec<u8>; 2]>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(super) struct Window {
    /// Stored blocks as last read, and their numbers.
    stored: Vec<u8>,
    numbers: Range<usize>,
    /// The block that was loaded last, with nothing after it.
    block: Vec<u8>,
    /// What has been read since the last seek. The next read takes up to half as much.
    bytes_read: u64,
}

impl Window {
    pub(super) fn note_seek(&mut self) {
        self.bytes_read = 0;
    }

    #[inline(always)]
    pub(super) fn block(&self) -> &[u8] {
        &self.block
    }

    pub(super) fn load(
        &mut self,
        blocks: &BlockReader,
        number: usize,
        direction: Direction,
        purpose: Purpose,
    ) -> Result<()> {
        let index = blocks.index()?;
        if self.stored.capacity() == 0 {
            [self.stored, self.block] =
                SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        }
        if !self.numbers.contains(&number) {
            let numbers = blocks_to_read(index, number, direction, (self.bytes_read / 2).min(MAX_READAHEAD_BYTES));
            self.numbers = 0..0;
            blocks.file.read_extent(index.extent(numbers.clone()), &mut self.stored)?;
            self.numbers = numbers;
            self.bytes_read += self.stored.len() as u64;
        }
        let (extent, start) = (index.extent(number..number + 1), index.extent(self.numbers.clone()).start);
        let stored = &self.stored[(extent.start - start) as usize..(extent.end - start) as usize];
        if let Some(uncompressed) = blocks.decode(index, number, stored, &mut self.block, purpose)?.in_place {
            uncompressed.clone_into(&mut self.block);
        }
        Ok(())
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if (1..=MAX_SPARE_BYTES).contains(&(self.stored.capacity() + self.block.capacity())) {
            let _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < MAX_SPARE_COUNT {
                    spare.push([take(&mut self.stored), take(&mut self.block)]);
                }
            });
        }
    }
}

/// Block `number`, and as many of those that the walk meets next as fit in `bytes`.
fn blocks_to_read(index: &Index, number: usize, direction: Direction, bytes: u64) -> Range<usize> {
    let wider = |blocks: &Range<usize>| match direction {
        Direction::Forward => (blocks.end < index.block_count()).then(|| blocks.start..blocks.end + 1),
        Direction::Backward => Some(blocks.start.checked_sub(1)?..blocks.end),
    };
    let fits = |blocks: &Range<usize>| index.extent(blocks.clone()).end - index.extent(blocks.clone()).start <= bytes;
    let mut blocks = number..number + 1;
    while let Some(more) = wider(&blocks).filter(fits) {
        blocks = more;
    }
    blocks
}

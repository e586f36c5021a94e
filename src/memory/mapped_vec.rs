//! A vector for large scratch work, whose memory goes back to the system when it is dropped.
//!
//! An allocator keeps what a thread has freed for that thread. Each worker of the pool would so come to
//! hold the buffers of the largest job that it ever did.
//!
//! Safety argument: `pages` is aligned to a cache line, and so for `T`. It is reached only through
//! `raw_parts`, under a borrow of `self`. Its first `len` items have been written, and need no drop.

use std::alloc::{Layout, handle_alloc_error};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::{CACHE_LINE_BYTES, Pages};

const FIRST_CAPACITY: usize = 32;

pub(crate) struct MappedVec<T> {
    pages: Pages,
    len: usize,
    item: PhantomData<T>,
}

impl<T: Copy> MappedVec<T> {
    /// Like a `Vec`, it ends the process if there is no memory.
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= CACHE_LINE_BYTES) };
        let layout = Layout::array::<T>(capacity).expect("the items fit in the address space");
        let pages = Pages::zeroed(layout.size()).unwrap_or_else(|_| handle_alloc_error(layout));
        Self { pages, len: 0, item: PhantomData }
    }

    #[inline]
    pub(crate) fn push(&mut self, item: T) {
        if self.len == self.pages.raw_parts().1 / size_of::<T>() {
            self.grow();
        }
        // SAFETY: there is room for one more item; see the module's argument.
        unsafe { self.start().add(self.len).write(item) };
        self.len += 1;
    }

    #[cold]
    fn grow(&mut self) {
        let mut larger = Self::with_capacity(FIRST_CAPACITY.max(2 * self.len));
        // SAFETY: the buffers are distinct, and both have room for `len` items.
        unsafe { larger.start().copy_from_nonoverlapping(self.start(), self.len) };
        larger.len = self.len;
        *self = larger;
    }

    #[inline]
    fn start(&self) -> *mut T {
        self.pages.raw_parts().0.cast()
    }
}

impl<T: Copy> Default for MappedVec<T> {
    fn default() -> Self {
        Self::with_capacity(FIRST_CAPACITY)
    }
}

impl<T: Copy> FromIterator<T> for MappedVec<T> {
    fn from_iter<Items: IntoIterator<Item = T>>(items: Items) -> Self {
        let items = items.into_iter();
        let mut all = Self::with_capacity(FIRST_CAPACITY.max(items.size_hint().0));
        items.for_each(|item| all.push(item));
        all
    }
}

impl<T: Copy> Deref for MappedVec<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: see the module's argument.
        unsafe { std::slice::from_raw_parts(self.start(), self.len) }
    }
}

impl<T: Copy> DerefMut for MappedVec<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `&mut self` makes the borrow exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_its_items_as_it_leaves_the_heap() {
        let mut numbers = MappedVec::default();
        let heap = allocation_counter::measure(|| (0..1_000_000_u64).for_each(|number| numbers.push(number)));
        assert!(heap.bytes_max < 1 << 20 && heap.bytes_current <= 0, "{heap:?}");
        numbers.reverse();
        assert!(numbers.iter().copied().eq((0..1_000_000).rev()));
    }
}

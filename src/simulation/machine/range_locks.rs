//! The range locks of the simulated machine. Like real ones, they end with the handle that holds them.

use std::ops::Range;
use std::sync::{Arc, Weak};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    File(usize),
    Folder(usize),
}

/// One open handle, known by the address of its allocation.
pub(super) struct Holder(Arc<Target>);

impl Holder {
    pub(super) fn new(target: Target) -> Self {
        Self(Arc::new(target))
    }

    fn is(&self, other: &Weak<Target>) -> bool {
        Arc::as_ptr(&self.0) == other.as_ptr()
    }
}

#[derive(Default)]
pub(super) struct RangeLocks(Vec<(Weak<Target>, Range<u64>)>);

impl RangeLocks {
    /// Ranges of one holder that meet become one.
    pub(super) fn lock(&mut self, holder: &Holder, mut range: Range<u64>) {
        self.0.retain(|(owner, held)| {
            let meets = holder.is(owner) && held.start <= range.end && range.start <= held.end;
            if meets {
                range = range.start.min(held.start)..range.end.max(held.end);
            }
            !meets && owner.strong_count() > 0
        });
        self.0.push((Arc::downgrade(&holder.0), range));
    }

    pub(super) fn unlock(&mut self, holder: &Holder, range: Range<u64>) {
        for (owner, held) in self.0.extract_if(.., |(owner, _)| holder.is(owner)).collect::<Vec<_>>() {
            let rest = [held.start..held.end.min(range.start), held.start.max(range.end)..held.end];
            self.0.extend(rest.into_iter().filter(|part| !part.is_empty()).map(|part| (owner.clone(), part)));
        }
    }

    pub(super) fn find(&self, asker: &Holder, range: Range<u64>) -> Option<Range<u64>> {
        let is_other = |owner: &Weak<Target>| !asker.is(owner) && owner.upgrade().is_some_and(|on| on == asker.0);
        let overlaps = |held: &Range<u64>| held.start < range.end && range.start < held.end;
        self.0.iter().find(|(owner, held)| is_other(owner) && overlaps(held)).map(|(_, held)| held.clone())
    }
}

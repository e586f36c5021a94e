//! Which value files to rewrite: a pure function of their sizes and estimated garbage.
//!
//! | Reason | Files |
//! |---|---|
//! | most of a file is dead | that file |
//! | all files together have too much garbage | the one with the largest share of it |
//! | a good part of a file has expired | that file |
//! | there are many small files | the smallest few |

use std::sync::Arc;

use crate::values::SealedFile;

/// Rewriting a file of which this share is dead costs so little that it is done at once.
const MOSTLY_DEAD_SHARE: f64 = 0.75;
/// With this many small files, the smallest few are merged. So each merge is of like sizes.
const MAX_SMALL_FILES: usize = 32;
const SMALL_FILES_PER_MERGE: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct ValuePicker {
    /// The share of all value files that is dead, if that is too much.
    pub(super) excessive_dead_share: Option<f64>,
    pub(super) small_file_bytes: u64,
    /// The most that a rewrite may add to the disk for a moment.
    pub(super) room_bytes: u64,
    pub(super) now_ms: u64,
}

impl ValuePicker {
    /// The files that are to become one, if any.
    pub(crate) fn pick(&self, files: &[Arc<SealedFile>]) -> Vec<Arc<SealedFile>> {
        let sound = || files.iter().filter(|file| file.damage(self.now_ms).is_none());
        let deadest =
            sound().filter(|file| self.is_worth_rewriting(file)).max_by(|a, b| dead_share(a).total_cmp(&dead_share(b)));
        if let Some(file) = deadest {
            return vec![file.clone()];
        }
        let mut small: Vec<_> = sound().filter(|file| file.meta.size() < self.small_file_bytes).collect();
        if small.len() < MAX_SMALL_FILES || self.small_file_bytes * SMALL_FILES_PER_MERGE as u64 > self.room_bytes {
            return Vec::new();
        }
        small.sort_by_key(|file| file.meta.size());
        small.into_iter().take(SMALL_FILES_PER_MERGE).cloned().collect()
    }

    pub(crate) fn is_worth_rewriting(&self, file: &SealedFile) -> bool {
        let least_share = self.excessive_dead_share.map_or(MOSTLY_DEAD_SHARE, |mean| mean.min(MOSTLY_DEAD_SHARE));
        let frees_enough = dead_share(file) >= least_share || file.meta.reclaim_at_ms <= self.now_ms;
        frees_enough && file.meta.data_bytes - file.dead_bytes() <= self.room_bytes
    }
}

fn dead_share(file: &SealedFile) -> f64 {
    file.dead_bytes() as f64 / file.meta.data_bytes as f64
}

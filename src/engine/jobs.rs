//! The kinds of background work, and how the log names them.

use std::fmt;

use crate::threads::Priority;

/// Within a priority, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    /// What is done each second, above all the sync of logged writes.
    Tick,
    PrepareLog,
    Prefault,
    /// Freeze a memtable that is not full, because the shared budget needs its memory.
    Freeze,
    DeleteObsolete,
    FindHiddenTables,
    /// It comes before a flush, since only garbage that has been measured holds a writer back.
    EstimateGarbage,
    EstimateValueGarbage,
    Flush,
    CollectValues,
    Compact,
}

impl Job {
    pub(super) const ALL: [Self; 11] = [
        Self::Tick,
        Self::PrepareLog,
        Self::Prefault,
        Self::Freeze,
        Self::DeleteObsolete,
        Self::FindHiddenTables,
        Self::EstimateGarbage,
        Self::EstimateValueGarbage,
        Self::Flush,
        Self::CollectValues,
        Self::Compact,
    ];

    pub(super) fn priority(self) -> Priority {
        match self {
            Self::Tick | Self::PrepareLog | Self::Prefault | Self::Freeze => Priority::Chore,
            Self::DeleteObsolete | Self::Flush | Self::FindHiddenTables => Priority::Flush,
            Self::EstimateGarbage | Self::EstimateValueGarbage => Priority::Flush,
            Self::CollectValues | Self::Compact => Priority::Compaction,
        }
    }

    /// Whether it frees disk space, or can lead to a job that does.
    pub(super) fn can_free_space(self) -> bool {
        self.priority() != Priority::Chore
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tick => "the check of each second",
            Self::PrepareLog => "creating the next log",
            Self::Prefault => "preparing memory",
            Self::Freeze => "freezing the memtable",
            Self::DeleteObsolete => "deleting obsolete files",
            Self::Flush => "a flush",
            Self::FindHiddenTables => "looking for deleted tables",
            Self::EstimateGarbage => "estimating garbage",
            Self::EstimateValueGarbage => "estimating garbage in value files",
            Self::CollectValues => "rewriting value files",
            Self::Compact => "a compaction",
        })
    }
}

/// Why a memtable was frozen.
#[derive(Clone, Copy)]
pub(super) enum FlushReason {
    Full,
    Requested,
    Memory,
    Garbage,
    Load,
    Close,
    Recovered,
}

impl fmt::Display for FlushReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "full",
            Self::Requested => "requested",
            Self::Memory => "the shared budget needs its memory",
            Self::Garbage => "it frees space",
            Self::Load => "a bulk load",
            Self::Close => "closing",
            Self::Recovered => "recovered from a log",
        })
    }
}

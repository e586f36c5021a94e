//! Reading a bulk load back from the tables that it wrote, one at a time.

use std::sync::Arc;

use super::cursor::explained;
use super::originals::Originals;
use crate::encoding::Entry;
use crate::engine::Engine;
use crate::env::{Access, FileName};
use crate::error::{Error, Result};
use crate::files::Files;
use crate::history::{Position, Segment, Source};
use crate::keys::{Direction, KeyRange, RangeTombstones};
use crate::table::{Purpose, Table, TableContext, TableMeta};
use crate::tree::{MergingIterator, Run};

#[derive(Clone)]
pub(super) struct Load {
    pub(super) engine: Arc<Engine>,
    pub(super) segment: Arc<Segment>,
    /// The position that it follows.
    pub(super) before: Position,
}

impl Load {
    pub(super) fn has_cleared(&self, keyspace: &KeyRange) -> bool {
        matches!(&self.segment.source, Source::Load { cleared } if cleared.iter().any(|range| range.encloses(keyspace)))
    }

    /// Gives each entry with its value. They are in key order, so the rows of the catalog come first.
    pub(super) fn for_each_entry<E: From<Error>>(
        &self,
        mut visit: impl FnMut(Entry<'_>, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let own = self.engine.context();
        // Compaction may have taken these tables, so they are opened apart.
        let context = TableContext::uncached(Files::read_only(own.files.folder().clone()), own.seed);
        let mut originals = Originals::new(context.clone());
        let explain = |error| explained(&self.engine, self.before, error);
        for &(name, _) in self.segment.files.iter().filter(|(name, _)| matches!(name, FileName::Table(_))) {
            let mut entries = open_table(&context, name).map_err(explain)?;
            while let Some(entry) = entries.entry() {
                match entry.pointer() {
                    Some(pointer) => visit(entry, &originals.read(pointer).map_err(explain)?)?,
                    None => visit(entry, entry.value())?,
                }
                entries.step().map_err(explain)?;
            }
        }
        Ok(())
    }
}

fn open_table(context: &Arc<TableContext>, name: FileName) -> Result<MergingIterator> {
    let meta = TableMeta::from_footer(&context.files.folder().open_file(name, Access::Read)?)?;
    let run = Run::new(0, vec![Table::new(context, meta)], RangeTombstones::default());
    let mut entries = MergingIterator::new(KeyRange::everything(), Direction::Forward);
    entries.add_run(&run, 0..1, Purpose::Background);
    entries.start(drop)?;
    Ok(entries)
}

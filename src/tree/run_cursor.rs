//! Walks some of a run's tables in one direction, keeping to the live part of each.

use std::ops::Range;
use std::sync::Arc;

use super::Run;
use crate::encoding::EntryOffsets;
use crate::error::Result;
use crate::keys::{Direction, KeyRange};
use crate::table::{Purpose, Table, TableCursor};

pub(super) struct RunCursor {
    run: Arc<Run>,
    /// The places in the run of the tables to walk.
    places: Range<usize>,
    direction: Direction,
    purpose: Purpose,
    /// The place of the table that `cursor` is in.
    place: usize,
    cursor: TableCursor,
    /// That table's live part, unless it is the whole.
    clip: Option<Box<KeyRange>>,
}

impl RunCursor {
    /// `places` is not empty.
    pub(super) fn new(run: Arc<Run>, places: Range<usize>, direction: Direction, purpose: Purpose) -> Self {
        let table = run.tables.get(places.start);
        let (cursor, clip) = (TableCursor::new(table, direction, purpose), live_part(table));
        Self { place: places.start, run, places, direction, purpose, cursor, clip }
    }

    #[inline(always)]
    pub(super) fn table_cursor(&self) -> &TableCursor {
        &self.cursor
    }

    pub(super) fn seek(&mut self, target: &[u8]) -> Result<Option<EntryOffsets>> {
        let before_target = match self.direction {
            _ if self.places.len() == 1 => self.places.start + usize::from(self.direction == Direction::Backward),
            Direction::Forward => self.run.tables.count_ending_by(target),
            Direction::Backward => self.run.tables.count_starting_before(target),
        };
        let position_before = self.position();
        if !self.enter(self.direction.landing(before_target.clamp(self.places.start, self.places.end))) {
            return Ok(None);
        }
        let found = match self.seek_in_table(target)? {
            None => self.enter_next_table()?,
            found => found,
        };
        // A merging iterator only seeks ahead. Keys that are out of order behind valid checksums
        // would have it go in circles.
        let has_advanced = || self.direction.orient(self.position().cmp(&position_before)).is_gt();
        if found.is_some() && position_before.is_some() && !has_advanced() {
            return Err(self.cursor.damaged("a key is out of order"));
        }
        Ok(found)
    }

    /// Puts the next entry in `current`, or returns false. Returning the entry would copy it through
    /// the stack several times, which makes a scan a third slower.
    #[inline(always)]
    pub(super) fn step(&mut self, current: &mut EntryOffsets) -> Result<bool> {
        match self.cursor.step_within_batch() {
            Some(found) => *current = *found,
            None => return self.step_to_next_batch(current),
        }
        if self.is_live(current) { Ok(true) } else { self.step_to_next_table(current) }
    }

    #[inline(never)]
    fn step_to_next_batch(&mut self, current: &mut EntryOffsets) -> Result<bool> {
        let found = self.cursor.step()?.filter(|found| self.is_live(found));
        let Some(found) = found else { return self.step_to_next_table(current) };
        *current = found;
        Ok(true)
    }

    #[inline(never)]
    fn step_to_next_table(&mut self, current: &mut EntryOffsets) -> Result<bool> {
        let Some(found) = self.enter_next_table()? else { return Ok(false) };
        *current = found;
        Ok(true)
    }

    #[inline(always)]
    fn is_live(&self, entry: &EntryOffsets) -> bool {
        self.clip.as_ref().is_none_or(|clip| !clip.is_behind(entry.key(self.cursor.buffer()), self.direction))
    }

    /// `None` if the current table has no live entry from `target` on.
    fn seek_in_table(&mut self, target: &[u8]) -> Result<Option<EntryOffsets>> {
        let range = self.run.tables.get(self.place).range();
        let is_ahead_of = |edge: &[u8]| self.direction.orient(target.cmp(edge));
        if is_ahead_of(range.far_edge(self.direction)).is_ge() {
            return Ok(None);
        }
        let near_edge = range.near_edge(self.direction);
        let target = if self.clip.is_some() && is_ahead_of(near_edge).is_lt() { near_edge } else { target };
        Ok(self.cursor.seek(target)?.filter(|found| self.is_live(found)))
    }

    #[inline(never)]
    fn enter_next_table(&mut self) -> Result<Option<EntryOffsets>> {
        // A clipped table may have no live entry at all.
        while self.enter(self.direction.step(self.place)) {
            let near_edge = self.run.tables.get(self.place).range().near_edge(self.direction).clone();
            if let Some(found) = self.seek_in_table(&near_edge)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// False if there is no such table to walk.
    fn enter(&mut self, place: usize) -> bool {
        let exists = self.places.contains(&place);
        if exists && place != self.place {
            let table = self.run.tables.get(place);
            self.cursor = TableCursor::new(table, self.direction, self.purpose);
            self.clip = live_part(table);
            self.place = place;
        }
        exists
    }

    /// The table, the block and the entry; `None` before the first seek.
    fn position(&self) -> Option<(usize, (usize, usize))> {
        Some((self.place, self.cursor.position()?))
    }
}

fn live_part(table: &Table) -> Option<Box<KeyRange>> {
    table.clip().map(|clip| Box::new(clip.range.clone()))
}

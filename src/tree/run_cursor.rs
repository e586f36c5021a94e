//! Walks some of a run's tables in one direction, keeping to the live part of each.

use std::ops::Range;
use std::sync::Arc;

use super::Run;
use crate::error::Result;
use crate::keys::{Direction, KeyRange, compare};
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
        let place = if direction == Direction::Forward { places.start } else { places.end - 1 };
        let table = run.tables.get(place);
        let (cursor, clip) = (TableCursor::new(table, direction, purpose), live_part(table));
        Self { place, run, places, direction, purpose, cursor, clip }
    }

    #[inline(always)]
    pub(super) fn table_cursor(&self) -> &TableCursor {
        &self.cursor
    }

    pub(super) fn seek(&mut self, target: &[u8]) -> Result<bool> {
        let position_before = self.position();
        // A merging iterator only seeks ahead, so the target is in the current table unless it lies past that.
        if self.is_past_table(target) {
            let before_target = match self.direction {
                Direction::Forward => self.run.tables.count_ending_by(target),
                Direction::Backward => self.run.tables.count_starting_before(target),
            };
            if !self.enter(self.direction.landing(before_target)) {
                return Ok(false);
            }
        }
        let is_found = self.seek_in_table(target)? || self.enter_next_table()?;
        // Keys that are out of order behind valid checksums would have the merging iterator go in circles.
        let has_advanced = || self.direction.orient(self.position().cmp(&position_before)).is_gt();
        if is_found && position_before.is_some() && !has_advanced() {
            return Err(self.cursor.damaged("a key is out of order"));
        }
        Ok(is_found)
    }

    #[inline(always)]
    pub(super) fn step(&mut self) -> Result<bool> {
        if self.cursor.step()? && self.is_live() { Ok(true) } else { self.enter_next_table() }
    }

    /// Whether the current entry is in the live part of its table.
    #[inline(always)]
    fn is_live(&self) -> bool {
        self.clip.as_ref().is_none_or(|clip| !clip.is_behind(self.cursor.key(), self.direction))
    }

    fn is_past_table(&self, target: &[u8]) -> bool {
        let far_edge = self.run.tables.get(self.place).range().far_edge(self.direction);
        self.direction.orient(compare(target, far_edge)).is_ge()
    }

    /// False if the current table has no live entry from `target` on.
    fn seek_in_table(&mut self, target: &[u8]) -> Result<bool> {
        let live_edge = self.clip.as_ref().map(|clip| &**clip.near_edge(self.direction));
        let target = live_edge.filter(|&edge| self.direction.orient(target.cmp(edge)).is_lt()).unwrap_or(target);
        Ok(self.cursor.seek(target)? && self.is_live())
    }

    #[inline(never)]
    fn enter_next_table(&mut self) -> Result<bool> {
        // A clipped table may have no live entry at all.
        while self.enter(self.direction.step(self.place)) {
            let near_edge = self.run.tables.get(self.place).range().near_edge(self.direction).clone();
            if self.seek_in_table(&near_edge)? {
                return Ok(true);
            }
        }
        Ok(false)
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

//! A run's list of tables, against a plain vector.

use fastrand::Rng;

use super::gauges::stored_runs;
use super::*;
use crate::keys::{KeyRange, SplitKey};
use crate::table::{Clip, Table};
use crate::tree::TableList;

const KEYS: u32 = 300;

/// Some keys are long and share their first bytes, which the list's indexes treat apart.
fn bound(number: u32) -> crate::Value {
    format!("{:02}{}{}", number / 10, "-".repeat(number as usize / 10 % 3 * 9), number % 10).as_bytes().into()
}

/// Stand-ins for tables, in order within `keys`. Some touch, and some leave gaps.
fn draw_tables(any: &Table, keys: Range<u32>, rng: &mut Rng) -> Vec<(Range<u32>, Table)> {
    let (mut tables, mut start) = (Vec::new(), keys.start);
    let longest = [1, 3, 40][rng.usize(..3)];
    loop {
        start += rng.u32(..=longest) * rng.u32(..2);
        let end = start + rng.u32(1..=longest);
        if end > keys.end {
            return tables;
        }
        let clip = Clip { range: KeyRange { start: bound(start), end: bound(end) }, data_bytes: rng.u64(..1000) };
        tables.push((start..end, any.with_clip(Some(clip))));
        start = end;
    }
}

fn assert_agrees(list: &TableList, expected: &[(Range<u32>, Table)], rng: &mut Rng) {
    let count = |holds: &dyn Fn(&Range<u32>) -> bool| expected.iter().filter(|(keys, _)| holds(keys)).count();
    assert_eq!((list.len(), list.iter().count()), (expected.len(), expected.len()));
    for (place, (listed, (_, table))) in list.iter().zip(expected).enumerate() {
        assert!(listed.is_same_part(table) && list.get(place).is_same_part(table));
    }
    assert_eq!(list.totals().data_bytes, expected.iter().map(|(_, table)| table.data_bytes()).sum::<u64>());
    for _ in 0..20 {
        let (start, end) = (rng.u32(..=KEYS), rng.u32(..=KEYS));
        let holder = expected.iter().find(|(keys, _)| keys.contains(&start)).map(|(_, table)| table.range());
        assert_eq!(list.table_for(&SplitKey::new(&bound(start))).map(Table::range), holder);
        assert_eq!(list.count_ending_by(&bound(start)), count(&|keys| keys.end <= start));
        assert_eq!(list.count_starting_before(&bound(start)), count(&|keys| keys.start < start));
        if start < end {
            let range = KeyRange { start: bound(start), end: bound(end) };
            let overlapping = expected.iter().map(|(_, table)| table.range()).filter(|other| other.overlaps(&range));
            assert!(list.overlapping(&range).map(Table::range).eq(overlapping));
        }
    }
}

#[test]
fn it_agrees_with_a_vector_through_any_splices() {
    let machine = Machine::new();
    open(&machine).ingest([("any", "row")]).unwrap();
    let any = stored_runs(&machine.disk())[0].tables.get(0).clone();

    for seed in seeds(0..30) {
        let mut rng = Rng::with_seed(seed);
        let (mut list, mut expected) = (TableList::default(), Vec::<(Range<u32>, Table)>::new());
        for _ in 0..40 {
            let first = rng.usize(..=expected.len());
            let most_removed = [0, 2, expected.len()][rng.usize(..3)];
            let places = first..expected.len().min(first + rng.usize(..=most_removed));
            let start = first.checked_sub(1).map_or(0, |before| expected[before].0.end);
            let end = expected.get(places.end).map_or(KEYS, |(keys, _)| keys.start);
            let added = if rng.u8(..4) == 0 { Vec::new() } else { draw_tables(&any, start..end, &mut rng) };

            let next = list.spliced(places.clone(), added.iter().map(|(_, table)| table.clone()).collect());
            assert_agrees(&list, &expected, &mut rng);
            expected.splice(places, added);

            let emptied = |table: &Table| {
                let clip = Clip { range: table.range().clone(), data_bytes: 0 };
                (table.data_bytes() % 10 == 1).then(|| table.with_clip(Some(clip)))
            };
            list = next.changed(emptied).unwrap_or(next);
            expected.iter_mut().for_each(|(_, table)| *table = emptied(table).unwrap_or(table.clone()));
        }
        assert_agrees(&list, &expected, &mut rng);
    }
}

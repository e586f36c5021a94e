//! The disk's blocks that a log takes ahead of its records.

use std::os::unix::fs::MetadataExt;

use crate::support::*;

#[test]
fn a_log_keeps_no_room_past_its_end_once_the_database_is_closed() {
    let (dir, db) = fresh(logged().write_buffer_size(4 * MIB));
    let spare_bytes = || -> u64 {
        let paths = std::fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
        let logs = paths.filter(|path| path.extension() == Some("log".as_ref())).map(|path| path.metadata().unwrap());
        logs.map(|log| (log.blocks() * 512).saturating_sub(log.len())).sum()
    };
    (0..3000).for_each(|number| db.put(key(number), noise(number, 900)).unwrap());
    eventually("the next log has its room", || spare_bytes() > 3 * MIB as u64);
    db.close().unwrap();
    assert!(spare_bytes() < MIB as u64);
}

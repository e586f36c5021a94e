//! Lines that are too long to be keys.

use crate::support::Sandbox;

/// A line of `length` bytes that differs from its like only in its last byte.
fn line(length: usize, last: char) -> String {
    format!("{}{last}\n", "x".repeat(length - 1))
}

#[test]
fn dedup_and_check_take_lines_of_any_length() {
    let sandbox = Sandbox::new();
    let lengths = [1, 65_535, 65_536, 75_000, 13 << 20];
    let first: String = lengths.map(|length| line(length, 'a')).concat();
    let second: String = lengths.map(|length| line(length, 'b')).concat();
    let both = format!("{first}{second}");
    assert!(sandbox.feed("dedup db", first.repeat(2)).text() == first);
    assert!(sandbox.feed("check db", &both).text() == first);
    assert!(sandbox.feed("dedup db", &both).text() == second);
    sandbox.feed("dedup db", &both).prints("");
}

#[test]
fn a_line_with_the_same_hash_is_another_line() {
    let sandbox = Sandbox::new();
    let long = line(75_000, 'a');
    sandbox.feed("dedup db", &long).ok();
    // No two lines are known to share a hash, so another line is put under this one's key.
    let (key, _) = sandbox.rows("db").remove(0);
    let rival = (key, vec![b'x'; 75_000]);
    sandbox.open("db").put(&rival.0, &rival.1).unwrap();

    assert!(sandbox.feed("dedup db", &long).text() == long);
    assert!(sandbox.rows("db").contains(&rival));
    sandbox.open("db").delete(&rival.0).unwrap();
    sandbox.feed("dedup db", &long).prints("");
}

#[test]
fn a_long_line_is_forgotten_after_the_ttl() {
    let sandbox = Sandbox::new();
    let long = line(75_000, 'a');
    sandbox.feed("dedup db --ttl 1ms", &long).ok();
    std::thread::sleep(std::time::Duration::from_millis(5));
    assert!(sandbox.feed("dedup db", &long).text() == long);
}

//! `check` and `dedup`.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};

use crate::support::{Sandbox, numbered, script_in_manual, utf16};

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n')
}

/// Lines that are not text, with many repeats, shared prefixes and trailing zeros.
fn random_lines(seed: u64, count: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut text = Vec::new();
    for _ in 0..count {
        text.extend(std::iter::repeat_n(b'p', rng.choice([1, 9, 10, 11, 21, 22]).unwrap()));
        text.extend((0..rng.usize(0..12)).map(|_| [0, 1, b'p', 0x80, 0xff][rng.usize(0..5)]));
        text.push(b'\n');
    }
    text
}

#[test]
fn dedup_equals_a_set_across_batches_and_runs() {
    let sandbox = Sandbox::new();
    let mut seen = HashSet::new();
    for (seed, count) in [(1, 2_000), (2, 1_200_000), (3, 2_000)] {
        let input = random_lines(seed, count);
        let expected = lines(&input).filter(|line| seen.insert(line.to_vec())).collect::<Vec<_>>().concat();
        assert!(sandbox.feed("dedup db", &input).ok().stdout == expected, "seed {seed}");
    }
}

#[test]
fn batches_that_are_mostly_stored_are_answered_in_input_order() {
    let sandbox = Sandbox::new();
    let scattered = || (0..1_300_000).map(|step: u32| step.wrapping_mul(2_654_435_761) >> 12);
    sandbox.feed("load db", numbered((0..1 << 20).filter(|number| number % 7 > 0))).ok();
    sandbox.write("asked", numbered(scattered()));
    let absent = numbered(scattered().filter(|number| number % 7 == 0));
    assert!(sandbox.run("check db asked --absent").ok().stdout == absent.as_bytes());
}

#[test]
fn check_equals_a_set_in_input_order() {
    let sandbox = Sandbox::new();
    let (stored, asked) = (random_lines(4, 20_000), random_lines(5, 20_000));
    sandbox.feed("load db", &stored).ok();
    let stored: HashSet<_> = lines(&stored).collect();
    for (option, wanted) in [("", true), ("--absent", false)] {
        let expected = lines(&asked).filter(|line| stored.contains(line) == wanted).collect::<Vec<_>>().concat();
        assert!(sandbox.feed(&format!("check db {option}"), &asked).ok().stdout == expected);
    }
}

#[test]
fn check_ends_with_the_filters_figures() {
    let sandbox = Sandbox::new();
    sandbox.feed("load db", numbered((0..=10_000).map(|n| 2 * n))).ok();
    let ran = sandbox.feed("check db", numbered((0..10_000).map(|n| 2 * n + 1))).prints("").says("10,000 absent");
    let figure = |label: &str| -> u32 {
        ran.stderr.split_once(label).unwrap().1.split(' ').next().unwrap().replace(',', "").parse().unwrap()
    };
    assert_eq!(figure("reads skipped: ") + figure("false positives: "), 10_000);
    assert!((20..300).contains(&figure("false positives: ")), "{}", ran.stderr);
}

#[test]
fn lines_are_printed_as_they_came() {
    let sandbox = Sandbox::new();
    sandbox.feed("dedup db", b"a\r\n\n\xff\xfe\0\na\n\n \nlast").prints(b"a\r\n\n\xff\xfe\0\n \nlast\n");
    sandbox.feed("check db", b"\xff\xfe\0\nlast\r\n").ok().says("--raw");
    let raw = b"\xff\xfe\0\nb\r\nb\n\n";
    sandbox.feed("dedup raw --raw", raw).prints(raw);
    sandbox.feed("load loaded --raw", raw).ok().says("4 keys");
    sandbox.feed("check loaded --raw", raw).prints(raw);
    sandbox.feed("dedup db --hex", "0x61\n0x62\n62\n").prints("0x62\n");
}

#[test]
fn lines_before_a_bad_one_are_answered() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.feed("dedup db --hex", "61\nzz\n62\n").fails("line 2").stdout, b"61\n");
    assert_eq!(sandbox.feed("check db --hex", "61\nzz\n").fails("line 2").stdout, b"61\n");
}

#[test]
fn a_slow_pipe_is_answered_line_by_line() {
    let sandbox = Sandbox::new();
    for command in ["dedup db", "check db"] {
        let mut conversation = sandbox.converse(command);
        assert_eq!(conversation.ask("a\n"), "a");
        assert_eq!(conversation.ask("b\nunfin"), "b");
        assert_eq!(conversation.ask("ished\n"), "unfinished");
        conversation.end();
    }
}

#[test]
fn a_line_is_remembered_without_a_clean_exit() {
    let sandbox = Sandbox::new();
    let mut conversation = sandbox.converse("dedup db");
    assert_eq!(conversation.ask("a\n"), "a");
    assert_eq!(conversation.ask("a\nb\n"), "b");
    conversation.child.kill().unwrap();
    conversation.child.wait().unwrap();
    sandbox.feed("dedup db", "a\nc\n").prints("c\n");
}

#[test]
fn an_interrupted_dedup_swallows_nothing() {
    let input = numbered(0..150_000);
    for (lines_read, kill) in [(1, true), (140_000, true), (150_000, true), (1, false), (100_000, false)] {
        let sandbox = Sandbox::new();
        sandbox.write("input", &input);
        let mut child = sandbox.command("dedup db input").spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let mut printed = String::new();
        for _ in 0..lines_read {
            output.read_line(&mut printed).unwrap();
        }
        if kill {
            child.kill().unwrap();
            output.read_to_string(&mut printed).unwrap();
        } else {
            printed.push_str(str::from_utf8(output.buffer()).unwrap());
        }
        drop(output);
        child.wait().unwrap();
        let again = sandbox.run("dedup db input").text();
        assert!(input.starts_with(&printed) && input.ends_with(&again));
        assert!(printed.len() + again.len() >= input.len(), "after {lines_read} lines");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn lines_left_unread_in_the_pipe_are_not_remembered() {
    let sandbox = Sandbox::new();
    sandbox.write("input", "a\nb\n");
    let mut child = sandbox.command("dedup db input").spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    assert!(child.wait().unwrap().success());
    assert!(sandbox.run("dedup db input").text().ends_with("b\n"));
}

#[test]
fn a_parent_may_wait_before_it_reads() {
    let sandbox = Sandbox::new();
    sandbox.write("input", "a\n");
    let mut child = sandbox.command("dedup db input").spawn().unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(child.wait_with_output().unwrap().stdout, b"a\n");
    sandbox.run("dedup db input").prints("");
}

#[test]
fn dedup_forgets_after_the_ttl() {
    for count in [3, 200_000] {
        let sandbox = Sandbox::new();
        let input = numbered(0..count);
        sandbox.write("input", &input);
        assert!(sandbox.run("dedup db input --keyspace k --ttl 1ms").text() == input);
        std::thread::sleep(std::time::Duration::from_millis(5));
        assert!(sandbox.run("dedup db input --keyspace k --ttl 1day").text() == input);
        sandbox.run("dedup db input --keyspace k --no-sync").prints("");
        sandbox.run("scan db").prints("");
    }
}

#[test]
fn mark_answers_every_line_as_it_arrives() {
    let sandbox = Sandbox::new();
    sandbox.run("put db a 1").ok();
    let mut conversation = sandbox.converse("check db --mark --comment #");
    assert_eq!(conversation.ask("b\n"), "absent\tb");
    assert_eq!(conversation.ask("a\n"), "stored\ta");
    assert_eq!(conversation.ask("\n"), "skipped\t");
    assert_eq!(conversation.ask("# a\n"), "skipped\t# a");
    conversation.end();
    sandbox.feed("check db --mark", "b\r\na\n\na").prints("absent\tb\r\nstored\ta\nskipped\t\nstored\ta\n");
}

#[test]
fn lines_may_end_with_nul() {
    let sandbox = Sandbox::new();
    sandbox.feed("dedup db -z", "a\nb\0c\r\0a\nb\0c").prints("a\nb\0c\r\0c\0");
    sandbox.feed("check db --null", "a\0a\nb\0").prints("a\nb\0");
    sandbox.feed("check db --null --mark", "a\0c\0").prints("absent\ta\0stored\tc\0");
    sandbox.feed("load loaded --null", "a\nb\0c\r\0c\0").ok();
    assert_eq!(sandbox.rows("loaded"), sandbox.rows("db"));
}

#[test]
fn comments_are_no_part_of_a_key() {
    let sandbox = Sandbox::new();
    let list = "// Title\na // why\n  // indented\nhttp://b\na\n";
    sandbox.feed("dedup db --comment //", list).prints("a // why\nhttp://b\n");
    sandbox.run("scan db --keys-only").prints("a\nhttp://b\n");
    sandbox.feed("check db --comment // --absent", list).prints("").says("3 stored");
}

#[test]
fn text_that_is_invalid_in_its_encoding_is_an_error() {
    let sandbox = Sandbox::new();
    let ran = sandbox.feed("dedup db --encoding shift_jis", b"a\n\x81\n\x82\n").fails("not valid Shift_JIS");
    assert_eq!(ran.says("line 2").stdout, b"a\n");
    let whole = utf16("\u{feff}a\n\u{fffd}", u16::to_le_bytes);
    sandbox.feed("load cut", &whole[..whole.len() - 1]).fails("not valid UTF-16LE");
    sandbox.feed("dedup db", whole).prints("\u{fffd}\n");
}

#[cfg(unix)]
#[test]
fn the_manual_remembers_lines_only_once_their_consumer_has_succeeded() {
    let sandbox = Sandbox::new();
    let with_consumer = |consumer| sandbox.shell(&format!("fetch() {{ {consumer}; }}\n{}", script_in_manual("fetch")));
    sandbox.write("urls.txt", "a\nb\na\n");
    with_consumer("cat >/dev/null; false").exits(1);
    with_consumer("cat").prints("a\nb\n");
    sandbox.write("urls.txt", "b\nc\n");
    with_consumer("cat").prints("c\n");
    with_consumer("cat").prints("");
}

#[test]
fn dedup_mentions_a_first_line_that_may_be_the_whole_file() {
    let sandbox = Sandbox::new();
    sandbox.feed("dedup db", "a\rb\ra").prints("a\rb\ra\n").says("carriage return");
    assert_eq!(sandbox.feed("dedup db", "a\n  indented\n").ok().stderr, "");
}

#[cfg(unix)]
#[test]
fn dedup_remembers_nothing_that_a_closed_output_would_swallow() {
    let sandbox = Sandbox::new();
    sandbox.write("lines", "a\nb\n");
    // The second is how Python's `subprocess.DEVNULL` opens it.
    for redirection in [">&-", "1<>/dev/null"] {
        sandbox.shell(&format!("nopedb dedup seen lines {redirection}")).fails("closed").says("--quiet");
        assert!(!sandbox.path("seen").exists());
    }
    sandbox.shell("nopedb dedup seen lines >/dev/null").ok();
    sandbox.shell("echo c | nopedb dedup seen --quiet >&-").ok();
    sandbox.feed("dedup seen --quiet", "d\n").prints("");
    sandbox.feed("dedup seen", "a\nb\nc\nd\ne\n").prints("e\n");
}

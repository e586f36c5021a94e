//! `filter build`, `filter export` and `filter check`.

use std::fs;

use nopedb::filter::{BloomFilter, CountingBloomFilter, RibbonFilter};

use crate::support::{Sandbox, numbered};

fn ribbon_bytes(keys: impl IntoIterator<Item: AsRef<[u8]>>, rate: f64) -> Vec<u8> {
    RibbonFilter::from_keys(keys, rate).unwrap().to_bytes()
}

fn read(sandbox: &Sandbox, name: &str) -> Vec<u8> {
    fs::read(sandbox.path(name)).unwrap()
}

#[test]
fn a_built_filter_holds_every_line_and_few_others() {
    let sandbox = Sandbox::new();
    let listed = numbered((0..20_000).rev());
    sandbox.write("list", &listed);
    sandbox.run("filter build out list --rate 1%").prints("").says("wrote out: 20,000 keys in");
    assert_eq!(read(&sandbox, "out"), ribbon_bytes(listed.lines(), 0.01));
    sandbox.run("filter check out list").prints(&listed).says("20,000 maybe present, 0 absent");
    sandbox.run("filter check out list --absent").prints("");

    let others = numbered(20_000..40_000);
    let passed = sandbox.feed("filter check out", &others).text().lines().count();
    let refused = sandbox.feed("filter check out --absent", &others).text().lines().count();
    assert!((140..260).contains(&passed), "{passed}");
    assert_eq!(passed + refused, 20_000);
}

#[test]
fn lines_are_read_as_other_commands_read_them() {
    let sandbox = Sandbox::new();
    let expected = ribbon_bytes(["a", "b"], 1e-9);
    let inputs = [
        ("", "\u{feff}a\r\n\r\nb\r\na"),
        ("--comment #", "# list\na # first\nb\n"),
        ("--null", "a\0b\0"),
        ("--hex", "61\n62\n"),
    ];
    for (options, input) in inputs {
        sandbox.feed(&format!("filter build out --rate 1e-9 {options}"), input).ok();
        assert_eq!(read(&sandbox, "out"), expected, "{options}");
        sandbox.feed(&format!("filter check out --absent {options}"), input).prints("");
    }
}

#[test]
fn a_table_or_json_gives_its_keys_and_not_its_lines() {
    let sandbox = Sandbox::new();
    let expected = ribbon_bytes(["a", "b"], 1e-9);
    sandbox.write("users.csv", "email,name\na,Ada\n\"b\",Bo\n");
    sandbox.write("users.jsonl", "{\"id\":\"a\"}\n{\"id\":\"b\"}\n");
    for arguments in ["users.csv", "users.csv --key email", "users.jsonl --key id"] {
        sandbox.run(&format!("filter build out --rate 1e-9 {arguments}")).ok().says("2 keys");
        assert_eq!(read(&sandbox, "out"), expected, "{arguments}");
    }

    sandbox.feed("filter build out --rate 1e-9", "a,1\nb,2\n").fails("looks like a row with columns");
    sandbox.feed("load db", "c\n").ok();
    sandbox.feed("filter build out --rate 1e-9", sandbox.run("dump db").text()).fails("it is a dump");
    assert_eq!(read(&sandbox, "out"), expected);
    sandbox.feed("filter build out --rate 1e-9 --format lines", "a,1\nb,2\n").ok();
    assert_eq!(read(&sandbox, "out"), ribbon_bytes(["a,1", "b,2"], 1e-9));
}

#[test]
fn an_empty_input_gives_a_filter_that_holds_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run("filter build out --rate 0.5").ok().says("0 keys");
    sandbox.feed("filter check out", numbered(0..100)).prints("");
}

#[test]
fn an_export_holds_the_live_keys_of_one_keyspace() {
    let sandbox = Sandbox::new();
    sandbox.feed("load db", "a\nb\nc\n").ok();
    sandbox.feed("load db --keyspace other", "x\n").ok();
    sandbox.run("delete db b").ok();
    sandbox.run("filter export db out --rate 1e-9").ok().says("2 keys");
    assert_eq!(read(&sandbox, "out"), ribbon_bytes(["a", "c"], 1e-9));
    sandbox.run("filter export db out --rate 1e-9 --keyspace other").ok();
    assert_eq!(read(&sandbox, "out"), ribbon_bytes(["x"], 1e-9));

    sandbox.run("filter export db out --rate 1% --keyspace typo").fails("no keyspace \"typo\"");
    sandbox.run("filter export missing out --rate 1%").fails("missing");
    assert!(!sandbox.path("missing").exists());
}

#[test]
fn lines_too_long_to_be_keys_are_held_too() {
    let sandbox = Sandbox::new();
    let line = "x".repeat(100_000) + "\n";
    sandbox.feed("filter build built --rate 1e-9", &line).ok();
    sandbox.feed("dedup db", &line).ok();
    sandbox.run("filter export db exported --rate 1e-9").ok();
    for name in ["built", "exported"] {
        sandbox.feed(&format!("filter check {name}"), format!("{line}y{line}")).prints(&line);
    }
}

#[test]
fn check_takes_every_type_of_filter_and_refuses_a_damaged_one() {
    let sandbox = Sandbox::new();
    let mut bloom = BloomFilter::with_rate(10, 1e-6).unwrap();
    bloom.insert("a");
    let mut counting = CountingBloomFilter::with_rate(10, 1e-6).unwrap();
    counting.insert("a");
    for bytes in [ribbon_bytes(["a"], 1e-6), bloom.to_bytes(), counting.to_bytes()] {
        sandbox.write("whole", &bytes);
        sandbox.feed("filter check whole", "b\na\n").prints("a\n");
        sandbox.feed("filter check whole --absent", "b\na\n").prints("b\n");
        sandbox.write("cut", &bytes[..bytes.len() - 1]);
        let ran = sandbox.feed("filter check cut --absent", "a\n").fails("cut: not a valid").says("cut short");
        assert_eq!(ran.stdout, b"");
    }
    for content in ["", "a list\n"] {
        sandbox.write("text", content);
        sandbox.run("filter check text").fails("text: not a filter file");
    }
    sandbox.run("filter check missing").fails("missing: cannot open");
}

#[test]
fn check_answers_a_line_while_its_input_is_open() {
    let sandbox = Sandbox::new();
    sandbox.write("filter", ribbon_bytes(["a", "c"], 1e-9));
    let mut check = sandbox.converse("filter check filter");
    assert_eq!(check.ask("a\n"), "a");
    assert_eq!(check.ask("b\nc\n"), "c");
    check.end();
}

#[test]
fn a_failed_build_leaves_the_folder_as_it_was() {
    let sandbox = Sandbox::new();
    sandbox.write("out", "old");
    fs::create_dir(sandbox.path("folder")).unwrap();
    sandbox.feed("filter build out --rate 1% --hex", "61\nzz\n").fails("line 2");
    sandbox.feed("filter build out --rate 1e-30", "a\n").fails("cannot reach");
    sandbox.run("filter build out --rate 1").fails("above 0 and below 1");
    sandbox.run("filter build out missing --rate 1%").fails("cannot open missing");
    sandbox.run("filter build out ./out --rate 1%").fails("both the input and the output");
    sandbox.run("filter build folder --rate 1%").fails("not a regular file");
    sandbox.run("filter build nowhere/out --rate 1%").fails("its folder does not exist");
    sandbox.run("filter build - --rate 1%").fails("not to standard output");
    assert_eq!(read(&sandbox, "out"), b"old");
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 2);
}

#[cfg(unix)]
#[test]
fn a_file_is_replaced_in_one_step_and_keeps_its_links_and_mode() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let sandbox = Sandbox::new();
    let mode = |name| fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o777;
    sandbox.write("out", "old");
    sandbox.feed("filter build new --rate 1%", "a\n").ok();
    assert_eq!(mode("new"), mode("out"));

    fs::set_permissions(sandbox.path("out"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("out", sandbox.path("link")).unwrap();
    let earlier_reader = fs::File::open(sandbox.path("out")).unwrap();
    sandbox.feed("filter build link --rate 1%", "a\n").ok();
    assert_eq!(std::io::read_to_string(earlier_reader).unwrap(), "old");
    assert_eq!(read(&sandbox, "out"), ribbon_bytes(["a"], 0.01));
    assert_eq!(mode("out"), 0o640);
}

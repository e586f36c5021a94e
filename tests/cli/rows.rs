//! `put`, `get`, `scan` and `count`.

use crate::support::{Sandbox, awkward_rows, numbered};

#[test]
fn one_key_comes_and_goes() {
    let sandbox = Sandbox::new();
    sandbox.run("put db a -1").prints("");
    sandbox.run("get db a").prints("-1\n");
    sandbox.run("get db a --no-newline").prints("-1");
    sandbox.run("delete db a").prints("");
    sandbox.run("delete db a").prints("");
    assert!(sandbox.run("get db a").exits(1).says("not found").stdout.is_empty());
}

#[test]
fn hex_spells_any_bytes() {
    let sandbox = Sandbox::new();
    sandbox.run("put db --hex 0x00ff 1B00").ok();
    sandbox.run("put db --hex 0x 0x").ok();
    sandbox.run("get db --hex 00FF").prints("0x1B00\n");
    sandbox.run("scan db --hex").prints("0x\t0x\n0x00FF\t0x1B00\n");
    sandbox.run("scan db").prints(b"\t\n\0\xff\t\x1b\0\n");
    sandbox.run("get db --hex 0xF").fails("odd number of digits");
    sandbox.run("put new --hex zz 00").fails("not hexadecimal");
    assert!(!sandbox.path("new").exists());
}

#[test]
fn keyspaces_are_separate_and_a_mistyped_one_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.run("put db --keyspace users a 1").ok();
    sandbox.run("get db --keyspace users a").prints("1\n");
    sandbox.run("get db a").exits(1);
    for command in ["get db a", "delete db a", "explain db a", "scan db", "count db", "check db", "dump db"] {
        sandbox.run(&format!("{command} --keyspace usres")).fails(r#"the keyspaces are "default", "users""#);
    }
}

#[test]
fn put_stores_a_lifetime() {
    let sandbox = Sandbox::new();
    sandbox.run("put db a 1 --ttl 1day").ok();
    assert!(sandbox.run("dump db").text().contains("expires_unix_ms"));
    sandbox.run("put db a 1 --ttl 0s").fails("above zero");
}

#[test]
fn scan_and_count_combine_their_bounds() {
    let sandbox = Sandbox::new();
    sandbox.feed("load db", b"a\nb1\nb2\nb3\nc\n\xff\n\xff\xff\n").ok();
    let cases: [(&str, &[u8]); 8] = [
        ("--prefix b", b"b1\nb2\nb3\n"),
        ("--from b2 --to c", b"b2\nb3\n"),
        ("--prefix b --from b2", b"b2\nb3\n"),
        ("--prefix b --from a --to b3", b"b1\nb2\n"),
        ("--prefix b --to z --reverse --limit 2", b"b3\nb2\n"),
        ("--from c --to a", b""),
        ("--limit 0", b""),
        ("--hex --prefix ff --from 00", b"0xFF\n0xFFFF\n"),
    ];
    for (bounds, expected) in cases {
        sandbox.run(&format!("scan db --keys-only {bounds}")).prints(expected);
        if !bounds.contains("--limit") {
            let rows = expected.iter().filter(|&&byte| byte == b'\n').count();
            sandbox.run(&format!("count db {bounds}")).prints(format!("{rows}\n"));
        }
    }
}

#[test]
fn count_prints_the_live_keys_in_digits_only() {
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        sandbox.feed("load db", numbered(0..1_235)).ok();
    }
    sandbox.run("delete db key0000007").ok();
    sandbox.run("count db").prints("1234\n");
}

#[test]
fn put_takes_the_exact_bytes_of_standard_input() {
    let sandbox = Sandbox::new();
    for value in [b"\x1f\x8b\0\r\n\n".as_slice(), b"\xef\xbb\xbfa", b""] {
        sandbox.feed("put db a", value).ok();
        sandbox.run("get db a -n").prints(value);
    }
    sandbox.feed("put db --hex 61", "0xCAFE\n").ok();
    sandbox.run("get db a -n").prints(b"\xca\xfe");
    sandbox.feed("put db a -", "unread").ok();
    sandbox.run("get db a").prints("-\n");
}

#[test]
fn scan_prints_json_or_nul_ended_rows() {
    let sandbox = Sandbox::new();
    sandbox.run("put db --hex 610A 0x09").ok();
    sandbox.run("put db --hex FF 62").ok();
    sandbox
        .run("scan db --json")
        .prints("{\"key\":\"a\\n\",\"value\":\"\\t\"}\n{\"key_hex\":\"0xFF\",\"value\":\"b\"}\n");
    sandbox.run("scan db --json --keys-only --reverse --limit 1").prints("{\"key_hex\":\"0xFF\"}\n");
    sandbox.run("scan db --null --keys-only").prints(b"a\n\0\xff\0");
}

#[test]
fn the_json_of_scan_loads_back_whole() {
    let sandbox = Sandbox::new();
    sandbox.open("db").ingest(awkward_rows()).unwrap();
    sandbox.run("put db lease 1 --ttl 1day").ok();
    let rows = sandbox.run("scan db --json").text();
    assert!(rows.contains("expires_unix_ms"));
    sandbox.feed("load copy --format jsonl", rows).ok();
    assert!(sandbox.run("dump copy").text() == sandbox.run("dump db").text());
}

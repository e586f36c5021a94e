//! `put`, `get`, `delete` and `scan`.

use crate::support::Sandbox;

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
    for command in ["get db a", "delete db a", "explain db a", "scan db", "check db", "dump db"] {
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
fn scan_combines_its_bounds() {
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
    }
}

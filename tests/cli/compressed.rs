//! Compressed input.

use std::io::Read;

use crate::support::{Sandbox, numbered, utf16};

const EXTENSIONS: [&str; 3] = ["gz", "zst", "xz"];
const LIST: &str = "a.example\nb.example\n";

fn compress(extension: &str, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    let mut encoder: Box<dyn Read> = match extension {
        "gz" => Box::new(flate2::read::GzEncoder::new(content, flate2::Compression::fast())),
        "zst" => Box::new(zstd::stream::read::Encoder::new(content, 1).unwrap()),
        _ => Box::new(liblzma::read::XzEncoder::new(content, 0)),
    };
    let mut packed = Vec::new();
    encoder.read_to_end(&mut packed).unwrap();
    packed
}

#[test]
fn a_list_is_unpacked_by_name_and_on_standard_input() {
    for extension in EXTENSIONS {
        let sandbox = Sandbox::new();
        let (name, packed) = (format!("list.txt.{extension}"), compress(extension, LIST));
        sandbox.write(&name, &packed);
        sandbox.write("unnamed", &packed);
        for (db, file) in [("a", name.as_str()), ("b", "unnamed"), ("c", "-")] {
            sandbox.feed(&format!("load {db} {file}"), &packed).ok();
            sandbox.run(&format!("scan {db} --keys-only")).prints(LIST);
            sandbox.feed(&format!("check {db} {file}"), &packed).prints(LIST);
            sandbox.feed(&format!("dedup {db} {file} --keyspace seen"), &packed).prints(LIST);
        }
    }
}

#[test]
fn the_inner_extension_and_encoding_still_count() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.CSV.GZ", compress("gz", utf16("\u{feff}id,name\r\n1,Zoë\r\n", u16::to_le_bytes)));
    sandbox.run("load db rows.CSV.GZ").ok();
    sandbox.run("scan db").prints("1\tZoë\n");
    sandbox.feed("load copy", compress("zst", sandbox.run("dump db").text())).ok();
    assert_eq!(sandbox.rows("copy"), sandbox.rows("db"));
}

#[test]
fn joined_streams_are_read_whole() {
    for extension in EXTENSIONS {
        let joined = [compress(extension, "a\n"), compress(extension, "b\n")].concat();
        Sandbox::new().feed("dedup db", joined).prints("a\nb\n");
    }
    let skippable_frame = b"\x50\x2a\x4d\x18\x01\0\0\0x".as_slice();
    Sandbox::new().feed("dedup db", [skippable_frame, &compress("zst", LIST)].concat()).prints(LIST);
}

#[test]
fn a_stream_cut_at_any_byte_loads_nothing() {
    let sandbox = Sandbox::new();
    for extension in EXTENSIONS {
        let packed = compress(extension, LIST);
        for length in 0..packed.len() {
            sandbox.write(&format!("list.{extension}"), &packed[..length]);
            sandbox.run(&format!("load db list.{extension}")).exits(2);
        }
        let packed = compress(extension, numbered(0..100_000));
        sandbox.feed("load db", &packed[..packed.len() - 1]).fails("cut short");
    }
    assert!(!sandbox.path("db").exists());
}

#[test]
fn a_cut_stream_gives_no_part_of_a_line() {
    let list = numbered(0..100_000);
    for extension in EXTENSIONS {
        let packed = compress(extension, &list);
        let printed = Sandbox::new().feed("dedup db", &packed[..packed.len() / 2]).fails("cut short").stdout;
        assert!(!printed.is_empty() && list.as_bytes().starts_with(&printed));
    }
}

#[test]
fn a_damaged_stream_loads_nothing() {
    let mut packed = compress("gz", LIST);
    let checksum_at = packed.len() - 8;
    packed[checksum_at] ^= 1;
    Sandbox::new().feed("load db", packed).fails("the gzip stream cannot be unpacked");
}

#[test]
fn archives_and_other_compressions_are_refused() {
    let tar = [b"list.txt".as_slice(), &[0; 249], b"ustar\x0000", &[0; 247], LIST.as_bytes()].concat();
    let cases = [
        (b"PK\x03\x04\x14\0\0\0".to_vec(), "unzip -p"),
        (b"BZh91AY&SY\x01\x02".to_vec(), "bzip2 -dc"),
        (compress("gz", tar), "tar -xOf"),
        (compress("gz", compress("gz", LIST)), "compressed twice"),
    ];
    let sandbox = Sandbox::new();
    sandbox.run("put db a 1").ok();
    for (content, cure) in cases {
        for command in ["load db", "check db", "dedup db"] {
            sandbox.feed(command, &content).fails(cure);
        }
    }
    sandbox.write("list.gz", "<html>Not found</html>\n");
    sandbox.run("load db list.gz").fails("named as compressed");
    sandbox.run("scan db").prints("a\t1\n");
}

#[test]
fn text_and_raw_bytes_that_start_like_a_signature_stay_as_they_are() {
    let sandbox = Sandbox::new();
    sandbox.feed("dedup db", "BZh9 is a word\nPK\n").prints("BZh9 is a word\nPK\n");
    sandbox.feed("dedup db --raw", b"\x1f\x8b\x08\n").prints(b"\x1f\x8b\x08\n");
}

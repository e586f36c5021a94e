//! `load` of JSON Lines and JSON arrays.

use crate::support::{Sandbox, assert_reads, assert_refused};

#[test]
fn json_fields_are_stored_as_written() {
    let sandbox = Sandbox::new();
    let lines = [
        r#"{"id": "007", "v": "a\n\u00e9", "other": 1}"#,
        "",
        r#"{"v": 1.50, "ID": 12345678901234567890123}"#,
        r#"{"id": true, "v": {"b": [1, null]}}"#,
    ];
    sandbox.write("rows.JSONL", format!("\u{feff}{}", lines.join("\r\n")));
    sandbox.run("load db rows.JSONL --key id --value v").ok();
    sandbox.run("scan db").prints("007\ta\né\n12345678901234567890123\t1.50\ntrue\t{\"b\": [1, null]}\n");
}

#[test]
fn bad_json_gives_its_line_and_cause() {
    let cases: [(&[u8], &str); 7] = [
        (br#"{"name": 1, "age": 2}"#, r#"no field "key" for --key; the fields are "name", "age""#),
        (br#"{"key": null}"#, "is null"),
        (br#"{"key": 1, "key": 2}"#, "both field 1 and field 2"),
        (br#"{"key": "a",}"#, "trailing comma"),
        (br#"{"key": "\ud800"}"#, "bad JSON"),
        (b"[", "jq -c"),
        (b"{\"key\": \"\xe9\"}", "--encoding"),
    ];
    for (line, cause) in cases {
        let input = [b"{\"key\": \"a\"}\n", line].concat();
        Sandbox::new().feed("load db --format jsonl", input).fails("line 2").says(cause);
    }
}

const ARRAY: &str = "[\n  {\"key\": \"a\", \"value\": \"1\"},\n  {\"key\": \"b\", \"value\": null}\n]\n";

#[test]
fn objects_read_alike_however_they_are_laid_out() {
    let layouts = [
        ARRAY,
        r#"[{"key":"a","value":1},{"key":"b"}]"#,
        "{\"key\":\"a\",\"value\":1}\n{\"key\":\"b\",\"value\":null}\n",
        "{\r\n  \"key\": \"a\",\r\n  \"value\": 1\r\n}\r\n{\r\n  \"key\": \"b\"\r\n}\r\n",
    ];
    for content in layouts {
        assert_reads("array.json", content, "", "a\t1\nb\t\n");
        assert_reads("unnamed", content, "--key key", "a\t1\nb\t\n");
        assert_refused("unnamed", content, "", &["line 1", "--format jsonl"]);
    }
    assert_reads("empty.json", "[]", "", "");
}

#[test]
fn strings_and_numbers_are_keys() {
    assert_reads("strings.json", "[\"a.example\", \"b.example\"]\n", "", "a.example\t\nb.example\t\n");
    assert_reads("mixed.jsonl", "\"a\\u00e9\"\n1.50\n", "", "1.50\t\naé\t\n");
    assert_refused("strings.json", r#"["a"]"#, "--key id", &["item 1", "not an object"]);
}

#[test]
fn a_bad_array_gives_its_item_and_cause() {
    let cases: [(&[u8], &str); 6] = [
        (br#"["a", null]"#, "expected an object"),
        (br#"["a", ["b"]]"#, "expected an object"),
        (br#"["a", {"name": 1}]"#, "no field \"key\""),
        (b"[\"a\",\n]", "trailing comma at line 2"),
        (b"[\"a\"]\n[\"b\"]", "trailing characters at line 2"),
        (b"[\"a\", \"\xe9\"]", "--encoding"),
    ];
    for (content, cause) in cases {
        assert_refused("a.json", content, "", &["item 2", cause]);
    }
}

#[test]
fn an_array_cut_at_any_byte_is_refused() {
    for length in 0..ARRAY.trim_end().len() {
        assert_refused("a.json", &ARRAY[..length], "", &["cut short"]);
    }
}

//! `load` of CSV and TSV.

use crate::support::{assert_reads, assert_refused, utf16};

const NAMED: &str = "--key id --value name";
const CLEAN: &str = "id,name,city\n007,\"Lovelace, Ada\",London\n8,Zoë,Oslo\n";
const ROWS: &str = "007\tLovelace, Ada\n8\tZoë\n";

#[test]
fn a_table_reads_alike_however_it_was_saved() {
    let tabs = "id\tname\tcity\r\n007\tLovelace, Ada\tLondon\r\n8\tZoë\tOslo\r\n";
    let semicolons = tabs.replace('\t', ";");
    let saved: [Vec<u8>; 14] = [
        CLEAN.into(),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', ",\n").into(),
        CLEAN.replace('\n', "\n\n,,\n  \n").into(),
        CLEAN.replace("id,name", " ID , Name ").into(),
        format!("\u{feff}{CLEAN}").into(),
        tabs.replace('\t', "|").into(),
        format!("sep=|\n{}", tabs.replace('\t', "|")).into(),
        "id, name, city\n007, \"Lovelace, Ada\", London\n8, Zoë, Oslo\n".into(),
        "\"id\" ,\"name\",city\n\"007\"  ,\"Lovelace, Ada\" ,London\n8,Zoë,\"Oslo\" \n".into(),
        tabs.into(),
        utf16(&format!("\u{feff}{tabs}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{semicolons}"), u16::to_be_bytes),
    ];
    for content in saved {
        assert_reads("staff.csv", &content, NAMED, ROWS);
        assert_reads("staff.csv", &content, "", ROWS).says("--key and --value choose others");
    }
    for name in ["staff.CSV", "staff.Tsv", "staff.csv "] {
        assert_reads(name, CLEAN, NAMED, ROWS);
    }
}

#[test]
fn titles_are_skipped_only_when_a_column_is_named() {
    let titles = ["Staff list,,\n,,\n", "Staff, all sites\n", "# Exported: May 1, 2026\nid\n\n", "# Has id, name\n"];
    for title in titles {
        let content = format!("{title}{CLEAN}");
        assert_reads("a.csv", &content, NAMED, ROWS).says("skipped");
        assert_reads("a.csv", &content, "--key name", "Lovelace, Ada\t\nZoë\t\n");
        assert_refused("a.csv", &content, "", &["line 1", "--key"]);
    }
    assert_reads("a.csv", "Exported,2026\nid,name\n1,a\n", "--key id", "1\t\n");
    assert_reads("a.csv", "Staff, all sites\n\nid,name\n1,a\n", "--key id", "1\t\n");
}

#[test]
fn a_first_row_that_may_be_data_is_no_header() {
    let numbers = ["1,a", "a,-1.5", "2026-01-02,a", "192.0.2.1", "00112233445566778899aabbccddeeff"];
    let addresses = ["ada@example.com,Ada", "http://a.example/,a", "a.example"];
    for row in numbers.into_iter().chain(addresses) {
        assert_refused("a.csv", format!("{row}\n{row}\n"), "", &[row, "--no-header", "--header"]);
    }
    let years = "country,2025,2026\nNO,1,2\n";
    assert_reads("a.csv", years, "--header", "NO\t1\n");
    assert_reads("a.csv", years, "--key country --value 2026", "NO\t2\n");
    assert_reads("a.csv", years, "--header --key 2026", "2\t\n");
}

#[test]
fn fields_are_stored_as_written() {
    let content = "id,name\n 1 ,\"two\r\nlines, \"\"quoted\"\"\"\n1e3,5\" nail\n2,\n";
    assert_reads("a.csv", content, NAMED, " 1 \ttwo\r\nlines, \"quoted\"\n1e3\t5\" nail\n2\t\n")
        .says("key \" 1 \" is taken");
    assert_reads("a.csv", "id,name\n1,\"a \" \n", NAMED, "1\ta \n");
    let long = "é\"".repeat(400_000);
    let content = format!("id,name\n1,\"{}\"\n2,x", long.replace('"', "\"\""));
    assert_reads("a.csv", content, NAMED, &format!("1\t{long}\n2\tx\n"));
}

#[test]
fn columns_have_defaults() {
    assert_reads("a.csv", "n,Value,Key\n1,2,3\n", "", "3\t2\n");
    assert_reads("a.csv", CLEAN, "--key city", "London\t\nOslo\t\n").says("values are empty");
    assert_reads("a.csv", "email\na@b\n", "", "a@b\t\n");
    assert_reads("a.csv", "Mailing list\n\nemail\na@b\n", "--key email", "a@b\t\n").says("skipped 1 row");
    assert_reads("a.csv", ",n\n0,x\n1,y\n", "", "0\tx\n1\ty\n");
    assert_reads("a.csv", "a;b;c\nd;e;f\n", "--no-header --key 3 --value 1", "c\ta\nf\td\n");
    assert_reads("a.csv", "id,name\n", NAMED, "");
    assert_reads("a.csv", "Details,,Values\nid,name,age\n1,a,2\n", "--key id", "1\t\n");
    assert_reads("a.csv", "id,n\n1,2\nTotal,2\n,\n", "", "1\t2\nTotal\t2\n").says("line 3, looks like totals");
}

#[test]
fn a_doubtful_table_is_refused_with_line_cause_and_cure() {
    let cases: [(&[u8], &str, &str); 17] = [
        (b"id,kind\n1,phone\n2,email\n3,post\n", "--key email", r#"the columns are "id", "kind""#),
        (b"Details,,Values\nid,name,age\n1,a,2\n", "", "may be a title"),
        (b"Title\nid;mail\n1;a\n", NAMED, r#"line 2: no column "name"; the columns are "id", "mail""#),
        (b"id,name,name\n1,a,b\n", NAMED, "both field 2 and field 3"),
        (b"id,name\r\n1,\"a\r\nb\"\r\n\r\n2,Lovelace, Ada\r\n", NAMED, "line 5: the row has 3 fields"),
        (b"id,name\r1,a\r2\r", NAMED, "line 3: the row has 1 field"),
        (b"id,name\n1,\"open\n2,b\n", NAMED, "line 2: field 2"),
        (b"id,name\n1,\"open\n2,\"b\"\n", NAMED, "line 2: field 2"),
        (b"id\tname\n1\t\"Weird\" Al\n", NAMED, "--no-quotes"),
        (b"id,name\n,a\n", NAMED, "line 2: the key in column \"id\" is empty"),
        (b"id,name\n1,Zo\xeb\n", NAMED, "--encoding"),
        (b"i\0d\0\n\0", "", "utf-16le"),
        (b"a;b,c\n1;2,3\n", "", "--delimiter"),
        (b"name\nAda\nBob\nLovelace, Ada\n", "", "line 4: the row has 2 fields"),
        (b"id,name\n1,\"open \"\" ", NAMED, "line 2: field 2"),
        (b"Mailing list\n\nemail\na@b\n", "", "may be a title"),
        (b"", "", "no rows"),
    ];
    for (content, options, message) in cases {
        assert_refused("a.csv", content, options, &[message]);
    }
}

#[test]
fn each_cure_works() {
    assert_reads("a.tsv", "id\tname\n1\t\"Weird\" Al\n", "--no-quotes", "1\t\"Weird\" Al\n");
    assert_reads("a.csv", b"id,name\n1,Zo\xeb\n", "--encoding windows-1252", "1\tZoë\n");
    assert_reads("a.csv", utf16(CLEAN, u16::to_le_bytes), "--encoding utf-16le", ROWS);
    assert_reads("a.csv", "a;b,c\n1;2,3\n", "--delimiter ;", "1\t2,3\n");
    assert_reads("a.csv", "id, name\n1, a\n", "--raw", "1\t a\n");
    assert_reads("a.tsv", "a\tb,c\n1\t2,3\n", "", "1\t2,3\n");
    assert_reads("a.csv", "name\nAda\nLovelace, Ada\n", "--delimiter none", "Ada\t\nLovelace, Ada\t\n");
    assert_reads("a.csv", "id,name\n0x61,62\n", "--hex", "a\tb\n");
}

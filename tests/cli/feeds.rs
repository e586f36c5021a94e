//! Lists, rankings and feeds in the shapes in which they are published.

use crate::support::{Sandbox, assert_reads, assert_refused, numbered};

#[test]
fn one_column_keeps_its_delimiters() {
    let agents = "agent\nReader/2.1 (X11; Linux)\nReader/2.1 (Windows; x64)\n";
    assert_refused("one-column.csv", agents, "", &["line 2", "Reader/2.1 (X11; Linux)", "--key"]);
    let rows = "Reader/2.1 (Windows; x64)\t\nReader/2.1 (X11; Linux)\t\n";
    assert_reads("one-column.csv", agents, "--key agent", rows);
    assert_reads("one-column.csv", "agent\n(like this, too)\n", "--key agent", "(like this, too)\t\n");
}

#[test]
fn pipes_separate_columns() {
    let content = "id|name\n1|Grace, the admiral\n2|Cy\n";
    assert_reads("pipes.csv", content, "--key id --value name", "1\tGrace, the admiral\n2\tCy\n");
}

#[test]
fn a_ranking_does_not_lose_its_first_row() {
    let ranking = "1,first.test\r\n2,second.test\r\n3,third.test\r\n";
    for options in ["", "--key 1", "--key 2", "--key 2 --value 1", "--key 9", "--key domain"] {
        assert_refused("ranking.csv", ranking, options, &["line 1", "\"1,first.test\"", "--no-header"]);
    }
    assert_reads("ranking.csv", ranking, "--no-header --key 2", "first.test\t\nsecond.test\t\nthird.test\t\n");
}

const FEED: &str = "#####\r\n# A feed, \"daily #\r\n#####\r\n# id,added,url\r\n\
    \"10\",\"2026-03-04\",\"http://a.test/x#top\"\r\n\"11\",\"2026-03-04\",\"http://b.test/\"\r\n# Rows: 2\r\n";

#[test]
fn a_header_behind_a_hash_makes_hash_lines_comments() {
    let rows = "10\thttp://a.test/x#top\n11\thttp://b.test/\n";
    assert_reads("feed.csv", FEED, "--key id --value url", rows).says("5 lines counted as comments");
    assert_reads("feed.csv", FEED, "--key id --value url --comment #", rows);
    assert_reads("feed.csv", FEED, "--key url", "http://a.test/x#top\t\nhttp://b.test/\t\n");
    assert_reads("feed.csv", FEED, "--comment # --no-header --value 3", rows);
    assert_refused("feed.csv", FEED, "", &["--key", "--comment"]);
}

#[test]
fn a_hash_may_be_part_of_a_name_or_a_row() {
    assert_reads("a.csv", "#,name\n#1,Ada\n", "--key name --value #", "Ada\t#1\n");
    assert_reads("a.csv", "#,name\n#1,Ada\n", "", "#1\tAda\n");
    assert_reads("a.csv", "#rgb,name\n#fff,white\n", "--key #rgb --value name", "#fff\twhite\n");
}

#[test]
fn a_row_that_may_be_a_comment_is_refused() {
    for content in ["host\na.test\n# b.test\n", "# Title\nhost,n\na.test,1\n# b.test,2\n", "host,n\na.test,1\n# End\n"]
    {
        assert_refused("a.csv", content, "--key host", &["looks like a comment", "--comment '#'"]);
        assert_reads("a.csv", content, "--key host --comment #", "a.test\t\n");
    }
}

#[test]
fn a_space_before_quoted_fields_is_part_of_the_delimiter() {
    let content = "# \"seen\",\"id\",\"host\"\n\"2026-03-04\", \"1\", \"a.test\"\n\"2026-03-04\", \"2\", \"b.test\"\n";
    assert_reads("spaced.csv", content, "--key host --value id", "a.test\t1\nb.test\t2\n");
}

const SHEET: &str = "email\tname\r\ngrace@a.test\tGrace\r\ncy@a.test\tCy\r\n";

#[test]
fn rows_are_not_taken_for_keys() {
    assert_refused("sheet.txt", SHEET, "", &["line 1", "email\\tname", "--format tsv", "--format lines"]);
    for delimiter in [",", ";", "|"] {
        let titled = format!("Staff\n{}", SHEET.replace('\t', delimiter));
        assert_refused("sheet.txt", titled, "", &["line 2", "--format csv"]);
    }
    let sandbox = Sandbox::new();
    sandbox.run("put db a 1").ok();
    sandbox.feed("load copy", sandbox.run("scan db").text()).fails("--format tsv");
    sandbox.feed("load copy --format tsv --no-header", sandbox.run("scan db").text()).ok();
    assert_eq!(sandbox.rows("copy"), sandbox.rows("db"));
}

#[test]
fn a_named_column_implies_a_table() {
    assert_reads("sheet.txt", SHEET, "--key email --value name", "cy@a.test\tCy\ngrace@a.test\tGrace\n");
}

#[test]
fn a_list_may_hold_what_other_formats_use() {
    assert_reads("a.txt", "[::1]\na,b\nc#d\n{e}\n", "", "[::1]\t\na,b\t\nc#d\t\n{e}\t\n");
    assert_reads("a.txt", "#tag,a\nb,c\n", "--format lines", "#tag,a\t\nb,c\t\n");
}

#[test]
fn comments_are_not_taken_for_keys() {
    let domains = "# Title: bad hosts\n\nads.test\n# [trackers]\nspy.test\n";
    assert_refused("domains.txt", domains, "", &["line 1", "# Title: bad hosts", "--comment '#'", "--format lines"]);
    assert_reads("domains.txt", domains, "--comment #", "ads.test\t\nspy.test\t\n");
    assert_refused("late.txt", numbered(0..50_000) + "# End\n", "", &["line 50001", "--comment '#'"]);

    let ranges = "; A drop list\n192.0.2.0/24 ; case 1\n";
    assert_refused("drop.txt", format!("{ranges}a\nb\n"), "", &["--comment ';'"]);
    assert_reads("drop.txt", ranges, "--comment ;", "192.0.2.0/24\t\n");
}

#[test]
fn a_hosts_file_gives_its_domains() {
    let hosts = "# Title: bad hosts\n\n0.0.0.0 ads.test\n  # [trackers]\n0.0.0.0\t  spy.test  # a reason\n";
    assert_reads("hosts", hosts, "--comment # --delimiter space --no-header --key 2", "ads.test\t\nspy.test\t\n");
    for options in ["", "--comment #"] {
        assert_refused("hosts", hosts, options, &["line 3", "--delimiter space --no-header --key 2"]);
    }
}

#[test]
fn a_delimiter_implies_a_table() {
    let hashes = "00A1B2C3D4E5F6:12\r\n00F6E5D4C3B2A1:3\r\n";
    assert_reads("hashes.txt", hashes, "--delimiter : --no-header", "00A1B2C3D4E5F6\t12\n00F6E5D4C3B2A1\t3\n");
}

#[test]
fn a_list_with_cr_line_ends_is_not_one_key() {
    assert_refused("old-mac.txt", "a.test\rb.test\r", "", &["line 1", "CR alone"]);
}

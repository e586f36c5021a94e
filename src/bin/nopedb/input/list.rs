//! The key that a line of a list names.

use anyhow::Result;

use super::Input;
use crate::database::LONGEST_VALUE;
use crate::hex;
use crate::output::{excerpt, say};

/// Reads a list of keys, one a line.
pub struct KeyList {
    hex: bool,
    comment: Option<String>,
    skip_blanks: bool,
    /// The last line that gets a note if its key looks odd. There is only ever one note.
    last_watched_line: u64,
    decoded: Vec<u8>,
}

impl KeyList {
    /// A line too long to be a key can still be remembered, as a value.
    pub const LONGEST_LINE: usize = LONGEST_VALUE;

    pub fn new(input: &Input, hex: bool) -> Self {
        input.mention_utf16();
        let last_watched_line = if input.raw { 0 } else { u64::MAX };
        Self { hex, comment: input.comment.clone(), skip_blanks: !input.raw, last_watched_line, decoded: Vec::new() }
    }

    /// For a stream that is passed on: a blank line is a key. Only line 1 is watched, to catch misread line ends.
    pub fn taking_any_line(self) -> Self {
        Self { skip_blanks: false, last_watched_line: self.last_watched_line.min(1), ..self }
    }

    /// The key that a line names. A blank line or a comment names none.
    #[inline]
    pub fn key<'a>(&'a mut self, number: u64, mut line: &'a [u8]) -> Result<Option<&'a [u8]>> {
        if let Some(mark) = &self.comment
            && let Some(content) = before_comment(line, mark)
        {
            if content.is_empty() {
                return Ok(None);
            }
            line = content;
        }
        if self.skip_blanks && line.iter().all(is_blank) {
            return Ok(None);
        }
        if self.hex {
            return hex::decode(line, &mut self.decoded).map(Some);
        }
        if number <= self.last_watched_line
            && let Some(oddity) = oddity(line)
        {
            say(format_args!("note: line {number}, {}, is taken as it is, but {oddity}", excerpt(line)));
            self.last_watched_line = 0;
        }
        Ok(Some(line))
    }
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// What stands before the line's comment, if it has one. A mark inside a word, as in a URL, starts none.
pub fn before_comment<'a>(line: &'a [u8], mark: &str) -> Option<&'a [u8]> {
    let starts_a_word = |&at: &usize| at == 0 || is_blank(&line[at - 1]);
    let start = memchr::memmem::find_iter(line, mark).find(starts_a_word)?;
    Some(line[..start].trim_ascii_end())
}

/// Why a key may not match the one that its author has in mind.
fn oddity(line: &[u8]) -> Option<&'static str> {
    let plain = line.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte));
    if line.starts_with(b" ") || line.ends_with(b" ") {
        Some("it starts or ends with a space")
    } else if plain {
        None
    } else if line.contains(&0) {
        Some("it holds a NUL byte; give --encoding utf-16le if the file is UTF-16, or --null if NUL ends its lines")
    } else if line.contains(&b'\r') {
        Some("it holds a carriage return; only LF and CRLF end a line")
    } else if str::from_utf8(line).is_err() {
        Some("it is not UTF-8; if the file is text, name its --encoding, such as windows-1252")
    } else {
        None
    }
}

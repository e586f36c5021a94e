//! Reading a file or standard input: as bytes, as lines, and as batches of keys.

mod keys;
mod lines;
mod packed;
mod sort;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub use self::keys::{KeyList, Keys, Purpose, key_batches};
pub use self::lines::{Limits, LineReader, for_each_line};
use crate::output::{Progress, say};

const READ_BYTES: usize = 256 << 10;

/// The arguments that name the input.
#[derive(Args)]
pub struct InputOptions {
    /// The file to read [default: standard input]
    #[arg(value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// Convert the input from this encoding, such as windows-1252 or utf-16le
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
    /// Take every byte as data, even a byte-order mark, a carriage return or a blank line
    #[arg(long, conflicts_with = "encoding")]
    raw: bool,
}

fn parse_encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .context("expected a name such as utf-8, utf-16le, windows-1252, shift_jis or gbk")
}

impl InputOptions {
    /// The file, unless the input is standard input.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_deref().filter(|&path| path != Path::new("-"))
    }

    /// The input's name in messages.
    pub fn name(&self) -> String {
        self.path().map_or("standard input".into(), |path| path.display().to_string())
    }

    /// Opens the input and reads nothing yet.
    pub fn open(&self) -> Result<Source<'_>> {
        let Some(path) = self.path() else {
            let typed = io::stdin().is_terminal();
            return Ok(Source { options: self, reader: Box::new(io::stdin()), length: None, typed });
        };
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "{} is a folder, not a file", path.display());
        let length = metadata.is_file().then_some(metadata.len());
        Ok(Source { options: self, reader: Box::new(file), length, typed: false })
    }
}

/// An opened input.
pub struct Source<'a> {
    options: &'a InputOptions,
    reader: Box<dyn Read + Send>,
    length: Option<u64>,
    typed: bool,
}

impl Source<'_> {
    /// A bar for this input, unless someone is typing it.
    pub fn progress(&self, action: &'static str) -> Progress {
        if self.typed { Progress::hidden() } else { Progress::bytes(action, self.length) }
    }

    /// Starts reading. Text with a byte-order mark or a named encoding becomes UTF-8; other bytes pass unchanged.
    pub fn start(self, progress: &Progress) -> Result<Input> {
        let InputOptions { raw, encoding, .. } = *self.options;
        let encoding = encoding.filter(|&encoding| encoding != UTF_8);
        let mut reader = BufReader::new(progress.follow(self.reader));
        let mut start = Vec::new();
        reader.by_ref().take(3).read_until(b'\n', &mut start).context("cannot read")?;
        // The decoder waits for three bytes, which would hold back the answer to a shorter first line.
        let undecoded = raw || (start.len() < 3 && start.ends_with(b"\n") && encoding.is_none());
        let reader = Cursor::new(start.clone()).chain(reader);
        let reader: Box<dyn Read + Send> = if undecoded {
            Box::new(reader)
        } else {
            let mut decoder = DecodeReaderBytesBuilder::new();
            Box::new(decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(reader))
        };
        Ok(Input { reader: BufReader::with_capacity(READ_BYTES, reader), raw, start })
    }
}

/// The bytes of an input.
pub struct Input {
    pub reader: BufReader<Box<dyn Read + Send>>,
    /// Whether `--raw` was given.
    pub raw: bool,
    /// The first bytes, before decoding.
    start: Vec<u8>,
}

impl Input {
    /// The first `limit` bytes, or all if there are fewer, and the input with them still to be read.
    pub fn peek(mut self, limit: usize) -> Result<(Vec<u8>, Self)> {
        let mut head = Vec::new();
        self.reader.by_ref().take(limit as u64).read_to_end(&mut head).context("cannot read")?;
        let rest: Box<dyn Read + Send> = if head.len() < limit { Box::new(io::empty()) } else { Box::new(self.reader) };
        self.reader = BufReader::with_capacity(READ_BYTES, Box::new(Cursor::new(head.clone()).chain(rest)));
        Ok((head, self))
    }

    /// Lines may be any bytes, even those of a UTF-16 mark, so their conversion is never silent.
    pub fn mention_utf16(&self) {
        if !self.raw && Encoding::for_bom(&self.start).is_some_and(|(encoding, _)| encoding != UTF_8) {
            say("note: the input starts with a UTF-16 byte-order mark and is converted; --raw keeps its bytes");
        }
    }
}

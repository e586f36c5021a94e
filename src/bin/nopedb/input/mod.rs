//! Reading a file or standard input: as bytes, as lines, and as batches of keys.

mod encoding;
mod keys;
mod lines;
mod list;
mod packed;
mod sort;
mod unpack;

use std::fs::File;
use std::io::{self, BufReader, Cursor, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueHint};
use encoding_rs::{Encoding, UTF_8};

use self::encoding::{Converted, parse_encoding};
pub use self::keys::{Keys, Purpose, key_batches};
pub use self::lines::for_each_line;
pub use self::list::{KeyList, before_comment};
use self::unpack::{Compression, refuse_archive};
use crate::output::{Progress, say};
use crate::stdio;

const READ_BYTES: usize = 256 << 10;

type Reader = Box<dyn Read + Send>;

/// The arguments that name the input.
#[derive(Args)]
pub struct InputOptions {
    /// The file to read, which may be gzip, zstd or xz [default: standard input]
    #[arg(value_hint = ValueHint::FilePath)]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub text: TextOptions,
}

/// The arguments that say how the input is written.
#[derive(Args, Clone)]
pub struct TextOptions {
    /// Skip comments that start with this, such as '#'
    #[arg(long, value_name = "MARK", value_parser = NonEmptyStringValueParser::new())]
    comment: Option<String>,
    /// Lines end with NUL, as those of `find -print0` do
    #[arg(long, short = 'z')]
    pub null: bool,
    /// Convert the input from this encoding, such as windows-1252 or utf-16le
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
    /// Take every byte as data, even a byte-order mark, a carriage return or a blank line
    #[arg(long, conflicts_with_all = ["encoding", "comment"])]
    raw: bool,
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

    /// The extension that tells of the content, in lower case: `csv` for both `a.CSV` and `a.csv.gz`.
    pub fn extension(&self) -> String {
        let path = self.path().unwrap_or(Path::new(""));
        match path.file_stem() {
            Some(stem) if self.is_named_as_compressed() => extension_of(Path::new(stem)),
            _ => extension_of(path),
        }
    }

    fn is_named_as_compressed(&self) -> bool {
        self.path().is_some_and(|path| Compression::EXTENSIONS.contains(&extension_of(path).as_str()))
    }

    /// Opens the input and reads nothing yet.
    pub fn open(&self) -> Result<Source<'_>> {
        let Some(path) = self.path() else {
            let stdin = stdio::stdin().context("cannot open standard input")?;
            let typed = stdin.is_terminal();
            return Ok(Source { options: self, reader: Box::new(stdin), length: None, typed });
        };
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "{} is a folder, not a file", path.display());
        let length = metadata.is_file().then_some(metadata.len());
        Ok(Source { options: self, reader: Box::new(file), length, typed: false })
    }
}

fn extension_of(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().trim().to_lowercase()
}

/// An opened input.
pub struct Source<'a> {
    options: &'a InputOptions,
    reader: Reader,
    length: Option<u64>,
    typed: bool,
}

impl Source<'_> {
    /// A bar for this input, unless someone is typing it.
    pub fn progress(&self, action: &'static str) -> Progress {
        if self.typed { Progress::hidden() } else { Progress::bytes(action, self.length) }
    }

    /// Starts reading. Compressed input is unpacked, and text with a byte-order mark or a named encoding becomes UTF-8.
    pub fn start(self, progress: &Progress) -> Result<Input> {
        let text = &self.options.text;
        let line_end = if text.null { 0 } else { b'\n' };
        let (mut start, mut reader) = peek_start(Box::new(progress.follow(self.reader)), line_end)?;

        let is_named_as_compressed = self.options.is_named_as_compressed();
        match Compression::of(&start) {
            Some(compression) if is_named_as_compressed || !text.raw => {
                (start, reader) = peek_start(compression.unpack(reader)?, line_end)?;
            }
            _ => ensure!(
                !is_named_as_compressed,
                "the file is named as compressed, but does not start as gzip, zstd or xz does; \
                 if it is whole and plain, rename it"
            ),
        }

        let mut marked_encoding = None;
        if !text.raw {
            refuse_archive(&start)?;
            if let Some((encoding, mark_length)) = Encoding::for_bom(&start) {
                reader.read_exact(&mut start[..mark_length])?;
                marked_encoding = Some(encoding);
            }
        }
        if let Some(encoding) = marked_encoding.or(text.encoding).filter(|&encoding| encoding != UTF_8) {
            reader = Box::new(Converted::new(reader, encoding));
        }
        Ok(Input {
            reader: BufReader::with_capacity(READ_BYTES, reader),
            raw: text.raw,
            comment: text.comment.clone(),
            line_end,
            has_utf16_mark: marked_encoding.is_some_and(|encoding| encoding != UTF_8),
        })
    }
}

/// The first bytes to arrive, and a reader that has them still to be read.
///
/// A whole line is enough, however short, since whoever sent it may be waiting for the answer.
fn peek_start(mut reader: Reader, line_end: u8) -> Result<(Vec<u8>, Reader)> {
    const LONGEST_SIGNATURE: usize = 10;
    let mut start = Vec::new();
    let mut buffer = [0; 512];
    while start.len() < LONGEST_SIGNATURE && !start.contains(&line_end) {
        let length = reader.read(&mut buffer).context("cannot read")?;
        if length == 0 {
            // A terminal would wait for a second end of input if it were read again.
            reader = Box::new(io::empty());
            break;
        }
        start.extend_from_slice(&buffer[..length]);
    }
    Ok((start.clone(), Box::new(Cursor::new(start).chain(reader))))
}

/// The bytes of an input.
pub struct Input {
    pub reader: BufReader<Reader>,
    /// Whether `--raw` was given.
    pub raw: bool,
    /// The mark that starts a comment.
    pub comment: Option<String>,
    line_end: u8,
    has_utf16_mark: bool,
}

impl Input {
    /// The first `limit` bytes, or all if there are fewer, and the input with them still to be read.
    pub fn peek(mut self, limit: usize) -> Result<(Vec<u8>, Self)> {
        let mut head = Vec::new();
        self.reader.by_ref().take(limit as u64).read_to_end(&mut head).context("cannot read")?;
        let rest: Reader = if head.len() < limit { Box::new(io::empty()) } else { Box::new(self.reader) };
        self.reader = BufReader::with_capacity(READ_BYTES, Box::new(Cursor::new(head.clone()).chain(rest)));
        Ok((head, self))
    }

    /// Lines may be any bytes, even those of a UTF-16 mark, so their conversion is never silent.
    pub fn mention_utf16(&self) {
        if self.has_utf16_mark {
            say("note: the input starts with a UTF-16 byte-order mark and is converted; --raw keeps its bytes");
        }
    }
}

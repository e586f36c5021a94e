//! Converting text to UTF-8.
//!
//! Invalid bytes are an error. Replacing them, as converters usually do, would turn different keys into one.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use anyhow::{Context, Result};
use encoding_rs::{Decoder, DecoderResult, Encoding};

use super::{READ_BYTES, Reader};

pub fn parse_encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .context("expected a name such as utf-8, utf-16le, windows-1252, shift_jis or gbk")
}

/// Reads text in another encoding as UTF-8.
pub struct Converted {
    source: BufReader<Reader>,
    decoder: Decoder,
    text: Vec<u8>,
    /// The part of `text` that is converted and not yet handed out.
    unread: Range<usize>,
    after_unread: Next,
}

enum Next {
    More,
    End,
    Invalid,
}

impl Converted {
    pub fn new(source: Reader, encoding: &'static Encoding) -> Self {
        Self {
            source: BufReader::with_capacity(READ_BYTES, source),
            decoder: encoding.new_decoder_without_bom_handling(),
            text: vec![0; READ_BYTES],
            unread: 0..0,
            after_unread: Next::More,
        }
    }

    fn convert_more(&mut self) -> io::Result<()> {
        let bytes = self.source.fill_buf()?;
        let is_last = bytes.is_empty();
        let (result, read, written) = self.decoder.decode_to_utf8_without_replacement(bytes, &mut self.text, is_last);
        self.source.consume(read);
        self.unread = 0..written;
        self.after_unread = match result {
            DecoderResult::Malformed(..) => Next::Invalid,
            DecoderResult::InputEmpty if is_last => Next::End,
            DecoderResult::InputEmpty | DecoderResult::OutputFull => Next::More,
        };
        Ok(())
    }
}

impl Read for Converted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.after_unread {
                Next::More => self.convert_more()?,
                Next::End => return Ok(0),
                Next::Invalid => {
                    let name = self.decoder.encoding().name();
                    let message = format!("the text is not valid {name}; name its --encoding, or give --raw");
                    return Err(io::Error::new(io::ErrorKind::InvalidData, message));
                }
            }
        }
        let length = (&self.text[self.unread.clone()]).read(buffer)?;
        self.unread.start += length;
        Ok(length)
    }
}

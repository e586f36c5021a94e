//! Compressed input, known by its signature.

use std::io::{self, Read};

use anyhow::{Result, bail};

use super::Reader;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
}

impl Compression {
    pub const EXTENSIONS: [&str; 3] = ["gz", "zst", "xz"];

    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second is a skippable frame, with which `pzstd` starts its files.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Some(Self::Xz),
            _ => None,
        }
    }

    /// Each of these decoders goes on past the first stream, so files joined by `cat` are read whole.
    pub fn unpack(self, packed: Reader) -> io::Result<Reader> {
        let (name, decoder): (_, Reader) = match self {
            Self::Gzip => ("gzip", Box::new(flate2::read::MultiGzDecoder::new(packed))),
            Self::Zstd => ("zstd", Box::new(zstd::Decoder::new(packed)?)),
            Self::Xz => ("xz", Box::new(liblzma::read::XzDecoder::new_multi_decoder(packed))),
        };
        Ok(Box::new(Unpacked { name, decoder }))
    }
}

/// A decoder whose errors say what was being decoded.
struct Unpacked {
    name: &'static str,
    decoder: Reader,
}

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other(format!("the {} stream was cut short", self.name)),
            kind => io::Error::new(kind, format!("the {} stream cannot be unpacked: {error}", self.name)),
        })
    }
}

/// Refuses the packed files that are not read, whose bytes would otherwise pass for lines.
pub fn refuse_archive(start: &[u8]) -> Result<()> {
    const TAR_SIGNATURE_AT: usize = 257;
    let has = |offset: usize, signature: &[u8]| start.get(offset..).is_some_and(|rest| rest.starts_with(signature));
    let (kind, cure) = if has(0, b"PK\x03\x04") {
        ("a zip archive or a workbook", "unpack it with `unzip -p`, or save the sheet as CSV")
    } else if has(0, b"BZh") && has(4, b"1AY&SY") {
        ("bzip2", "unpack it with `bzip2 -dc`")
    } else if has(0, b"7z\xbc\xaf\x27\x1c") {
        ("a 7z archive", "unpack it with `7z x -so`")
    } else if has(0, b"\x04\x22\x4d\x18") {
        ("lz4", "unpack it with `lz4 -dc`")
    } else if has(TAR_SIGNATURE_AT, b"ustar\0") || has(TAR_SIGNATURE_AT, b"ustar  \0") {
        ("a tar archive", "unpack it with `tar -xOf`")
    } else if Compression::of(start).is_some() {
        ("compressed twice", "unpack it once")
    } else {
        return Ok(());
    };
    bail!("the input is {kind}; {cure}")
}

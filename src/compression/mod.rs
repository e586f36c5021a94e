//! The codecs that table blocks and large values are stored with.

mod dictionary;
mod lz4;
mod training;
#[cfg(feature = "zstd")]
mod zstd;

use std::path::Path;

use lz4_flex::block::get_maximum_output_size;

pub(crate) use dictionary::{Dictionary, DictionaryCompressor};
pub(crate) use training::{MAX_DICTIONARY_BYTES, have_much_in_common, train_dictionary};

use crate::error::{Error, ErrorKind, Result};

const NEEDS_ZSTD: &str = "zstd compression needs nopedb's cargo feature `zstd`, which this build lacks";

/// How new data is compressed; see [`Options::compression`](crate::Options::compression).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Values are stored as they are. Keys still store a shared prefix once.
    None,
    /// LZ4, which is fast to read and to write.
    #[default]
    Lz4,
    /// Zstandard, which is smaller and slower. It needs the cargo feature `zstd`, which builds C code.
    Zstd,
}

impl Compression {
    pub(crate) fn codec(self) -> Codec {
        match self {
            Self::None => Codec::Raw,
            Self::Lz4 => Codec::Lz4,
            Self::Zstd => Codec::Zstd,
        }
    }

    /// The setting whose codec has the number `byte`.
    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        [Self::None, Self::Lz4, Self::Zstd].into_iter().find(|compression| compression.codec() as u8 == byte)
    }

    /// Fails unless this build has the codec.
    pub(crate) fn validate(self) -> Result<()> {
        if self == Self::Zstd && !cfg!(feature = "zstd") { Err(Error::invalid(NEEDS_ZSTD)) } else { Ok(()) }
    }

    /// Compresses `input` into `scratch`, which only ever grows. Returns the codec and the payload;
    /// where compression does not pay, those are [`Codec::Raw`] and `input` itself.
    pub(crate) fn compress<'a>(self, input: &'a [u8], scratch: &'a mut Vec<u8>) -> (Codec, &'a [u8]) {
        if self == Self::None {
            return (Codec::Raw, input);
        }
        scratch.resize(get_maximum_output_size(input.len()).max(scratch.len()), 0);
        match self.compress_into(input, scratch) {
            Some(len) => (self.codec(), &scratch[..len]),
            None => (Codec::Raw, input),
        }
    }

    /// The same, with the payload appended to `out`.
    pub(crate) fn compress_onto(self, input: &[u8], out: &mut Vec<u8>) -> Codec {
        let start = out.len();
        if self != Self::None {
            out.resize(start + get_maximum_output_size(input.len()), 0);
            let len = self.compress_into(input, &mut out[start..]);
            out.truncate(start + len.unwrap_or(0));
            if len.is_some() {
                return self.codec();
            }
        }
        out.extend_from_slice(input);
        Codec::Raw
    }

    /// Returns how much of `out` it has filled; `None` if compression does not pay.
    fn compress_into(self, input: &[u8], out: &mut [u8]) -> Option<usize> {
        let len = match self {
            Self::Lz4 => lz4_flex::block::compress_into(input, out).ok(),
            #[cfg(feature = "zstd")]
            Self::Zstd => zstd::compress(input, out),
            _ => None,
        };
        len.filter(|&len| pays(len, input))
    }
}

/// Saving less than an eighth does not pay for decompressing on every read.
fn pays(payload_len: usize, input: &[u8]) -> bool {
    payload_len <= input.len() - input.len().div_ceil(8)
}

/// What a payload was made with. Files hold its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Raw = 0,
    Lz4 = 1,
    Zstd = 2,
}

impl Codec {
    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        Compression::from_byte(byte).map(Compression::codec)
    }

    /// The most that a payload of `payload_len` bytes can stand for. Check a stored length against
    /// this before taking memory for it.
    pub(crate) fn max_decompressed_len(self, payload_len: usize) -> usize {
        payload_len.saturating_mul(match self {
            Self::Raw => 1,
            Self::Lz4 => 255,
            Self::Zstd => 1 << 15,
        })
    }

    /// Fills all of `out` from `payload`.
    pub(crate) fn decompress(self, payload: &[u8], out: &mut [u8]) -> Result<(), Undecodable> {
        let len = match self {
            Self::Raw => out.get_mut(..payload.len()).map(|out| out.copy_from_slice(payload)).map(|()| payload.len()),
            Self::Lz4 => lz4_flex::block::decompress_into(payload, out).ok(),
            #[cfg(feature = "zstd")]
            Self::Zstd => zstd::decompress(payload, out),
            #[cfg(not(feature = "zstd"))]
            Self::Zstd => return Err(Undecodable::NeedsZstd),
        };
        if len == Some(out.len()) { Ok(()) } else { Err(Undecodable::Malformed) }
    }
}

/// Why a payload could not be decompressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Undecodable {
    Malformed,
    NeedsZstd,
}

impl Undecodable {
    /// The error for a payload at `offset` in `path`. A missing codec is no damage, and a repair
    /// must pass that error on rather than drop the data.
    #[cold]
    pub(crate) fn at(self, path: &Path, offset: u64) -> Error {
        match self {
            Self::Malformed => Error::corrupt(path, offset, "compressed data is malformed"),
            Self::NeedsZstd => Error::about(ErrorKind::NewerFormat, path, NEEDS_ZSTD),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_shrinks_and_comes_back_and_noise_is_left_alone() {
        let text = b"the same few words, again and again; ".repeat(100);
        let mut noise = vec![0; 3_000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let mut scratch = Vec::new();
        for compression in [Compression::None, Compression::Lz4, Compression::Zstd] {
            assert_eq!(compression.compress(&noise, &mut scratch), (Codec::Raw, &noise[..]));
            if compression.validate().is_err() {
                continue;
            }
            let (codec, payload) = compression.compress(&text, &mut scratch);
            assert_eq!(Codec::from_byte(codec as u8), Some(compression.codec()));
            let mut out = vec![0; text.len() + 1];
            assert_eq!(codec.decompress(payload, &mut out), Err(Undecodable::Malformed));
            assert_eq!(codec.decompress(payload, &mut out[2..]), Err(Undecodable::Malformed));
            assert_eq!(codec.decompress(payload, &mut out[1..]), Ok(()));
            assert_eq!(out[1..], text);
        }
    }
}

//! Dictionaries: bytes that many small inputs can refer to, so that each compresses as part of a
//! large one would and still decompresses alone.

#[cfg(feature = "zstd")]
use super::zstd;
use super::{Codec, Compression, Undecodable, lz4, pays};

/// The side that decompresses.
#[derive(Default)]
pub(crate) struct Dictionary {
    bytes: Vec<u8>,
    #[cfg(feature = "zstd")]
    zstd: zstd::Decompressor,
}

impl From<Vec<u8>> for Dictionary {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            #[cfg(feature = "zstd")]
            zstd: Default::default(),
        }
    }
}

impl Dictionary {
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The memory of the copy and the tables that zstd makes at its first use of the dictionary.
    pub(crate) fn prepared_bytes(&self) -> usize {
        #[cfg(feature = "zstd")]
        return self.zstd.memory_bytes();
        #[cfg(not(feature = "zstd"))]
        0
    }

    /// As [`Codec::decompress`].
    pub(crate) fn decompress(&self, codec: Codec, payload: &[u8], out: &mut [u8]) -> Result<(), Undecodable> {
        let len = match codec {
            Codec::Lz4 => lz4_flex::block::decompress_into_with_dict(payload, out, &self.bytes).ok(),
            #[cfg(feature = "zstd")]
            Codec::Zstd => self.zstd.decompress(&self.bytes, payload, out),
            _ => return codec.decompress(payload, out),
        };
        if len == Some(out.len()) { Ok(()) } else { Err(Undecodable::Malformed) }
    }
}

/// The side that compresses.
pub(crate) struct DictionaryCompressor(Backend);

enum Backend {
    Lz4(lz4::Compressor),
    #[cfg(feature = "zstd")]
    Zstd(zstd::Compressor),
}

impl DictionaryCompressor {
    /// `None` if `compression` can make no use of `dictionary`.
    pub(crate) fn new(compression: Compression, dictionary: &[u8]) -> Option<Self> {
        match compression {
            Compression::Lz4 => Some(Self(Backend::Lz4(lz4::Compressor::new(dictionary)))),
            #[cfg(feature = "zstd")]
            Compression::Zstd => zstd::Compressor::new(dictionary).map(Backend::Zstd).map(Self),
            _ => None,
        }
    }

    /// As [`Compression::compress`].
    pub(crate) fn compress<'a>(&mut self, input: &'a [u8], scratch: &'a mut Vec<u8>) -> (Codec, &'a [u8]) {
        scratch.clear();
        let (codec, is_done) = match &mut self.0 {
            Backend::Lz4(compressor) => {
                compressor.compress(input, scratch);
                (Codec::Lz4, true)
            }
            #[cfg(feature = "zstd")]
            Backend::Zstd(compressor) => (Codec::Zstd, compressor.compress(input, scratch)),
        };
        if is_done && pays(scratch.len(), input) { (codec, scratch) } else { (Codec::Raw, input) }
    }
}

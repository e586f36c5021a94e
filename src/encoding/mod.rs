//! How numbers, byte strings and entries become bytes, for every file alike.

mod entry;
mod envelope;
mod fields;
mod pointer;
mod value;

pub(crate) use entry::{
    Entries, Entry, EntryOffsets, Kind, MAX_ENTRY_BYTES, MAX_STORED_KEY_BYTES, check_key, check_value,
    each_encoded_entry, each_entry,
};
pub(crate) use envelope::{ENVELOPE_BYTES, FORMAT_VERSION, MAGIC_PREFIX, Magic, unwrap_envelope, wrap_in_envelope};
pub(crate) use fields::{Fields, FieldsBuilder};
pub(crate) use pointer::Pointer;
pub use value::Value;

/// Appends `number` as LEB128.
#[inline]
pub(crate) fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Appends `bytes` behind their length.
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Appends the number of `items`, and then each as `put_item` writes it.
pub(crate) fn put_list<T>(out: &mut Vec<u8>, items: impl ExactSizeIterator<Item = T>, put_item: fn(&mut Vec<u8>, T)) {
    put_varint(out, items.len() as u64);
    items.for_each(|item| put_item(out, item));
}

/// CRC-32 of `bytes`, started from `salt` so that right bytes in a wrong place fail too.
#[inline]
pub(crate) fn checksum(salt: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(bytes);
    hasher.finalize()
}

/// Takes fields off the front of untrusted bytes; `None` where they run out or make no sense.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline]
    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub(crate) fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_le_bytes)
    }

    #[inline]
    pub(crate) fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    /// A varint that counts bytes or keys, small enough that sums of them cannot overflow.
    #[inline]
    pub(crate) fn count(&mut self) -> Option<u64> {
        self.varint().filter(|&count| count < 1 << 44)
    }

    #[inline]
    pub(crate) fn length(&mut self) -> Option<usize> {
        self.count()?.try_into().ok()
    }

    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.length()?;
        self.take(len)
    }

    /// A count, then that many items. Memory grows with the items read, not with the count.
    pub(crate) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

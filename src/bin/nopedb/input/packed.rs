//! Many byte strings in two allocations.

/// Holds less than 4 GiB.
#[derive(Default)]
pub struct Packed {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl Packed {
    pub fn with_capacity(strings: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ends: Vec::with_capacity(strings) }
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        &self.bytes[start as usize..self.ends[index] as usize]
    }

    pub fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len() as u32);
    }

    /// A copy of the strings at `indexes`, in that order.
    pub fn select(&self, indexes: &[u32]) -> Self {
        let mut selected = Self::with_capacity(indexes.len(), self.byte_len());
        let mut strings = Vec::new();
        for group in indexes.chunks(64) {
            strings.extend(group.iter().map(|&index| self.get(index as usize)));
            // Touching all before copying any lets their cache misses overlap.
            std::hint::black_box(strings.iter().filter_map(|string| string.first()).fold(0, |all, byte| all | byte));
            strings.drain(..).for_each(|string| selected.push(string));
        }
        selected
    }

    /// The lines of `text`, each with its `line_end`. `text` ends in one.
    pub fn from_lines(mut text: Vec<u8>, line_end: u8) -> Self {
        text.shrink_to_fit();
        let ends = memchr::memchr_iter(line_end, &text).map(|at| at as u32 + 1).collect();
        Self { bytes: text, ends }
    }

    /// Adds each line of `text`, with its `line_end`. `text` ends in one.
    pub fn push_lines(&mut self, text: &[u8], line_end: u8) {
        let after = self.bytes.len() + 1;
        self.ends.extend(memchr::memchr_iter(line_end, text).map(|at| (after + at) as u32));
        self.bytes.extend_from_slice(text);
    }
}

//! One key a line, each with an empty value.

use anyhow::Result;

use super::{Sink, Spelled};
use crate::input::{Input, KeyList, for_each_line};

pub fn read(input: Input, hex: bool, sink: &mut Sink) -> Result<()> {
    let mut list = KeyList::new(&input, hex);
    for_each_line(input, KeyList::LONGEST_LINE, |number, line| match list.key(number, line)? {
        Some(key) => sink.put(Spelled::new(key, false), Spelled::new(b"", false), None),
        None => Ok(()),
    })
}

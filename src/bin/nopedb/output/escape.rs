//! Spelling bytes so that a terminal shows them instead of obeying them.

/// Control characters, and those that reorder the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(bytes: &[u8], kept: &[char]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    let spell = |shown: &mut String, bytes: &[u8]| shown.extend(bytes.escape_ascii().map(char::from));
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unsafe(c) && !kept.contains(&c) {
                spell(&mut shown, c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                shown.push(c);
            }
        }
        spell(&mut shown, chunk.invalid());
    }
    shown
}

/// Keeps tabs and line feeds.
pub fn text(bytes: &[u8]) -> String {
    escape(bytes, &['\t', '\n'])
}

pub fn cell(bytes: &[u8]) -> String {
    escape(bytes, &[])
}

/// Escapes, in JSON's own way, the unsafe characters that JSON allows in strings.
pub fn json(compact: &str) -> String {
    compact.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// The start of `bytes` in quotes, for a message.
pub fn excerpt(bytes: &[u8]) -> String {
    const LONGEST: usize = 60;
    let ellipsis = if bytes.len() > LONGEST { "..." } else { "" };
    format!("\"{}{ellipsis}\"", cell(&bytes[..bytes.len().min(LONGEST)]))
}

/// The first names, in quotes with commas between, for a message.
pub fn listed(names: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    const MOST: usize = 30;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(MOST).map(|name| excerpt(name.as_ref())).collect();
    match names.count() {
        0 => shown.join(", "),
        others => format!("{} and {others} more", shown.join(", ")),
    }
}

//! Splits a stream into JSON documents: one a line, pretty-printed, or back to back. A broken one
//! costs only itself, which a streaming parser could not promise.

use std::io::{self, BufRead};

use crate::signal::without_bom;

pub const MAX_DOCUMENT_BYTES: usize = 64 << 20;

pub struct Document {
    /// Where it begins.
    pub line: u64,
    /// Not yet parsed. `None` when it is past the limit.
    pub bytes: Option<Vec<u8>>,
}

#[derive(Default)]
struct Scan {
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// The last byte that was not white space.
    last: u8,
    at_line_start: bool,
}

enum Step {
    Skip,
    Take,
    TakeAndEnd,
    EndBefore,
}

impl Scan {
    #[inline]
    fn step(&mut self, byte: u8) -> Step {
        let at_line_start = std::mem::replace(&mut self.at_line_start, byte == b'\n');
        if self.in_string {
            match byte {
                b'\n' => return Step::TakeAndEnd,
                b'"' if !self.escaped => self.in_string = false,
                _ => {}
            }
            self.escaped = byte == b'\\' && !self.escaped;
            return Step::Take;
        }
        match byte {
            _ if byte.is_ascii_whitespace() && self.last == 0 => return Step::Skip,
            b'\n' if self.depth == 0 => return Step::TakeAndEnd,
            _ if byte.is_ascii_whitespace() => return Step::Take,
            // No value may follow here, so the line before was cut short.
            b'{' if at_line_start && self.depth > 0 && !b"[,:".contains(&self.last) => return Step::EndBefore,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' if self.depth == 1 => return Step::TakeAndEnd,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            b'"' => self.in_string = true,
            _ => {}
        }
        self.last = byte;
        Step::Take
    }
}

pub struct Documents<R> {
    reader: R,
    line: u64,
}

impl<R: BufRead> Documents<R> {
    pub fn new(reader: R) -> Self {
        Documents { reader, line: 1 }
    }

    pub fn read(&mut self) -> io::Result<Option<Document>> {
        let mut scan = Scan::default();
        let mut bytes = Some(Vec::new());
        let mut first_line = None;
        loop {
            let buffer = self.reader.fill_buf()?;
            let mut used = if first_line.is_none() { buffer.len() - without_bom(buffer).len() } else { 0 };
            let mut start = used;
            let mut ended = buffer.is_empty();
            while !ended && let Some(&byte) = buffer.get(used) {
                match scan.step(byte) {
                    Step::Skip => start += 1,
                    Step::Take => _ = first_line.get_or_insert(self.line),
                    Step::TakeAndEnd => ended = true,
                    Step::EndBefore => {
                        ended = true;
                        break;
                    }
                }
                used += 1;
                self.line += u64::from(byte == b'\n');
            }
            bytes.take_if(|bytes| bytes.len() + used - start > MAX_DOCUMENT_BYTES);
            if let Some(bytes) = &mut bytes {
                bytes.extend_from_slice(&buffer[start..used]);
            }
            self.reader.consume(used);
            if ended {
                return Ok(first_line.map(|line| Document { line, bytes }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_are_found_whatever_their_layout_and_neighbours() {
        let text = "\u{feff}{\"a\":\"}\\\"\"}{\"b\":1}\r\n\r\n[\n{\"c\":1},\n{\"c\":2}\n]\n{\"cut\":\"x\n{\"cut\":[1\njunk\n{\"d\":1}\nplain words\n{\"e\":1}";
        for capacity in [3, 7, 4096] {
            let mut documents = Documents::new(io::BufReader::with_capacity(capacity, text.as_bytes()));
            let found = std::iter::from_fn(|| documents.read().unwrap());
            let found: Vec<_> = found
                .map(|it| (it.line, serde_json::from_slice::<serde_json::Value>(&it.bytes.unwrap()).is_ok()))
                .collect();
            assert_eq!(
                found,
                [(1, true), (1, true), (3, true), (7, false), (8, false), (10, true), (11, false), (12, true)]
            );
        }
    }
}

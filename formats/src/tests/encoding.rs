//! Byte-order marks, and files that are not text.

use super::refused;
use crate::encoding::decode;

const TEXT: &str = "Zoë 训练 \u{fffd} 🙂\r\nnext\n";

#[test]
fn a_byte_order_mark_says_how_to_read_a_file_and_is_left_out() {
    let marked = format!("\u{feff}{TEXT}");
    let utf16 = |order: fn(u16) -> [u8; 2]| Vec::from_iter(marked.encode_utf16().flat_map(order));
    for bytes in [TEXT.into(), marked.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(decode(&bytes).unwrap(), TEXT);
    }
}

#[test]
fn bytes_that_are_no_text_are_refused_with_their_line() {
    refused(decode(b"a\r\n\r\n# Gr\xf6\xdfe\r\n"), "line 3: this is not UTF-8 text; save the file as UTF-8");
    refused(decode(b"a\0b\0"), "line 1: this is not UTF-8 text");
    refused(decode(b"\xff\xfea\0\n\0b"), "line 2: this is not UTF-16LE text");
}

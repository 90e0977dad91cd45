//! Damaged stack traces, and edits of damaged files.

use std::fs;

use tempfile::TempDir;

use super::{Source, TextEdit};
use crate::signal::Redactor;
use crate::signal::mutate::fuzz_text;
use crate::signal::trials::quick_and_long;

const FILES: [&str; 3] = ["shop/cart.py", "src/com/shop/Cart.java", "cmd/main.go"];
const LINES: usize = 20;
const TRACES: [&str; 3] = [
    "Traceback (most recent call last):\n  File \"/app/shop/cart.py\", line 3, in total\n  File \\\"shop/cart.py\\\", line 9",
    "a.BadError: é\n\tat com.shop.Cart$1.<init>(Cart.java:12)\nCaused by: b.Error\n\tat com.shop.Cart.add(Cart.java:4)",
    "goroutine 1 [running]:\n\t/build/cmd/main.go:20 +0x1d\n\tC:\\src\\cmd\\main.go:2",
];

quick_and_long!(a_frame_is_always_a_line_of_this_tree, 500, 20_000);
fn a_frame_is_always_a_line_of_this_tree(runs: u64) {
    let folder = TempDir::new().unwrap();
    for path in FILES.map(|path| folder.path().join(path)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "x\n".repeat(LINES)).unwrap();
    }
    let source = Source::open(folder.path()).unwrap();
    fuzz_text(runs, &TRACES, |trace| {
        let frames = source.frames(trace);
        assert!(frames.iter().all(|frame| FILES.contains(&frame.path.as_str()) && (1..=LINES).contains(&frame.line)));
        !frames.is_empty()
    });
}

quick_and_long!(a_draft_applies_and_makes_its_edit, 300, 10_000);
fn a_draft_applies_and_makes_its_edit(runs: u64) {
    // The file, the text to find and its replacement.
    let sample = "# Größe\ndef mean(prices):\n    count = len(prices)\n    return sum(prices) / count\
                  ¦    count = len(prices)\n¦    count = max(len(prices), 1)\n";
    let folder = TempDir::new().unwrap();
    let redactor = Redactor::for_tests();
    let source = Source::open(folder.path()).unwrap();
    let without_ends = |text: &str| text.replace(['\r', '\n'], "");
    fuzz_text(runs, &[sample.to_string(), sample.replace('\n', "\r\n")], |text| {
        let [file, find, replace] = text.split('¦').collect::<Vec<_>>()[..] else { return false };
        fs::write(folder.path().join("cart.py"), file).unwrap();
        let edit = TextEdit { path: "cart.py".into(), find: find.into(), replace: replace.into() };
        let Ok(draft) = source.draft(&edit, &redactor) else { return false };
        let patched = without_ends(&draft.apply(file.as_bytes()).unwrap());
        assert!(patched.contains(&without_ends(replace)));
        assert_eq!(patched.len() + without_ends(find).len(), without_ends(file).len() + without_ends(replace).len());
        true
    });
}

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use tempfile::TempDir;

use super::{MAX_FILE_BYTES, PatchDraft, ReadError, Source, TextEdit};
use crate::signal::Redactor;

/// The root is `root` in the folder returned, so that a test can put files outside it.
fn tree(files: &[(&str, &str)]) -> (TempDir, Source) {
    let folder = TempDir::new().unwrap();
    let root = folder.path().join("root");
    fs::create_dir(&root).unwrap();
    for (path, text) in files {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    (folder, Source::open(&root).unwrap())
}

fn draft(source: &Source, path: &str, find: &str, replace: &str) -> anyhow::Result<PatchDraft> {
    source.draft(&TextEdit { path: path.into(), find: find.into(), replace: replace.into() }, &Redactor::for_tests())
}

fn frames(source: &Source, log: &str) -> String {
    source.frames(log).iter().map(|frame| format!("{}:{}", frame.path, frame.line)).collect::<Vec<_>>().join(" ")
}

#[test]
fn reads_stay_inside_the_root() {
    let large = "#".repeat(MAX_FILE_BYTES + 1);
    let private = [".env", ".git/config", "tls.PEM", "id_rsa", "credentials.json", "secrets/db.yaml", "api_token"];
    let mut files =
        vec![("../credentials", "outside"), ("a.py", "x = 1\n"), ("b.bin", "\0"), ("big.py", large.as_str())];
    files.extend(private.map(|path| (path, "private")));
    let (folder, source) = tree(&files);
    let links = [("out.py", "../credentials"), ("up", ".."), ("env.py", ".env"), ("alias.py", "a.py")];
    for (link, target) in links {
        symlink(target, source.root.join(link)).unwrap();
    }
    fs::write(folder.path().join("b.py"), "x = 2\n").unwrap();
    let read =
        |path: &str| source.excerpt(path, 1, 200, &Redactor::for_tests()).unwrap_or_else(|error| error.to_string());
    let [outside, hidden, missing, not_text] =
        [ReadError::Outside, ReadError::Private, ReadError::NoSuchFile, ReadError::NotText].map(|it| it.to_string());
    for path in private {
        assert_eq!(read(path), hidden, "{path}");
    }
    let cases = [
        ("./a.py", "a.py, lines 1-1 of 1:\nx = 1"),
        ("alias.py", "a.py, lines 1-1 of 1:\nx = 1"),
        ("out.py", outside.as_str()),
        ("up/b.py", outside.as_str()),
        ("../b.py", outside.as_str()),
        ("env.py", hidden.as_str()),
        ("none.py", missing.as_str()),
        ("b.bin", not_text.as_str()),
        ("", not_text.as_str()),
        ("big.py", "the file is over 512 KiB, so choose another"),
    ];
    for (path, expected) in cases {
        assert_eq!(read(path), expected, "{path}");
    }
    assert_eq!(read(folder.path().join("b.py").to_str().unwrap()), outside);
    assert_eq!(frames(&source, "out.py:1 up/b.py:1 env.py:1 ../a.py:1"), "");
    assert_eq!(draft(&source, "out.py", "outside", "x").unwrap_err().to_string(), outside);
}

#[test]
fn frames_are_found_innermost_first() {
    let text = "\n".repeat(20);
    let files = "src/web.py src/db.py a/util.py b/util.py java/com/shop/Cart.java java/com/shop/util/List.java \
        main.go store/rows.go vendor/lib/pool.go src/main.rs lib/index.js";
    let (_folder, source) = tree(&files.split(' ').map(|path| (path, text.as_str())).collect::<Vec<_>>());
    let cases = [
        (
            "Traceback (most recent call last):\n  File \"/app/src/web.py\", line 3, in get\n  File \"/app/db.py\", \
             line 7, in run\n  File \"/v/site-packages/src/db.py\", line 9, in run\nKeyError: 1",
            "src/db.py:7 src/web.py:3",
        ),
        (
            "Failed\n\tat com.shop.Cart.pay(Cart.java:4)\nCaused by: Empty\n\tat java.base/java.util.List.get\
             (List.java:2)\n\tat com.shop.Cart$Line.lambda$sum$0(Cart.java:9)",
            "java/com/shop/Cart.java:9 java/com/shop/Cart.java:4",
        ),
        (
            "\t/go/pkg/mod/example.com/x@v1.0.0/main.go:2 +0x1\n\t/b/vendor/lib/pool.go:3\n\t/b/store/rows.go:5 +0x1d\n\
             \t/b/main.go:8",
            "store/rows.go:5 main.go:8",
        ),
        (
            "panicked at src/main.rs:4:5:\n at /h/.cargo/registry/x/src/main.rs:6:1\n at ./src/main.rs:4:5",
            "src/main.rs:4",
        ),
        ("at f (/app/node_modules/x/lib/index.js:1:2)\r\nat g (file:///app/lib/index.js:6:3)", "lib/index.js:6"),
        (r#"{"stack": "File \"C:\\app\\src\\db.py\", line 2"}"#, "src/db.py:2"),
        ("rows.go:12: failed", "store/rows.go:12"),
        ("util.py:1 b/util.py:2 /opt/other/db.py:3", "b/util.py:2"),
        ("main.go:0 main.go:21 main.go:99999999999999999999999 db.example.com:5432", ""),
    ];
    for (log, expected) in cases {
        assert_eq!(frames(&source, log), expected, "{log}");
    }
    let many: Vec<String> = (1..=12).map(|line| format!("main.go:{line}")).collect();
    assert_eq!(frames(&source, &many.join("\n")), many[..8].join(" "));
}

#[test]
fn an_excerpt_is_the_function_or_what_fits() {
    let text = "\u{feff}import os\r\n\r\ndef f(a):\r\n    b = a\r\n    c = b\r\n    return c\r\n\r\nx = 1\r\n";
    let (_folder, source) = tree(&[("a.py", text)]);
    let cases = [
        (5, 200, "a.py, lines 3-6 of 8:\ndef f(a):\n    b = a\n    c = b\n    return c"),
        (4, 52, "a.py, lines 3-5 of 8:\ndef f(a):\n    b = a\n    c = b"),
        (1, 28, "a.py, lines 1-1 of 8:\nimport"),
        (1, 5, "5 bytes leave no room for an excerpt"),
        (0, 200, "a.py has 8 lines, so ask for one of those"),
        (9, 200, "a.py has 8 lines, so ask for one of those"),
    ];
    for (line, max_bytes, expected) in cases {
        let shown = source.excerpt("a.py", line, max_bytes, &Redactor::for_tests());
        assert_eq!(shown.unwrap_or_else(|error| error.to_string()), expected);
    }
}

#[test]
fn a_secret_of_several_lines_moves_no_line() {
    let key = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----";
    let text = format!("A = '''{key}'''\nB = '''{key}'''\ndef f():\n    return A\n");
    let (_folder, source) = tree(&[("a.py", text.as_str())]);
    let redactor = Redactor::for_tests();
    let token = redactor.text(key);
    let whole = format!("a.py, lines 1-8 of 8:\nA = '''{token}\n\n'''\nB = '''{token}\n\n'''\ndef f():\n    return A");
    assert_eq!(source.excerpt("a.py", 2, 500, &redactor).unwrap(), whole);
    assert_eq!(source.excerpt("a.py", 8, 500, &redactor).unwrap(), "a.py, lines 7-8 of 8:\ndef f():\n    return A");
}

#[test]
fn a_diff_keeps_line_ends_and_shows_no_secret() {
    let cases = [
        ("a = 1\n\nb = 2\n", "b = 2\n", "b = 3", "@@ -1,3 +1,3 @@\n a = 1\n \n-b = 2\n+b = 3\n"),
        ("a = 1\r\nb = 2\r\n", "1\nb", "1\nc = 0\nb", "@@ -1,2 +1,3 @@\n a = 1\r\n+c = 0\r\n b = 2\r\n"),
        (
            "b = 2",
            "b = 2\n",
            "b = 3\n",
            "@@ -1 +1 @@\n-b = 2\n\\ No newline at end of file\n+b = 3\n\\ No newline at end of file\n",
        ),
        ("password = 'swordfish'\na = 1\nb = 2\n", "b = 2", "b = 3", "@@ -2,2 +2,2 @@\n a = 1\n-b = 2\n+b = 3\n"),
        ("password = 'swordfish'\nb = 2\n", "b = 2", "b = 3", "@@ -2 +2 @@\n-b = 2\n+b = 3\n"),
    ];
    for (text, find, replace, hunks) in cases {
        let (_folder, source) = tree(&[("a.py", text)]);
        let diff = draft(&source, "a.py", find, replace).unwrap().diff;
        assert_eq!(diff, format!("diff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n{hunks}"));
        assert_eq!(fs::read_to_string(source.root.join("a.py")).unwrap(), text);
    }
}

#[test]
fn a_bad_edit_is_told_what_to_mend() {
    let text = "a = 1\nb = 1\nc = connect(password='swordfish', pool=2)\n";
    let names = ["a.py", "tests/a.py", "test_a.py", "a_test.go", "CartTest.java", "a.spec.ts", "vendor/a.py"];
    let (_folder, source) = tree(&names.map(|path| (path, text)));
    let cause = |path: &str, find: &str, replace: &str| {
        draft(&source, path, find, replace).unwrap_err().to_string().split(", so ").next().unwrap().to_string()
    };
    let long = "d = 4\n".repeat(2500);
    let cases = [
        (" ", "d = 4", "the text to find is empty"),
        ("z = 1", "z = 2", "the text to find is not in the file"),
        ("swordfish", "x", "the text to find is not in the file"),
        ("= 1", "= 2", "the text to find occurs more than once"),
        ("a = 1", "a = '[redacted-secret-00]'", "the edit holds a redaction token"),
        ("pool=2", "pool=9", "a changed line holds what looks like a secret"),
        ("a = 1", "api_key = 'swordfish'", "a changed line holds what looks like a secret"),
        ("a = 1\n", long.as_str(), "the diff is over 16 KiB"),
    ];
    for (find, replace, expected) in cases {
        assert_eq!(cause("a.py", find, replace), expected, "{find}");
    }
    for path in &names[1..6] {
        assert_eq!(cause(path, "a = 1", "a = 2"), "the edit changes tests", "{path}");
    }
    assert_eq!(cause("vendor/a.py", "a = 1", "a = 2"), "the file belongs to a library or a build");
}

#[test]
fn a_scratch_copy_is_patched_and_holds_only_source() {
    let kept = ["src/a.py", "check.sh", "Cargo.toml", "src/build/b.py"];
    let left_out = ["../credentials", ".env", ".git/HEAD", "tls.key", "target/a", "node_modules/x/a.js"];
    let (_folder, source) = tree(&kept.iter().chain(&left_out).map(|path| (*path, "a = 1\n")).collect::<Vec<_>>());
    for (path, mode) in [("check.sh", 0o755), ("src/a.py", 0o444)] {
        fs::set_permissions(source.root.join(path), fs::Permissions::from_mode(mode)).unwrap();
    }
    symlink("../credentials", source.root.join("out.py")).unwrap();
    symlink(source.root.join("src/a.py"), source.root.join("src/alias.py")).unwrap();
    let patch = draft(&source, "src/a.py", "1", "2").unwrap();

    let scratch = source.scratch_copy(&patch).unwrap();
    let mut names: Vec<_> = fs::read_dir(scratch.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["Cargo.toml", "check.sh", "src"]);
    let text = |path: &str| fs::read_to_string(scratch.path().join(path)).unwrap();
    assert_eq!(["src/a.py", "src/alias.py", "src/build/b.py"].map(text), ["a = 2\n", "a = 2\n", "a = 1\n"]);
    let mode = |path: &str| scratch.path().join(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["check.sh", "src/a.py"].map(mode), [0o755, 0o444]);

    let original = source.root.join("src/a.py");
    assert_eq!(fs::read_to_string(&original).unwrap(), "a = 1\n");
    fs::remove_file(&original).unwrap();
    fs::write(&original, "a = 1\nb = 1\n").unwrap();
    assert_eq!(source.scratch_copy(&patch).unwrap_err().to_string(), "src/a.py has changed since the draft");
}

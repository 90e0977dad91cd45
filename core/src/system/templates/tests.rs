use super::write_template;

#[test]
fn a_template_is_a_lines_first_words_that_hold_no_digit() {
    for (line, template) in [
        ("order 17 was  sent, to (bob) in 4ms", "order was sent to bob in"),
        (" pool.go:41 db:5432 is full\nof things", "pool.go:41 is full"),
        ("a b c d e f g h i j k l m", "a b c d e f g h i j k l"),
        ("token [redacted-secret-0a] expired ", "token expired"),
        ("17 ", ""),
    ] {
        let mut written = vec![b'x'];
        write_template(line, &mut written);
        assert_eq!(String::from_utf8(written).unwrap(), template);
    }
}

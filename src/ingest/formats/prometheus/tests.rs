use serde_json::json;

use super::*;

fn read(text: &str) -> Vec<String> {
    let (found, bad_lines) = signals(text, "");
    assert_eq!(bad_lines, Vec::<BadLine>::new());
    let line = |signal: &Signal| {
        format!("{} {} {} {}", signal.metric_type, signal.name, json!(signal.attributes), json!(signal.value))
    };
    found.iter().map(line).collect()
}

#[test]
fn samples_keep_their_type_and_labels() {
    let text = r#"# HELP hits Requests served.
# TYPE hits counter
hits{path="a\"b\\c\n} #",empty="",} 3
# TYPE jobs counter
jobs_total 4 # {trace_id="ab"} 1 12.5
jobs_created 1700000000

load { core = "0" } -1.5e1
{"disk.free","mount.point"="/"} 2
ratio NaN
limit +Inf
"#;
    let wanted = [
        r#"counter hits {"path":"a\"b\\c\n} #"} 3.0"#,
        "counter jobs_total {} 4.0",
        r#"gauge load {"core":"0"} -15.0"#,
        r#"gauge disk.free {"mount.point":"/"} 2.0"#,
    ];
    assert_eq!(read(text), wanted);
    assert_eq!(read(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), wanted);
}

#[test]
fn a_distribution_is_one_signal() {
    let text = r#"# TYPE wait histogram
wait_bucket{op="get",le="+Inf"} 10
wait_bucket{op="get",le="0.5"} 6
wait_bucket{op="put",le="+Inf"} 0
wait_bucket{op="get",le="1"} 9
wait_sum{op="get"} 5
wait_count{op="get"} 10
# TYPE pause summary
pause{quantile="0.99"} 3
pause_sum 8
pause_count 4
"#;
    let wanted = [
        r#"histogram wait {"op":"get"} 0.5"#,
        r#"histogram wait {"op":"put"} null"#,
        r#"gauge pause {"quantile":"0.99"} 3.0"#,
        "summary pause {} 2.0",
    ];
    assert_eq!(read(text), wanted);
    let histogram = signals(text, "").0.remove(0);
    assert_eq!((histogram.count, histogram.buckets), (10.0, vec![(Some(0.5), 6.0), (Some(1.0), 3.0), (None, 1.0)]));
}

#[test]
fn each_format_has_its_own_unit_of_time() {
    for text in ["up 1 1772366400500", "up 1 1772366400.5\n# EOF\n"] {
        assert_eq!(signals(text, "").0[0].time.to_string(), "2026-03-01T12:00:00.5Z");
    }
}

#[test]
fn a_given_service_wins_over_the_labels() {
    for (given, wanted) in [("", "api"), ("cart", "cart")] {
        let signal = signals(r#"up{job="api",env="prod"} 1"#, given).0.remove(0);
        assert_eq!((signal.service.as_str(), signal.environment.as_str()), (wanted, "prod"));
    }
}

#[test]
fn a_bad_line_is_named_and_loses_no_neighbour() {
    let cases = [
        ("<html>", "it does not begin with a metric's name"),
        ("up", "it has no value"),
        ("up one", "its value is not a number"),
        ("up 1 noon", "its timestamp is not a time"),
        ("up 1 2 3", "it goes on after its timestamp"),
        ("up{a=b} 1", "a label's value is not in double quotes"),
        (r#"up{a="b} 1"#, "a quote is never closed"),
        (r#"up{a="b" 1"#, "expected a label's name or `}`"),
        (r#"up{a="b",a="c"} 1"#, "it has the same label twice"),
        ("up{a} 1", "a label has no `=`"),
        ("wait_bucket 1", "a bucket needs a number in its `le` label"),
    ];
    for (line, cause) in cases {
        let (found, bad_lines) = signals(&format!("# TYPE wait histogram\nbefore 1\n{line}\nafter 2"), "");
        let bad_lines: Vec<String> = bad_lines.iter().map(BadLine::to_string).collect();
        assert_eq!((found.len(), bad_lines), (2, vec![format!("line 3: {cause}")]));
    }
}

#[test]
fn a_comment_hides_no_sample_and_loses_no_type_unsaid() {
    assert_eq!(read("# TYPE\u{a0}hits\u{a0}counter\r\nhits 3\r\n"), ["counter hits {} 3.0"]);
    let (found, bad_lines) = signals("# TYPE hits counter\rhits 3\r", "");
    assert!(found.is_empty() && bad_lines[0].to_string().ends_with("lines must end in LF or CRLF"), "{bad_lines:?}");
}

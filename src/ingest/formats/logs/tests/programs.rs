//! Lines as particular programs write them.

use super::*;

#[test]
fn a_served_request_has_the_same_attributes_in_any_format() {
    let clf = "192.0.2.7 - - [02/Jan/2026:03:04:05 +0000]";
    for (line, millis) in [
        (format!(r#"shop.example.com:443 {clf} "PUT /cart?id=1 HTTP/1.1" STATUS 500 "-" "curl/8""#), None),
        (format!(r#"{clf} "PUT /cart?id=1 HTTP/2.0" STATUS 500 "-" "a 1.250 b" 412 0.250 [shop-80] [] 0.249"#), Some(250.0)),
        (format!(r#"{clf} "PUT /cart?id=1 HTTP/1.1" STATUS 500 "-" "-" 51 "web@docker" "http://10.0.0.3" 250ms"#), Some(250.0)),
        (r#"[2026-01-02T03:04:05.000Z] "PUT /cart?id=1 HTTP/2" STATUS UT 500 500 250 - "-" "curl/8" "id" "shop" "-""#.into(), Some(250.0)),
        (r#"[2026-01-02T03:04:05.000Z] "PUT /cart?id=1 HTTP/2" STATUS - via_upstream - "-" 500 500 250 249 "-" "curl/8" "id""#.into(), Some(250.0)),
        (r#"Jan  2 03:04:05 edge haproxy[8]: 192.0.2.7:500 [02/Jan/2026:03:04:05.000] www~ shop/a 0/0/1/500/250 STATUS 500 - - ---- 1/1/1/1/0 0/0 {x} "PUT https://shop.example.com/cart?id=1 HTTP/2.0""#.into(), Some(250.0)),
        (r#"h2 2026-01-02T03:04:05.000000Z app/lb/3f 192.0.2.7:500 10.0.0.3:80 0.000 0.250 0.000 STATUS 500 500 500 "PUT https://shop.example.com:443/cart?id=1 HTTP/2.0" "curl/8" -"#.into(), Some(250.0)),
        ("1767323045.000    250 192.0.2.7 TCP_MISS/STATUS 500 PUT http://shop.example.com/cart?id=1 - HIER_DIRECT/10.0.0.3 text/html".into(), Some(250.0)),
        (r#"[GIN] 2026/01/02 - 03:04:05 | STATUS |   250000µs |  192.0.2.7 | PUT      "/cart?id=1""#.into(), Some(250.0)),
        (format!("{STAMP} stdout F PUT /cart?id=1 STATUS 250.000 ms - 500"), Some(250.0)),
        (format!(r#"{STAMP} stdout F INFO:     192.0.2.7:500 - "PUT /cart?id=1 HTTP/1.1" STATUS OK"#), None),
        (format!(r#"{{"time_iso8601":"{STAMP}","request":"PUT /cart?id=1 HTTP/1.1","status":"STATUS","request_time":"0.250"}}"#), Some(250.0)),
        (format!(r#"{{"start_time":"{STAMP}","method":"PUT","path":"/cart?id=1","response_code":STATUS,"duration":250}}"#), Some(250.0)),
        (format!(r#"{{"StartUTC":"{STAMP}","level":"info","RequestMethod":"PUT","RequestPath":"/cart?id=1","DownstreamStatus":STATUS,"Duration":250000000}}"#), Some(250.0)),
        (r#"{"ts":1767323045,"level":"info","msg":"handled","request":{"proto":"h2","method":"PUT","uri":"/cart?id=1"},"status":STATUS,"duration":0.25}"#.into(), Some(250.0)),
        (r#"{"time":1767323045000,"level":30,"req":{"method":"PUT","url":"/cart?id=1"},"res":{"statusCode":STATUS},"responseTime":250}"#.into(), Some(250.0)),
        (format!(r#"{{"timestamp":"{STAMP}","httpRequest":{{"requestMethod":"PUT","requestUrl":"https://a.example.com/cart?id=1","status":STATUS,"latency":"0.250s"}}}}"#), Some(250.0)),
        (format!(r#"{STAMP} heroku[router]: at=info method=PUT path="/cart?id=1" service=250ms status=STATUS"#), Some(250.0)),
        (r#"192.0.2.7 -  02/Jan/2026:03:04:05 +0000 "PUT /cart?id=1" STATUS"#.into(), None),
        (format!(r#"time={STAMP} method=PUT path="/cart?id=1" service=250ms status=STATUS"#), Some(250.0)),
    ] {
        for (status, level) in [(200, Info), (503, Error)] {
            let signal = one(&line.replace("STATUS", &status.to_string()));
            let keys = ["http.response.status_code", "http.request.method", "url.path", "url.query", "duration_ms"];
            let read = json!(keys.map(|key| signal.attributes.get(key)));
            assert_eq!(read, json!([status, "PUT", "/cart", "id=1", millis]), "{line}");
            assert_eq!((signal.level, signal.time), (level, at(STAMP)), "{line}");
            assert_ne!(signal.service, "250ms");
        }
    }
}

#[test]
fn a_call_to_another_is_no_served_request() {
    for line in [
        r#"DEBUG:urllib3.connectionpool:https://api.example.com:443 "GET /rates HTTP/1.1" 503 12"#,
        r#"INFO:httpx:HTTP Request: GET https://api.example.com/rates "HTTP/1.1 503 Service Unavailable""#,
        r#"{"level":"info","msg":"fetched","url":"https://api.example.com/rates","status":503}"#,
    ] {
        let signal = one(line);
        assert!(signal.level <= Info && !signal.attributes.contains_key("url.path"), "{signal:?}");
    }
}

#[test]
fn a_level_is_read_on_its_loggers_scale() {
    for (field, level) in [
        (r#""Log_Level":"Warning""#, Warn),
        (r#""level":"ERROR+2""#, Error),
        (r#""levelno":30"#, Warn),
        (r#""levelno":40"#, Error),
        (r#""level":40"#, Warn),
        (r#""level":400"#, Error),
        (r#""severity":400"#, Warn),
        (r#""level_value":40000"#, Error),
        (r#""SeverityNumber":21"#, Critical),
        (r#""short_message":"gone","level":3"#, Error),
        (r#""t":{"$date":"2026-01-02T03:04:05Z"},"s":"W""#, Warn),
        (r#""record":{"level":{"name":"ERROR"}}"#, Error),
        (r#""loss":NaN,"most":-Infinity,"note":"NaN","level":"error""#, Error),
    ] {
        let signal = one(&format!(r#"{{{field},"msg":"no stock"}}"#));
        assert_eq!((signal.level, signal.body.as_str()), (level, "no stock"), "{field}");
    }
}

#[test]
fn marks_and_counts_give_the_right_level() {
    for (line, level) in [
        ("7:M 02 Jan 2026 03:04:05.000 # Can't save in background", Warn),
        ("7:S 02 Jan 2026 03:04:05.000 * Error condition cleared", Info),
        ("[02-Jan-2026 03:04:05 UTC] PHP Parse error:  syntax error in /srv/a.php on line 3", Critical),
        ("[02-Jan-2026 03:04:05 UTC] PHP Deprecated:  Old way in /srv/a.php on line 3", Info),
        ("2026-01-02 03:04:05 done, ok: 12, error: 0", Info),
        ("2026-01-02 03:04:05 [ERROR: 0 WARN: 0] done", Info),
        ("2026-01-02 03:04:05 job 41, error: null", Info),
        ("2026-01-02 03:04:05 ERROR: 0 rows were saved", Error),
        ("2026-01-02\u{a0}03:04:05\u{a0}ERROR\u{a0}gone", Error),
        (r#"{"time":"2026-01-02T03:04:05Z","level":"error","msg":"gone"},"#, Error),
    ] {
        let signal = one(line);
        assert_eq!((signal.level, signal.time), (level, at(STAMP)), "{line}");
    }
}

#[test]
fn a_record_of_several_lines_is_one_signal() {
    for (record, level) in [
        (
            "PHP Fatal error:  Uncaught Gone in /a.php:4\nStack trace:\n#0 /b.php(8): run()\n#1 {main}\n  thrown in /a.php",
            Critical,
        ),
        (
            "[2026-01-02 03:04:05] prod.ERROR: gone {\"exception\":\"(Gone)\n[stacktrace]\n#0 /b.php(8): run()\n\"} ",
            Error,
        ),
        ("/a.rb:2:in 'Integer#/': divided by 0 (ZeroDivisionError)\n\tfrom /a.rb:5:in '<main>'", Error),
        ("F, [2026-01-02T03:04:05 #8] FATAL -- : gone\napp/a.rb:2:in `total'\napp/b.rb:5:in `show'", Critical),
        (
            "Error: gone\n    at a (/a.js:1:2)\nEmitted 'error' event on Server instance at:\n    at b (/b.js:1:2)",
            Error,
        ),
        ("Unhandled exception. System.IO.IOException: gone\n   at Shop.Export.Run()", Error),
        (
            "03:04:05 [error] GenServer Cart terminating\n** (KeyError) no :id\n    cart.ex:27\nLast message: :total",
            Error,
        ),
        (
            "2026-01-02 03:04:05 UTC [9] ERROR:  deadlock\n2026-01-02 03:04:05 UTC [9] STATEMENT:  UPDATE a\n\tSET b = 1",
            Error,
        ),
    ] {
        let signals = read(&format!("INFO up\n{record}\nINFO up"));
        let read: Vec<_> = signals.iter().map(|signal| (signal.level, signal.body.as_str())).collect();
        assert_eq!(read, [(Info, "INFO up"), (level, record), (Info, "INFO up")]);
    }
}

#[test]
fn the_message_of_dotnets_console_joins_its_header() {
    let signals =
        read("info: Shop.Cart[0]\n      Error page ready\nfail: Shop.Cart[1]\n      No stock\n         at A.B()\n");
    let read: Vec<_> = signals.iter().map(|signal| (signal.level, signal.body.as_str())).collect();
    assert_eq!(
        read,
        [(Info, "info: Shop.Cart[0] Error page ready"), (Error, "fail: Shop.Cart[1] No stock\n         at A.B()")]
    );
}

#[test]
fn a_fallback_names_only_lines_that_name_no_service() {
    let reader = LogReader::new("test", "").or_service("web");
    let lines = [json!({"service": "cart", "msg": "a"}), json!({"hostname": "vm-1", "msg": "a"}), json!("a")];
    assert_eq!(lines.map(|line| reader.read_json(line, now()).service), ["cart", "web", "web"]);
}

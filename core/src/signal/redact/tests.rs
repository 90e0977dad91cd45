use super::*;
use crate::signal::mutate::fuzz_text;
use crate::signal::trials::quick_and_long;

/// Text around a secret, with `{}` for the secret. Keys are assembled, so that scanners leave this file alone.
fn planted() -> Vec<(&'static str, String)> {
    let filler = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8";
    let mut cases: Vec<(&str, String)> = [
        ("dial postgres://app:{}@db:5432/shop", "hunter2!x"),
        ("dial redis://:{}@cache", "p@ss:word"),
        ("login password={} user=7", "hunter2"),
        ("DB_PASSWORD: {}", "hunter2"),
        ("UID=app;PWD={};", "/hunter2"),
        ("PWD={};UID=app", "/hunter2"),
        ("UID=app ; PWD={}", "/hun/ter2"),
        ("GET /login?user=a&PWD={}", "//hunter2"),
        ("MYSQL_PWD={}", "/home/hunter2"),
        ("OLDPWD={}", "hunter2"),
        ("STATUSPAGE_TOKEN={}", "hunter2"),
        ("next_token={}", "a|password=hunter2"),
        (r#"{"api_key": "{}", "n": 1}"#, "two words"),
        (r#"{\"clientSecret\":\"{}\"}"#, "s3cr3t"),
        (r#"{"authorization":["{}"]}"#, "Basic dXNlcjpwYXNz"),
        ("GET /x?access_token={}&page=2", "abc.def"),
        ("Authorization: Basic {}", "dXNlcjpwYXNz"),
        ("sent bearer {} upstream", "0123456789abcdefghij"),
        ("Cookie: {}", "sid=abc; theme=dark"),
        ("mysql --password {} -h db", "hunter2"),
        (r#"["db","--password","{}"]"#, "hunter2"),
        ("Authorization: ApiKey {}", "abc123"),
        ("open shop:{}@tcp(db:3306)/orders", "p@ss:w/rd"),
        ("open shop:{}@unix(/run/mysqld.sock)/orders", "hunter2"),
        ("dial app:{}@db.internal:5432/shop", "hunter2"),
        ("dial postgres://app:{}@db:5432/shop", "Zx9/k2Qw=="),
        ("jdbc:oracle:thin:scott/{}@//db:1521/shop", "tiger"),
        ("ALTER ROLE app WITH ENCRYPTED PASSWORD '{}' VALID UNTIL 'infinity'", "it''s secret"),
        ("create user app password E'{}';", "hunter2"),
        ("SET PASSWORD FOR 'app'@'%' = '{}'", "hunter2"),
        ("CREATE USER 'app'@'%' IDENTIFIED WITH mysql_native_password BY '{}'", "hunter2"),
        ("ALTER USER app IDENTIFIED BY {};", "hunter2"),
        ("curl -fsSu deploy:{} https://example.com", "hunter2"),
        ("curl https://example.com --user 'deploy:{}'", "two words"),
        (r#"["curl","-u","deploy:{}","https://example.com"]"#, "hunter2"),
        ("(mariadb-dump -uroot -p{} shop)", "hunter2"),
        ("mysql -p'{}' shop", "two words"),
        ("sshpass -p {} ssh host", "hunter2"),
        ("redis-cli -h cache -a {} ping", "hunter2"),
        ("docker login -u ci -p {} registry.example.com", "hunter2"),
        ("login --client-secret {} --tenant a", "hunter2"),
        (r#"<wsse:Password Type="text">{}</wsse:Password>"#, "hunter2"),
        ("<apiKey><![CDATA[{}]]></apiKey>", "a<b"),
        (r#"<add key="Db.Password" value="{}"/>"#, "hunter2"),
        (r#"<entry key="db.password">{}</entry>"#, "hunter2"),
        ("<name>fs.secret.key</name><value>{}</value>", "hunter2"),
        (r#"[{"name": "DB_PASSWORD", "value": "{}"}, {"name": "HOST", "value": "db"}]"#, "hunter2"),
        (r#"{\"value\":\"{}\",\"name\":\"API_TOKEN\"}"#, "hunter2"),
        ("- name: DB_PASSWORD\n  value: {}\n", "hunter2"),
        ("EnvVar{Name:DB_PASSWORD,Value:{},ValueFrom:nil,}", "hunter2"),
        ("ParameterKey=DbPassword,ParameterValue={}", "hunter2"),
        ("SECRET_KEY_BASE={} RAILS_ENV=production", "abc123"),
        ("REDIS_PASS={}", "hunter2"),
        ("using token: {} for the call", "9fQ2xLr7"),
        ("login with password: {} failed", "swordfish"),
        ("the secret: {}", "swordfish"),
        ("mail to {}.", "jo.doe+x@example.co.uk"),
        ("an <{}>", "jürgen@müller.de"),
        ("GET /u?mail={}", "jo%40example.com"),
        ("card {} declined", "4111 1111 1111 1111"),
        ("pan={},", "5500005555555559"),
        ("{}", "3782-822463-10005"),
        ("ssn {}", "078-05-1120"),
        ("jwt {}", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln"),
    ]
    .map(|(text, secret)| (text, secret.to_string()))
    .into();
    for prefix in ["ghp_", "github_pat_", "glpat-", "xoxb-", "sk-ant-", "sk_live_", "AIza"] {
        cases.push(("using {} now", format!("{prefix}{filler}")));
    }
    cases.push(("id {}", format!("AKIA{}", "ABCDEFGH23456789")));
    cases.push(("key {} end", format!("-----BEGIN RSA {0}-----\nMIIB\n-----END RSA {0}-----", "PRIVATE KEY")));
    cases
}

#[test]
fn a_planted_secret_is_replaced_and_nothing_else() {
    let redactor = Redactor::for_tests();
    for (around, secret) in planted() {
        let text = around.replace("{}", &secret);
        let clean = redactor.text(&text);
        let (before, after) = around.split_once("{}").unwrap();
        let token = clean.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)).unwrap_or_default();
        assert!(token.starts_with(TOKEN_PREFIX) && token.ends_with(']') && token.len() < 30, "{text} gave {clean}");
        assert_eq!(redactor.text(&clean), clean, "a second pass must change nothing");
    }
}

#[test]
fn what_an_engineer_needs_is_untouched() {
    let redactor = Redactor::for_tests();
    for text in [
        "deployed 9fceb02d0ae598e95dc970b74767f19372d61af8 as v1.24.3-rc.1",
        "trace_id=4bf92f3577b34da6a3ce929d0e0e4736 span_id=00f067aa0ba902b7",
        "from 203.0.113.9 and 2001:db8::1 at 1767229145487160534",
        "pulled shop/cart@sha256:41111111111111115bd0 and left-pad@1.3.0",
        "git@github.com:acme/shop.git via getty@tty1.service",
        "invalid token: expired; tokens_in=5 token_count=3",
        "sudo: dev : TTY=pts/0 ; PWD=/home/dev ; USER=root OLDPWD=/srv",
        r#"GET /orders?next_token=abc gave {"nextPageToken": "def"}"#,
        "cannot refresh token: deadline exceeded",
        "get token: x509: certificate has expired; fetch token: 401 Unauthorized",
        "cannot read secret: secrets is forbidden; load credentials: permission denied",
        "the device was identified by its serial; password authentication failed for user 'app'",
        "docker run -u 1000:1000 -p 3306:3306 mysql; find /var/lib/mysql -mtime +7 -print; mysql -p shop",
        "opened reader@tcp(db:3306)/orders and shop/cart:1.2@sha256:4111aa; bypass=true",
        r#"<password/> {"name":"DB_PASSWORD","valueFrom":{}} ["user","password","email"] usage: <password> <host>"#,
        "ratio 0.4111111111111111, order 4111111111111112",
        "request 550e8400-e29b-41d4-a716-446655440000 on disk-pressure-eviction-threshold",
    ] {
        assert_eq!(redactor.text(text), text);
    }
}

#[test]
fn a_command_hides_no_other_secret_from_the_search() {
    let redactor = Redactor::for_tests();
    let clean = redactor.text("curl -H 'X-Api-Key: first1' https://example.com:8443/u/jo@example.com -u a:second2");
    assert!(["first1", "jo@", "second2"].iter().all(|it| !clean.contains(it)) && clean.contains(":8443/u/"), "{clean}");
}

#[test]
fn a_service_keeps_a_name_that_looks_like_an_address() {
    let redactor = Redactor::for_tests();
    assert_eq!(redactor.identifier("celery@worker.internal"), "celery@worker.internal");
    assert_eq!(redactor.identifier("rabbit@mq1.example.com"), "rabbit@mq1.example.com");
    assert!(redactor.identifier("jo@example.com").starts_with("[redacted-email"));
    assert!(!redactor.identifier("amqp://app:hunter2@mq.internal").contains("hunter2"));
}

#[test]
fn equal_values_correlate_only_under_one_key() {
    let (redactor, other) = (Redactor::for_tests(), Redactor::new(b"other", &[], &[]).unwrap());
    assert_eq!(redactor.text("a@example.com"), redactor.text("a@example.com"));
    assert_ne!(redactor.text("a@example.com"), redactor.text("b@example.com"));
    assert_ne!(redactor.text("a@example.com"), other.text("a@example.com"));
}

#[test]
fn a_name_can_make_a_value_secret() {
    let redactor = Redactor::for_tests();
    for key in ["db.password", "X-Api-Key", "accessToken", "http.request.header.authorization"] {
        assert!(redactor.field(key, "plain").starts_with(TOKEN_PREFIX), "{key}");
    }
    assert!(redactor.field("PWD", "/hunter2").starts_with(TOKEN_PREFIX));
    assert_eq!(redactor.field("gen_ai.token.type", "input"), "input");
    assert_eq!((redactor.field("env.OLDPWD", "/srv"), redactor.field("NextToken", "7")), ("/srv".into(), "7".into()));
    assert!(redactor.integer("pan", 4111111111111111).is_some());
    assert!(redactor.integer("nanos", 1767229145487160534).is_none());
}

#[test]
fn the_daemons_own_secrets_and_the_users_patterns_are_hidden() {
    let redactor = Redactor::new(b"k", &["correct.", "correct.horse"], &["customer (C[0-9]+)".into()]).unwrap();
    let clean = redactor.text("correct.horse for customer C42");
    assert!(!clean.contains("horse") && !clean.contains("C42") && clean.contains(" for customer "), "{clean}");
}

quick_and_long!(hints_never_hide_a_match, 3000, 100_000);
fn hints_never_hide_a_match(runs: u64) {
    let redactor = Redactor::new(b"key", &["schlüssel.phrase"], &[]).unwrap();
    let mut texts: Vec<_> = planted().iter().map(|(around, secret)| around.replace("{}", secret)).collect();
    let long = "0123456789abcdefghij";
    texts.extend([
        "a schlüssel.phrase".to_string(),
        format!("https://{long}@host"),
        format!("/file?a=1&X-Amz-Signature={long}"),
        format!("hooks.slack.com/services/{long}"),
    ]);
    fuzz_text(runs, &texts, |text| {
        let by_every_pattern = redactor.by_patterns(text);
        assert_eq!(redactor.text(text), by_every_pattern);
        by_every_pattern != text
    });
}

#[test]
fn a_hint_is_found_wherever_the_middle_of_the_text_falls() {
    let redactor = Redactor::new(b"key", &[], &[]).unwrap();
    for (before, after) in (0..24).flat_map(|before| (0..24).map(move |after| (before, after))) {
        let around = |middle: &str| format!("{}{middle}{}", " ".repeat(before), " ".repeat(after));
        assert!(redactor.has_hint(&around("PRIVATE KEY")) && !redactor.has_hint(&around("PRIVATE KEG")));
    }
    // Else the first half's search would always run to the end.
    let after_a_word =
        b"sent ".iter().fold(redactor.hints_start, |state, byte| redactor.hints.next_state(state, *byte));
    assert_eq!(after_a_word, redactor.hints_start);
}

#[test]
fn a_secret_that_is_learned_later_is_hidden_with_the_earlier_ones() {
    let redactor = Redactor::new(b"key", &["first-phrase"], &[]).unwrap();
    let first = redactor.text("first-phrase").into_owned();
    assert_eq!(redactor.text("second-phrase"), "second-phrase");
    redactor.learn(&Redactor::new(b"other", &["second-phrase", "first-phrase-longer"], &[]).unwrap()).unwrap();
    assert_eq!(redactor.text("first-phrase"), first);
    let clean = redactor.text("second-phrase first-phrase-longer");
    assert!(!clean.contains("phrase") && !clean.contains("longer"), "{clean}");
}

#[test]
fn a_users_pattern_that_names_a_field_hides_it_once_the_line_is_split() {
    let redactor = Redactor::new(b"k", &[], &[r"customer=(\w+)".into(), r"badge=\d+".into()]).unwrap();
    assert_eq!(format!("customer={}", redactor.field("customer", "C42 left")), redactor.text("customer=C42 left"));
    assert!(redactor.integer("badge", 42).is_some_and(|token| token.starts_with("[redacted-custom-")));
    assert_eq!((redactor.field("order", "C42"), redactor.integer("order", 42)), ("C42".into(), None));
}

#[test]
fn a_signature_is_hidden_wherever_it_stands_in_a_query() {
    let signature = "0123456789abcdef~ghij";
    for query in ["sig={}&se=1", "/f?Expires=1&Signature={}", "/f?X-Amz-Signature={}"] {
        let text = query.replace("{}", signature);
        let clean = Redactor::for_tests().field("url.query", &text).into_owned();
        assert!(!clean.contains("0123") && !clean.contains("ghij"), "{clean}");
    }
}

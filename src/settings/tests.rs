use tempfile::TempDir;

use super::*;

fn load(files: &[(&str, &str)], environment: &[(&str, &str)]) -> Result<Settings, Vec<String>> {
    let dir = TempDir::new().unwrap();
    std::fs::create_dir(dir.path().join("conf.d")).unwrap();
    for (name, text) in files {
        std::fs::write(dir.path().join(name), text.replace("DIR", dir.path().to_str().unwrap())).unwrap();
    }
    let environment = environment.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let sources =
        Sources { file: Some(dir.path().join(files[0].0)), environment, flags: vec![("data_dir", "/data".into())] };
    Settings::load(&sources).map_err(|bad| bad.0)
}

#[test]
fn every_mistake_is_told_at_once_with_the_nearest_name() {
    let text = r#"
        autonomy = "autonomus"
        [listen]
        http = "0.0.0.0:4318"
        [rule.disk]
        metric = "disk"
        abov = 0.9
        cooldown = "soon"
        [rule.pool]
        log = "("
        [tool.rotate]
        command = ["rotate", "{traget}"]
        targets = ["*"]
        [tool.purge]
        command = ["purge"]
        [runbook.free]
        rule = "disc"
        steps = ["rotat", "purge"]
        [policy.p]
        deny = 'target.lables.class == "db"'
    "#;
    let mut problems = load(&[("s.toml", text)], &[]).unwrap_err();
    problems.sort();
    let expected = [
        "autonomy: unknown value `autonomus`; did you mean `autonomous`?",
        "listen.http: reaches beyond loopback",
        "policy.p.deny: there is no field `lables`",
        "rule.disk.abov: unknown key `abov`; did you mean `above`?",
        "rule.disk.cooldown: invalid value",
        "rule.pool.log: not a regular expression: unclosed group",
        "runbook.free.rule: there is no rule `disc`; did you mean `disk`?",
        "runbook.free.steps: there is no tool `rotat`; did you mean `rotate`?",
        "tool.purge: missing",
        "tool.rotate.command: there is no placeholder {traget}; did you mean {target}?",
    ];
    assert!(
        problems.len() == expected.len() && problems.iter().zip(expected).all(|(a, b)| a.starts_with(b)),
        "{problems:#?}"
    );
}

#[test]
fn files_the_environment_and_secret_files_add_up() {
    let main = "\u{feff}[rule.disk-full]\r\nmetric = 'm'\r\nabove = 1\r\nwhere = { 'http.Route' = 500 }\r\n[service.'a.B']\r\n[listen]\r\ntoken = 'overridden'";
    let more = "[rule.disk-full]\nseverity = 'HIGH'\n[listen]\ntoken_file = 'DIR/token'\n[service.'a.B']\nlabels = { token_file = 'x' }";
    let environment = [
        ("SENTINEL__RULE__DISK_FULL__ABOVE", "0.5"),
        ("SENTINEL__RULE__DISK_FULL__BY", "['a', 'b']"),
        ("NATS_URL", "nats://u:a-long-password@h:1"),
    ];
    let settings =
        load(&[("s.toml", main), ("conf.d/1.toml", more), ("token", "from-a-file\r\n")], &environment).unwrap();
    let rule = &settings.rule["disk-full"];
    assert_eq!((rule.above, rule.severity.as_str(), rule.by.len()), (Some(0.5), "high", 2));
    assert!(rule.filters["http.Route"].matches("500") && settings.service["a.B"].labels.contains_key("token_file"));
    assert_eq!(
        (settings.listen.token.as_ref().unwrap().expose(), settings.nats.addresses().as_str()),
        ("from-a-file", "nats://h:1")
    );
    let clean = settings.redactor("k", &[]).unwrap().text("from-a-file a-long-password").into_owned();
    assert!(!clean.contains("file") && !clean.contains("long"), "{clean}");
}

#[test]
fn a_syntax_error_names_its_line_without_quoting_it() {
    let problems = load(&[("s.toml", "\n[listen]\ntoken = hunter2")], &[]).unwrap_err();
    assert!(problems[0].contains("line 3") && !problems[0].contains("hunter2"), "{problems:?}");
}

#[test]
fn a_name_that_ends_in_file_is_only_a_name() {
    let main = "policy.delete_file.deny = 'true'\npolicy.password_file.deny = 'true'";
    let settings = load(&[("s.toml", main), ("conf.d/1.toml", "policy.delete.deny = 'true'")], &[]).unwrap();
    assert_eq!(settings.policy.keys().collect::<Vec<_>>(), ["delete", "delete_file", "password_file"]);
}

#[test]
fn a_secret_that_cannot_be_read_is_one_mistake() {
    let problems = load(&[("s.toml", "[notify.slack]\ntoken_file = 'DIR/absent'\nchannel = 'C1'")], &[]).unwrap_err();
    assert!(problems.len() == 1 && problems[0].starts_with("notify.slack.token_file: cannot read"), "{problems:?}");
}

#[test]
fn a_step_names_only_a_target_of_its_tool() {
    let text = r#"
        rule.down.log = "down"
        tool.restart = { targets = ["cart"], command = ["true"] }
        runbook.up = { rule = "down", steps = [{ tool = "restart", target = "web" }] }
    "#;
    assert_eq!(
        load(&[("s.toml", text)], &[]).unwrap_err(),
        ["runbook.up.steps: web is not among the targets of restart"]
    );
}

#[test]
fn a_conf_d_that_cannot_be_listed_is_a_mistake() {
    let dir = TempDir::new().unwrap();
    for name in ["s.toml", "conf.d"] {
        std::fs::write(dir.path().join(name), "").unwrap();
    }
    let sources = Sources { file: Some(dir.path().join("s.toml")), ..Sources::default() };
    let problems = Settings::load(&sources).unwrap_err().0;
    assert!(problems[0].starts_with("cannot read") && problems[0].contains("conf.d"), "{problems:?}");
}

/// The files of `config/`, and every TOML block of the docs.
#[test]
fn every_example_loads() {
    let root = env!("CARGO_MANIFEST_DIR");
    let paths = |pattern: &str| glob::glob(&format!("{root}/{pattern}")).unwrap().flatten();
    let read = |path: PathBuf| (std::fs::read_to_string(&path).unwrap(), path);
    let mut examples: Vec<_> = paths("config/**/*.toml").map(read).collect();
    for (page, path) in paths("docs/**/*.md").chain(paths("README.md")).map(read) {
        examples.extend(
            page.split("```toml\n").skip(1).map(|rest| (rest.split("```").next().unwrap().into(), path.clone())),
        );
    }
    assert!(!examples.is_empty());
    let secret_file = regex::Regex::new(r#"(\w+)_file = "([^"]*)""#).unwrap();
    let mut wrong = Vec::new();
    for (text, path) in examples {
        let mut files = Vec::new();
        let text = secret_file.replace_all(&text, |found: &regex::Captures| {
            let secret = if &found[1] == "url" { "https://secret.invalid/" } else { "c2VjcmV0" };
            files.push((format!("secret{}", files.len()), format!("{secret}{:04}", files.len())));
            format!("{}_file = 'DIR/{}'", &found[1], files.last().unwrap().0)
        });
        let files = files.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        let problems =
            load(&files.chain([("s.toml", &*text)]).rev().collect::<Vec<_>>(), &[]).err().unwrap_or_default();
        let is_of_this_machine = |problem: &String| problem.contains("/etc/") || problem.contains("/srv/");
        wrong
            .extend(problems.iter().filter(|it| !is_of_this_machine(it)).map(|it| format!("{}: {it}", path.display())));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

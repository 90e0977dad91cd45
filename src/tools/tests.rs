use serde_json::json;

use super::*;

fn toolbox(mut tool: Json) -> Toolbox {
    tool["targets"] = "*".into();
    Toolbox::new(
        &serde_json::from_value(json!({"t": tool})).unwrap(),
        &BTreeMap::new(),
        &BTreeMap::new(),
        Systems::default(),
        Redactor::for_tests(),
    )
}

fn render(tool: Json, target: &str, params: Json) -> Result<String, ActionError> {
    let action = toolbox(tool).render("t", &ServiceId::named(target), params.as_object().unwrap(), IncidentId(7))?;
    Ok(action.effect.preview())
}

async fn run(mut tool: Json) -> ToolResult {
    tool["read_only"] = true.into();
    let toolbox = toolbox(tool);
    toolbox.run_probe(&toolbox.probe("t", &ServiceId::named("cart"), IncidentId(1)).unwrap()).await.unwrap()
}

#[test]
fn only_plain_names_and_what_the_schema_spells_out_fill_a_placeholder() {
    let tool = || json!({"command": ["x", "{target}", "--n={n}", "${target}", "{print}", "{incident}"], "params": {"n": {"default": 2}}});
    assert_eq!(render(tool(), "cart", json!({})).unwrap(), r#"x cart --n=2 "${target}" "{print}" inc-7"#);
    for (target, params) in [("-rf", json!({})), ("a;b", json!({})), ("cart", json!({"n": "$(id)"}))] {
        assert!(render(tool(), target, params).unwrap_err().to_string().contains("not a plain name"));
    }
    let call =
        json!({"http": {"url": "http://x/{p}", "body": {"n": "{n}"}}, "params": {"p": {"enum": ["a/b c"]}, "n": {}}});
    assert_eq!(render(call, "cart", json!({"p": "a/b c", "n": 3})).unwrap(), r#"POST http://x/a%2Fb%20c {"n":3}"#);
}

#[test]
fn a_misspelt_placeholder_and_a_key_that_nothing_reads_are_named() {
    let misspelt = "there is no placeholder {traget}; did you mean {target}?";
    for (mut tool, key, problem) in [
        (json!({"http": {"url": "http://x/", "body": {"name": "{traget}"}}}), "http", misspelt),
        (json!({"mcp": {"server": "s", "tool": "t", "arguments": {"name": "{traget}"}}}), "mcp.arguments", misspelt),
        (json!({"mcp": {"server": "s", "tool": "t"}, "token": "t"}), "token", "is only for `http` and `undo_http`"),
    ] {
        tool["targets"] = "*".into();
        let mut problems = crate::domain::Problems::default();
        serde_json::from_value::<ToolSettings>(tool).unwrap().check("t", &mut problems);
        assert_eq!(problems.0, [format!("tool.t.{key}: {problem}")]);
    }
}

#[tokio::test]
async fn output_is_redacted_and_capped_and_the_environment_is_bare() {
    let script = "echo password=hunter2; env | cut -d= -f1; head -c 5000000 /dev/zero | tr '\\0' x >&2; exit 3";
    let result = run(json!({"command": ["sh", "-c", script], "env": {"MINE": "1"}})).await;
    assert_eq!((result.ok, result.detail.as_str()), (false, "exit status: 3"));
    assert!(result.output.len() < 5000 && result.output.ends_with("[cut]") && result.output.contains("MINE"));
    assert!(!result.output.contains("hunter2") && !result.output.contains("CARGO"), "{}", result.output);
}

#[tokio::test]
async fn a_time_out_ends_the_whole_process_group() {
    let script = "trap '' TERM; sleep 600 & echo $!; wait";
    let result = run(json!({"command": ["sh", "-c", script], "timeout": "1s"})).await;
    assert_eq!(result.detail, "timed out after 1s");
    let stat = format!("/proc/{}/stat", result.output.parse::<u32>().unwrap());
    for _ in 0..200 {
        if std::fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z")) {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    panic!("the grandchild is still running");
}

#[test]
fn a_tool_that_may_change_things_is_no_probe() {
    let refused = toolbox(json!({"command": ["true"]})).probe("t", &ServiceId::named("cart"), IncidentId(1));
    assert_eq!(refused.unwrap_err().to_string(), "t is no read-only tool");
}

use serde_json::json;

use super::connection::shorten;
use super::*;

fn settings(table: Json) -> McpSettings {
    serde_json::from_value(table).unwrap()
}

#[test]
fn mistakes_name_their_key() {
    let url = "https://example.com/mcp";
    let cases = [
        (json!({"command": ["flags"], "env": {"MODE": "a"}}), ""),
        (json!({"url": url, "token": "t", "headers": {"X-Team": "a"}}), ""),
        (json!({}), "mcp.flags: needs either `command` or `url`"),
        (json!({"command": ["flags"], "url": url}), "mcp.flags: needs either `command` or `url`"),
        (json!({"command": []}), "mcp.flags.command: must name a program"),
        (json!({"command": ["flags"], "token": "t"}), "mcp.flags.token: goes with `url`; a command takes `env`"),
        (json!({"url": "ws://example.com"}), "mcp.flags.url: must begin with http:// or https://"),
        (json!({"url": url, "env": {"MODE": "a"}}), "mcp.flags.env: goes with `command`"),
        (json!({"url": url, "headers": {"a b": "c"}}), "mcp.flags.headers.a b: not a valid HTTP header"),
        (json!({"url": url, "headers": {"Accept": "c"}}), "mcp.flags.headers.Accept: MCP sets this header itself"),
    ];
    for (table, expected) in cases {
        let mut problems = Problems::default();
        settings(table).check("flags", &mut problems);
        assert_eq!(problems.0.join("\n"), expected);
    }
}

#[test]
fn a_result_is_its_text() {
    let text = |text: &str| json!({"type": "text", "text": text});
    let image = json!({"type": "image", "data": "", "mimeType": "image/png"});
    let cases = [
        (json!({"content": [text("a"), image, text("b")]}), true, "a\nb".to_string()),
        (json!({"content": [text("stuck")], "isError": true}), false, "stuck".into()),
        (json!({"content": [], "structuredContent": {"on": true}}), true, r#"{"on":true}"#.into()),
        (json!({"content": [text(&"x".repeat(70_000))]}), true, "x".repeat(65_536)),
    ];
    for (reply, ok, output) in cases {
        let result = outcome(serde_json::from_value(reply).unwrap());
        assert_eq!((result.ok, result.output), (ok, output));
    }
}

#[test]
fn a_long_message_is_not_cut_inside_a_word() {
    let long = "x".repeat(3000);
    let texts = ["short\n".to_string(), format!("one\ntwo {long}"), format!("one two {long}"), long];
    assert_eq!(texts.map(|text| shorten(&text)), ["short", "one [cut]", "one two [cut]", "[cut]"]);
}

#[tokio::test]
async fn a_server_that_does_not_start_is_quoted() {
    let server = settings(json!({"command": ["sh", "-c", "echo \"no $WHAT\" >&2"], "env": {"WHAT": "module"}}));
    let error = server.tool_names(Duration::from_secs(60)).await.unwrap_err().to_string();
    assert!(
        error.starts_with("cannot connect to the MCP server: ") && error.ends_with("sh said: no module"),
        "{error}"
    );
}

/// It answers only `initialize`, and writes down what follows.
const DEAF_SERVER: &str = r#"
    read -r line
    id=${line#*\"id\":}
    about='"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"deaf","version":"1"}'
    echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"result\":{$about}}"
    cat > "$HEARD"
    echo ended >> "$HEARD"
"#;

#[tokio::test]
async fn a_call_that_times_out_is_cancelled_and_its_server_may_end_by_itself() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let server = settings(json!({"command": ["sh", "-c", DEAF_SERVER], "env": {"HEARD": file.path()}}));
    let result = server.call("hang", Map::new(), Duration::from_secs(2)).await.unwrap();
    assert_eq!((result.ok, result.detail.as_str()), (false, "timed out after 2s"));
    let heard = std::fs::read_to_string(file.path()).unwrap();
    assert!(heard.contains("notifications/cancelled") && heard.ends_with("ended\n"), "{heard}");
}

/// As a server of the revision 2026-07-28 alone answers. Over HTTP, it wants the argument `region` in a header too.
fn newest_revision(request: &Json, region: Option<&str>) -> Json {
    let schema = json!({"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
    let mut result = match request["method"].as_str().unwrap() {
        "server/discover" => json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
        "tools/list" => json!({"tools": [{"name": "flag", "inputSchema": schema}]}),
        "tools/call" if region == Some("eu") => json!({"content": [{"type": "text", "text": "done"}]}),
        _ => return json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32020, "message": "refused"}}),
    };
    result["resultType"] = json!("complete");
    result["ttlMs"] = json!(0);
    result["cacheScope"] = json!("private");
    json!({"jsonrpc": "2.0", "id": request["id"], "result": result})
}

#[tokio::test]
async fn a_server_that_has_no_initialize_is_reached() {
    let answer = async |headers: axum::http::HeaderMap, axum::Json(request): axum::Json<Json>| {
        let answer = newest_revision(&request, headers.get("mcp-param-region").and_then(|it| it.to_str().ok()));
        (
            axum::http::StatusCode::from_u16(if answer["error"].is_null() { 200 } else { 400 }).unwrap(),
            axum::Json(answer),
        )
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(
        async move { axum::serve(listener, axum::Router::new().route("/mcp", axum::routing::post(answer))).await },
    );

    let case = |method: &str| {
        let answer = newest_revision(&json!({"id": "ID", "method": method}), Some("eu"));
        format!(r#"*'"{method}"'*) echo '{answer}' | sed "s/\"ID\"/${{id%%,*}}/";;"#)
    };
    let cases = ["initialize", "server/discover", "tools/call"].map(case).join(" ");
    let script = format!(r#"while read -r line; do id=${{line#*\"id\":}}; case $line in {cases} esac; done"#);
    for server in [json!({"url": url}), json!({"command": ["sh", "-c", script]})] {
        let arguments = Map::from_iter([("region".into(), json!("eu"))]);
        let result = settings(server).call("flag", arguments, Duration::from_secs(60)).await.unwrap();
        assert_eq!((result.ok, result.output.as_str()), (true, "done"));
    }
}

mod mock;

use serde_json::{Value as Json, json};

use super::{AskOutcome, Embedder, Model, ModelError};
use crate::domain::Role;
use mock::Step::{CutOff, Exhausted, Hang, Say, Status, Uncounted};
use mock::{KEY, Mock, Step};

const GOOD: &str = r#"{"cause":"a full disk","confidence":0.5,"cites":["e1"]}"#;
const SYSTEM: &str = "Find the cause.";
const USER: &str = "e1: no space left";

fn schema(cites: &[&str]) -> Json {
    json!({
        "type": "object",
        "properties": {
            "cause": {"type": "string", "maxLength": 200},
            "confidence": {"type": "number", "minimum": 0, "maximum": 1},
            "cites": {"type": "array", "items": {"type": "string", "enum": cites}, "maxItems": 3},
        },
        "required": ["cause", "confidence", "cites"],
        "additionalProperties": false,
    })
}

fn table(mock: &Mock, changes: &Json) -> Json {
    let mut table = json!({"provider": "openai", "base_url": mock.url, "model": "x-medium", "api_key": KEY});
    table.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    table
}

async fn start(changes: Json, script: &[Step]) -> (Model, Mock) {
    let mock = Mock::start(script).await;
    (Model::new(&serde_json::from_value(table(&mock, &changes)).unwrap()).unwrap(), mock)
}

async fn ask(model: &Model) -> AskOutcome {
    model.ask(Role::Analyst, SYSTEM, USER, &schema(&["e1", "e2"])).await
}

fn good() -> Result<Json, ModelError> {
    Ok(serde_json::from_str(GOOD).unwrap())
}

fn unavailable(why: &str) -> Result<Json, ModelError> {
    Err(ModelError::Unavailable(anyhow::anyhow!("{why}")))
}

impl PartialEq for ModelError {
    fn eq(&self, other: &ModelError) -> bool {
        self.to_string() == other.to_string()
    }
}

fn estimated_prompt_tokens() -> u64 {
    (SYSTEM.len() + USER.len() + schema(&["e1", "e2"]).to_string().len()).div_ceil(2) as u64
}

#[tokio::test]
async fn each_provider_is_asked_in_its_own_format() {
    // Where the system text, the user text, the limit on the reply and the schema go.
    let gemini = [
        "/systemInstruction/parts/0/text",
        "/contents/0/parts/0/text",
        "/generationConfig/maxOutputTokens",
        "/generationConfig/responseJsonSchema",
    ];
    for (provider, name, path, [system, user, limit, format]) in [
        (
            "openai",
            "x-medium",
            "/v1/chat/completions",
            ["/messages/0/content", "/messages/1/content", "/max_tokens", "/response_format/json_schema/schema"],
        ),
        (
            "anthropic",
            "claude-x",
            "/v1/messages",
            ["/system", "/messages/0/content", "/max_tokens", "/output_config/format/schema"],
        ),
        ("gemini", "gemini-x", "/v1beta/models/gemini-x:generateContent", gemini),
        (
            "vertex",
            "gemini-x",
            "/v1/projects/shop/locations/global/publishers/google/models/gemini-x:generateContent",
            gemini,
        ),
        (
            "ollama",
            "x:1b",
            "/api/chat",
            ["/messages/0/content", "/messages/1/content", "/options/num_predict", "/format"],
        ),
    ] {
        let changes = json!({"provider": provider, "model": name, "project": "shop"});
        let (model, mock) = start(changes, &[Say(GOOD), CutOff(r#"{"cause":"a fu"#), Say("")]).await;
        let AskOutcome { exchange, result } = ask(&model).await;
        assert_eq!(result, good(), "{provider}");
        let sent = exchange.unwrap();
        let seen = mock.seen().remove(0);
        assert_eq!(seen.path, path);
        assert_eq!(
            [system, user, limit, format!("{format}/properties/cites/items/enum").as_str()]
                .map(|pointer| seen.body.pointer(pointer).cloned()),
            [json!(SYSTEM), json!(USER), json!(512), json!(["e1", "e2"])].map(Some),
            "{provider}"
        );
        assert_eq!(
            [sent.provider, sent.model, sent.system, sent.user, sent.reply],
            [provider, name, SYSTEM, USER, GOOD]
        );
        assert_eq!((sent.tokens_in, sent.tokens_out, model.spent().1), (70, 30, 100), "{provider}");
        for why in ["it was cut off before its end, at the limit on its length", "it is empty"] {
            assert_eq!(ask(&model).await.result.unwrap_err().to_string(), format!("the reply is unreadable: {why}"));
        }
    }
}

#[tokio::test]
async fn ollama_is_told_the_context_size_and_no_key_is_made_up() {
    let (model, mock) =
        start(json!({"provider": "ollama", "api_key": null, "context_tokens": 8192}), &[Say(GOOD)]).await;
    assert_eq!(ask(&model).await.result, good());
    let seen = mock.seen().remove(0);
    assert_eq!(seen.body["options"]["num_ctx"], 8192);
    assert!(!seen.headers.contains_key("authorization"));
}

#[tokio::test]
async fn without_structured_output_the_schema_is_in_the_system_text() {
    for (changes, pointer) in [
        (json!({"provider": "vertex", "project": "shop", "model": "claude-x"}), "/system"),
        (json!({"structured_output": false}), "/messages/0/content"),
    ] {
        let (model, mock) = start(changes, &[Say(GOOD)]).await;
        let AskOutcome { exchange, result } = ask(&model).await;
        assert_eq!(result, good());
        let system = exchange.unwrap().system;
        let body = mock.seen().remove(0).body;
        assert!(system.starts_with(SYSTEM) && system.ends_with(&schema(&["e1", "e2"]).to_string()), "{system}");
        assert_eq!((body.pointer(pointer), body.get("response_format")), (Some(&json!(system)), None));
    }
}

#[tokio::test]
async fn a_role_may_have_its_own_model() {
    let (model, mock) = start(json!({"roles": {"critic": "x-low"}}), &[Say(GOOD)]).await;
    ask(&model).await;
    let answer = model.ask(Role::Critic, SYSTEM, USER, &schema(&["e1"])).await;
    assert_eq!(answer.exchange.unwrap().model, "x-low");
    assert_eq!(mock.seen().iter().map(|seen| &seen.body["model"]).collect::<Vec<_>>(), ["x-medium", "x-low"]);
}

#[tokio::test]
async fn the_token_file_is_read_at_each_call() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("token");
    let changes =
        json!({"provider": "vertex", "project": "shop", "model": "gemini-x", "api_key": null, "token_path": path});
    let (model, mock) = start(changes, &[Say(GOOD)]).await;
    assert!(ask(&model).await.exchange.is_none());
    std::fs::write(&path, "expired").unwrap();
    assert_eq!(ask(&model).await.result, unavailable("HTTP 401: the key is missing or was not accepted"));
    std::fs::write(&path, format!("{KEY}\r\n")).unwrap();
    assert_eq!((ask(&model).await.result, mock.seen().len()), (good(), 2));
}

#[tokio::test]
async fn wrapped_replies_are_read_and_poor_ones_never_open_the_breaker() {
    let script = [
        Say("I cannot tell."),
        Say(r#"{"cause":"x","confidence":0.5,"cites":["e9"]}"#),
        Say(r#"{"cause":"x","confidence":85,"cites":[]}"#),
        Say(r#"{"cause":"x","confid"#),
        Say("<think>{x}</think>So:\n```json\n{\"cause\":\"a full disk\",\"confidence\":0.5,\"cites\":[\"e1\"]}\n```"),
    ];
    let (model, _mock) = start(json!({}), &script).await;
    for start in ["it holds no JSON object", "`cites/0`: \"e9\"", "`confidence`: 85", "it was cut off"] {
        let result = ask(&model).await.result;
        assert!(
            matches!(&result, Err(ModelError::Unreadable(why)) if why.to_string().starts_with(start)),
            "{result:?}"
        );
    }
    assert_eq!(ask(&model).await.result, good());
}

#[tokio::test]
async fn only_a_busy_server_is_asked_again() {
    let refused = |code: u16| unavailable(&format!("HTTP {code}: not now, … see …"));
    for (script, expected, requests) in [
        (vec![Status(429, "0"), Status(529, "0"), Say(GOOD)], good(), 3),
        (vec![Status(500, ""), Say(GOOD)], good(), 2),
        (vec![Status(408, "0"), Exhausted("0.01s"), Say(GOOD)], good(), 3),
        (vec![Exhausted("3600s"), Say(GOOD)], unavailable("HTTP 429: over quota"), 1),
        (vec![Status(503, "0")], refused(503), 4),
        (vec![Status(429, "3600"), Say(GOOD)], refused(429), 1),
        (vec![Status(400, "0"), Say(GOOD)], refused(400), 1),
        (vec![Status(307, ""), Say(GOOD)], refused(307), 1),
    ] {
        let (model, mock) = start(json!({}), &script).await;
        assert_eq!((ask(&model).await.result, mock.seen().len()), (expected, requests));
    }
}

#[tokio::test]
async fn a_hang_ends_at_the_time_out_and_its_prompt_is_charged() {
    let (model, _mock) = start(json!({"timeout": "100ms"}), &[Hang]).await;
    let AskOutcome { exchange, result } = ask(&model).await;
    assert_eq!(result, unavailable("no answer within 100ms"));
    assert_eq!((exchange.unwrap().reply.as_str(), model.spent().1), ("", estimated_prompt_tokens()));
}

#[tokio::test]
async fn three_failed_asks_open_the_breaker() {
    let (model, mock) = start(json!({}), &[Status(503, "0")]).await;
    for _ in 0..3 {
        assert!(ask(&model).await.exchange.is_some());
    }
    let AskOutcome { exchange, result } = ask(&model).await;
    assert_eq!(result, unavailable("3 asks in a row failed, so asking is paused"));
    assert_eq!((exchange.is_none(), mock.seen().len(), model.spent().1), (true, 12, 0));
}

#[tokio::test]
async fn the_budget_is_charged_restored_and_kept() {
    let (model, mock) = start(json!({"daily_tokens": 5000}), &[Uncounted(GOOD)]).await;
    assert_eq!(ask(&model).await.result, good());
    let (day, spent) = model.spent();
    assert_eq!(spent, estimated_prompt_tokens() + GOOD.len().div_ceil(2) as u64);
    model.restore_spent(day - 1, 4500);
    assert_eq!(model.spent(), (day, spent));
    model.restore_spent(day, 4500);
    let AskOutcome { exchange, result } = ask(&model).await;
    assert_eq!(result, unavailable("too little is left of llm.daily_tokens: 4500 of 5000 are spent"));
    assert_eq!((exchange.is_none(), mock.seen().len()), (true, 1));
}

#[tokio::test]
async fn a_prompt_too_long_for_the_context_is_not_sent() {
    let (model, mock) = start(json!({}), &[Say(GOOD)]).await;
    let schema = schema(&["e1"]);
    let user = "x".repeat(model.prompt_bytes() - schema.to_string().len() - 1);
    assert_eq!(model.ask(Role::Analyst, "s", &user, &schema).await.result, good());
    let AskOutcome { exchange, result } = model.ask(Role::Analyst, "ss", &user, &schema).await;
    assert_eq!(result, unavailable("the prompt takes 6913 bytes, and llm.context_tokens leaves room for 6912"));
    assert_eq!((exchange.is_none(), mock.seen().len()), (true, 1));
}

#[tokio::test]
async fn addresses_and_ids_never_reach_the_server() {
    const REPLY: &str = r#"{"cause":"ip-2, not ip-1, lost id-1","confidence":1,"cites":["ip-3"]}"#;
    let (model, mock) = start(json!({}), &[Say(REPLY)]).await;
    let user = "host ip-1 saw 192.0.2.7 drop 00f1a2b3c4d5e6f7";
    let schema = schema(&["192.0.2.7", "2001:db8::9"]);
    // Spawned, as the daemon does, which needs the call to be Send.
    let asking = tokio::spawn(async move { model.ask(Role::Analyst, "Watch 192.0.2.7.", user, &schema).await });
    let AskOutcome { exchange, result } = asking.await.unwrap();
    let cause = "192.0.2.7, not ip-1, lost 00f1a2b3c4d5e6f7";
    assert_eq!(result, Ok(json!({"cause": cause, "confidence": 1, "cites": ["2001:db8::9"]})));
    let sent = exchange.unwrap();
    let wire = mock.seen().remove(0).body.to_string();
    assert_eq!([sent.system, sent.user, sent.reply], ["Watch ip-2.", "host ip-1 saw ip-2 drop id-1", REPLY]);
    assert!(wire.contains(r#"["ip-2","ip-3"]"#), "{wire}");
    assert!(!["192.0.2", "db8", "00f1a2"].iter().any(|private| wire.contains(private)), "{wire}");
}

#[tokio::test]
async fn embeddings_are_pseudonymized_capped_and_of_unit_length() {
    for (provider, pointer) in [("openai", "/input"), ("gemini", "/content/parts/0/text"), ("ollama", "/input/0")] {
        let mock = Mock::start(&[Status(429, "0"), Say("")]).await;
        let settings = table(&mock, &json!({"provider": provider, "model": "embed-x"}));
        let embedder = Embedder::new(&serde_json::from_value(settings).unwrap()).unwrap();
        assert_eq!(embedder.embed(&format!("192.0.2.7 {}", "é".repeat(600))).await.unwrap(), [0.6, 0.8]);
        assert!(embedder.embed(" \n").await.is_err());
        let seen = mock.seen();
        assert_eq!(seen.len(), 2, "{provider}");
        assert_eq!(seen[1].body.pointer(pointer), Some(&json!(format!("ip-1 {}", "é".repeat(497)))), "{provider}");
    }
}

#[tokio::test]
async fn a_deployment_that_refuses_max_tokens_gets_the_newer_name() {
    let (model, mock) = start(json!({"model": "a-new-deployment"}), &[Say(GOOD), Say(GOOD)]).await;
    assert_eq!(ask(&model).await.result, good());
    assert_eq!((&mock.seen()[1].body["max_completion_tokens"], model.spent().1), (&json!(512), 100));
}

//! A server that speaks every provider's format, and refuses what their documents rule out.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value as Json, json};

pub const KEY: &str = "mock-key";
const BEARER: &str = "Bearer mock-key";

#[derive(Clone, Copy)]
pub enum Step {
    Say(&'static str),
    CutOff(&'static str),
    /// With no count of tokens, in OpenAI's format.
    Uncounted(&'static str),
    /// With its Retry-After, unless that is empty.
    Status(u16, &'static str),
    /// Google's 429, with its delay in the body.
    Exhausted(&'static str),
    Hang,
}

#[derive(Clone)]
pub struct Seen {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Json,
}

#[derive(Clone)]
pub struct Mock {
    pub url: String,
    /// One for each request; the last is repeated.
    script: Vec<Step>,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Mock {
    pub async fn start(script: &[Step]) -> Mock {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mock = Mock { url, script: script.to_vec(), seen: Arc::default() };
        let router = Router::new().fallback(answer).with_state(mock.clone());
        tokio::spawn(async move { axum::serve(listener, router).await.unwrap() });
        mock
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

async fn answer(State(mock): State<Mock>, uri: Uri, headers: HeaderMap, body: axum::Json<Json>) -> Response {
    let request = Seen { path: uri.path().into(), headers, body: body.0 };
    let step = mock.script[mock.seen().len().min(mock.script.len() - 1)];
    mock.seen.lock().unwrap().push(request.clone());
    let (text, is_cut) = match step {
        Step::Say(text) => (text, false),
        Step::CutOff(text) => (text, true),
        Step::Uncounted(text) => {
            return axum::Json(json!({"choices": [{"message": {"content": text}}]})).into_response();
        }
        Step::Status(code, retry_after) => {
            let mut response = error(code, &format!("not now, {KEY}: see https://example.com/limits"));
            response.headers_mut().insert("location", "/elsewhere".parse().unwrap());
            if !retry_after.is_empty() {
                response.headers_mut().insert("retry-after", retry_after.parse().unwrap());
            }
            return response;
        }
        Step::Exhausted(delay) => {
            let details = json!([
                {"@type": "type.googleapis.com/google.rpc.QuotaFailure"},
                {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay},
            ]);
            let body = json!({"error": {"message": "over quota", "status": "RESOURCE_EXHAUSTED", "details": details}});
            return (StatusCode::TOO_MANY_REQUESTS, axum::Json(body)).into_response();
        }
        Step::Hang => return std::future::pending().await,
    };
    match route(&request, text, is_cut) {
        Ok(body) => axum::Json(body).into_response(),
        Err((code, message)) => error(code, message),
    }
}

fn error(code: u16, message: &str) -> Response {
    (StatusCode::from_u16(code).unwrap(), axum::Json(json!({"error": {"message": message}}))).into_response()
}

type Outcome<T = Json> = Result<T, (u16, &'static str)>;

fn require(holds: bool, message: &'static str) -> Outcome<()> {
    if holds { Ok(()) } else { Err((400, message)) }
}

fn has_only(object: &Json, known: &[&str]) -> Outcome<()> {
    let members = object.as_object();
    require(members.is_some_and(|members| members.keys().all(|key| known.contains(&key.as_str()))), "unknown member")
}

fn lacks(schema: &Json, keywords: &[&str]) -> Outcome<()> {
    let text = schema.to_string();
    require(!keywords.iter().any(|keyword| text.contains(&format!("\"{keyword}\":"))), "unsupported keyword")
}

fn route(request: &Seen, text: &str, is_cut: bool) -> Outcome {
    let Seen { path, headers, body } = request;
    let has = |name: &str, value: &str| headers.get(name).is_some_and(|given| given == value);
    let key_in = |name: &str, value: &str| -> Outcome<()> {
        if has(name, value) { Ok(()) } else { Err((401, "wrong key mock-***")) }
    };
    match path.strip_prefix("/v1/projects/shop/locations/global/publishers").unwrap_or(path) {
        "/v1/chat/completions" => key_in("authorization", BEARER).and(openai(body, text, is_cut)),
        "/v1/messages" => {
            key_in("x-api-key", KEY)?;
            require(has("anthropic-version", "2023-06-01") && body["model"].is_string(), "no version or model")?;
            has_only(body, &["model", "system", "messages", "max_tokens", "stream", "output_config"])?;
            anthropic(body, text, is_cut)
        }
        "/anthropic/models/claude-x:rawPredict" => {
            key_in("authorization", BEARER)?;
            require(body["anthropic_version"] == "vertex-2023-10-16", "no version")?;
            has_only(body, &["anthropic_version", "system", "messages", "max_tokens", "stream"])?;
            anthropic(body, text, is_cut)
        }
        "/v1beta/models/gemini-x:generateContent" => key_in("x-goog-api-key", KEY).and(gemini(body, text, is_cut)),
        "/google/models/gemini-x:generateContent" => key_in("authorization", BEARER).and(gemini(body, text, is_cut)),
        "/api/chat" => ollama(body, text, is_cut),
        "/v1/embeddings" => {
            key_in("authorization", BEARER)?;
            has_only(body, &["model", "input"])?;
            let usage = json!({"prompt_tokens": 5, "total_tokens": 5});
            Ok(json!({"model": body["model"], "data": [{"index": 0, "embedding": [3.0, 4.0]}], "usage": usage}))
        }
        "/v1beta/models/embed-x:embedContent" => {
            key_in("x-goog-api-key", KEY)?;
            has_only(body, &["model", "content", "taskType"])?;
            Ok(json!({"embedding": {"values": [3.0, 4.0]}}))
        }
        "/api/embed" => Ok(json!({"model": body["model"], "embeddings": [[3.0, 4.0]]})),
        _ => Err((404, "no such route")),
    }
}

fn openai(body: &Json, text: &str, is_cut: bool) -> Outcome {
    let is_new = body["model"] == "a-new-deployment";
    let refusal =
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.";
    require(!is_new || body.get("max_tokens").is_none(), refusal)?;
    let limit = if is_new { "max_completion_tokens" } else { "max_tokens" };
    has_only(body, &["model", "messages", "stream", limit, "response_format"])?;
    if let Some(format) = body.get("response_format") {
        let spec = &format["json_schema"];
        let schema = &format["json_schema"]["schema"];
        require(format["type"] == "json_schema" && spec["name"].is_string(), "malformed response_format")?;
        let is_all_required = schema["required"].as_array().map(Vec::len)
            == schema["properties"].as_object().map(|members| members.len());
        require(is_all_required && schema["additionalProperties"] == false, "not a strict schema")?;
    }
    let finish = if is_cut { "length" } else { "stop" };
    Ok(json!({
        "object": "chat.completion",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}],
        "usage": {"prompt_tokens": 70, "completion_tokens": 30, "total_tokens": 100},
    }))
}

fn anthropic(body: &Json, text: &str, is_cut: bool) -> Outcome {
    require(body["max_tokens"].is_u64() && body["messages"][0]["role"] == "user", "malformed messages")?;
    if let Some(format) = body.pointer("/output_config/format") {
        require(format["type"] == "json_schema" && format["schema"]["additionalProperties"] == false, "open schema")?;
        lacks(format, &["maxLength", "maxItems", "minimum", "maximum"])?;
    }
    let stop = if is_cut { "max_tokens" } else { "end_turn" };
    Ok(json!({
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": text}],
        "stop_reason": stop,
        "usage": {"input_tokens": 70, "output_tokens": 30},
    }))
}

fn gemini(body: &Json, text: &str, is_cut: bool) -> Outcome {
    let config = &body["generationConfig"];
    has_only(body, &["systemInstruction", "contents", "generationConfig"])?;
    has_only(config, &["responseMimeType", "responseJsonSchema", "maxOutputTokens"])?;
    require(body["contents"][0]["role"] == "user", "malformed contents")?;
    require(config["responseMimeType"] == "application/json", "a schema needs its MIME type")?;
    lacks(config, &["maxLength"])?;
    let finish = if is_cut { "MAX_TOKENS" } else { "STOP" };
    Ok(json!({
        "candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": finish}],
        "usageMetadata":
            {"promptTokenCount": 70, "candidatesTokenCount": 20, "thoughtsTokenCount": 10, "totalTokenCount": 100},
    }))
}

fn ollama(body: &Json, text: &str, is_cut: bool) -> Outcome {
    has_only(body, &["model", "messages", "stream", "format", "options", "think"])?;
    // Ollama streams unless it is told not to.
    require(body["stream"] == false && body["messages"][1]["content"].is_string(), "malformed messages")?;
    require(body["format"].is_object() || body["format"] == "json", "invalid format")?;
    let reason = if is_cut { "length" } else { "stop" };
    Ok(json!({
        "message": {"role": "assistant", "content": text},
        "done": true,
        "done_reason": reason,
        "prompt_eval_count": 70,
        "eval_count": 30,
    }))
}

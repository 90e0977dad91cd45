//! A prompt and its reply, in each provider's terms.

use genai::adapter::AdapterKind;
use genai::chat::{ChatOptions, ChatRequest, ChatResponse, JsonSpec, ReasoningEffort, StopReason};
use serde_json::{Value as Json, json};

use super::reply::FinishReason;
use super::schema;
use super::server::{CallError, Server};
use super::settings::{ModelSettings, Provider};
use crate::signal::clip;

const MAX_REPLY_BYTES: usize = 256 << 10;

pub struct Prompt<'a> {
    model: &'a str,
    pub system: String,
    pub user: String,
    /// None when the schema is in the system text.
    format: Option<Json>,
}

pub struct Reply {
    pub text: String,
    pub finish_reason: FinishReason,
    pub tokens_in: Option<u64>,
    pub tokens_out: Option<u64>,
}

impl<'a> Prompt<'a> {
    pub fn new(settings: &ModelSettings, model: &'a str, system: String, user: String, schema: Json) -> Prompt<'a> {
        // There, structured output is off until an organization allows it, and genai does not send it.
        let is_claude_on_vertex = settings.provider == Provider::Vertex && model.starts_with("claude");
        if settings.structured_output && !is_claude_on_vertex {
            return Prompt { model, system, user, format: Some(schema::for_provider(schema, settings.provider)) };
        }
        let system = format!("{system}\n\nReply with only one JSON object that fits this JSON Schema:\n{schema}");
        Prompt { model, system, user, format: None }
    }
}

pub async fn send(
    server: &Server,
    settings: &ModelSettings,
    key: Option<&str>,
    prompt: &Prompt<'_>,
) -> Result<Reply, CallError> {
    let target = match settings.provider {
        Provider::OpenAi => server.target_at("chat/completions", AdapterKind::OpenAI, prompt.model, key),
        // genai's Ollama adapter can send neither a schema nor the context size, without which Ollama cuts a prompt
        // silently. Its OpenAI adapter writes the same messages, and takes further members.
        Provider::Ollama => server.target_at("api/chat", AdapterKind::OpenAI, prompt.model, key),
        Provider::Anthropic => server.target(AdapterKind::Anthropic, prompt.model, key),
        Provider::Gemini => server.target(AdapterKind::Gemini, prompt.model, key),
        Provider::Vertex => server.target(AdapterKind::Vertex, prompt.model, key),
    };
    let request = ChatRequest::from_user(prompt.user.as_str()).with_system(prompt.system.as_str());
    let options = options(settings, prompt.format.clone());
    let ask = |options| server.client.exec_chat(target.clone(), request.clone(), Some(options));
    // genai picks the limit's name by the model's, which on Azure is the user's own. Older servers know only the first.
    let renamed = ChatOptions { max_tokens: None, ..options.clone() }
        .with_extra_body(json!({"max_completion_tokens": settings.output_tokens()}));
    let attempt = || async {
        match ask(&options).await {
            Err(error) if settings.provider == Provider::OpenAi && refuses_max_tokens(&error) => ask(&renamed).await,
            answer => answer,
        }
    };
    let response = server.call(key, attempt).await?;
    Ok(match &response.captured_raw_body {
        Some(body) => Reply::from_ollama(body),
        None => Reply::from_genai(&response),
    })
}

fn refuses_max_tokens(error: &genai::Error) -> bool {
    let genai::Error::WebModelCall {
        webc_error: genai::webc::Error::ResponseFailedStatus { status, body, .. }, ..
    } = error
    else {
        return false;
    };
    status.as_u16() == 400 && body.contains("max_completion_tokens")
}

fn options(settings: &ModelSettings, format: Option<Json>) -> ChatOptions {
    let mut options = ChatOptions::default();
    if matches!(settings.provider, Provider::OpenAi | Provider::Ollama) {
        // This sends nothing. It keeps genai from taking the end of a name such as `x-medium` for an effort.
        options = options.with_reasoning_effort(ReasoningEffort::Budget(0));
    }
    if settings.provider == Provider::Ollama {
        let sizes = json!({"num_ctx": settings.context_tokens, "num_predict": settings.output_tokens()});
        let format = format.unwrap_or_else(|| "json".into());
        let members = json!({"format": format, "options": sizes, "think": false});
        return options.with_extra_body(members).with_capture_raw_body(true);
    }
    options.response_format = format.map(|schema| JsonSpec::new("answer", schema).into());
    options.with_max_tokens(settings.output_tokens())
}

impl Reply {
    fn from_genai(response: &ChatResponse) -> Reply {
        let count = |tokens: Option<i32>| tokens.and_then(|tokens| u64::try_from(tokens).ok());
        let usage = &response.usage;
        let text = response.texts().concat();
        let tokens_in = count(usage.prompt_tokens);
        // Thoughts are paid for, and some servers count them only in the total.
        let rest_of_total = count(usage.total_tokens).zip(tokens_in).map(|(total, read)| total.saturating_sub(read));
        let tokens_out = count(usage.completion_tokens).max(rest_of_total);
        Reply::new(&text, response.stop_reason.as_ref(), tokens_in, tokens_out)
    }

    fn from_ollama(body: &Json) -> Reply {
        let text = body["message"]["content"].as_str().unwrap_or_default();
        let stop = body["done_reason"].as_str().map(|reason| StopReason::from(reason.to_string()));
        Reply::new(text, stop.as_ref(), body["prompt_eval_count"].as_u64(), body["eval_count"].as_u64())
    }

    fn new(text: &str, stop: Option<&StopReason>, tokens_in: Option<u64>, tokens_out: Option<u64>) -> Reply {
        let finish_reason = match stop {
            Some(StopReason::ContentFilter(_)) => FinishReason::Refused,
            Some(StopReason::MaxTokens(_)) => FinishReason::CutOff,
            Some(StopReason::Other(reason)) if reason == "schema_enforcement_failed" => FinishReason::OffSchema,
            _ if text.len() > MAX_REPLY_BYTES => FinishReason::CutOff,
            _ => FinishReason::Whole,
        };
        // A server that does not count may say zero.
        let [tokens_in, tokens_out] = [tokens_in, tokens_out].map(|tokens| tokens.filter(|tokens| *tokens > 0));
        Reply { text: clip(text, MAX_REPLY_BYTES).into(), finish_reason, tokens_in, tokens_out }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_the_server_could_not_hold_to_the_schema_is_not_whole() {
        let finish_reason =
            |reason: &str| Reply::new("{}", Some(&StopReason::from(reason.to_string())), None, None).finish_reason;
        assert_eq!(
            ["end_turn", "schema_enforcement_failed"].map(finish_reason),
            [FinishReason::Whole, FinishReason::OffSchema]
        );
    }
}

//! The `[llm]` and `[embeddings]` tables.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use url::Url;

use super::limits;
use crate::clients::http;
use crate::domain::{Problems, Role, Secret, is_plain_name};
use crate::signal::words;
use crate::store::files;

const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_STEPS: usize = 20;
const MIN_OUTPUT_TOKENS: u32 = 64;
const MIN_PROMPT_BYTES: usize = 2048;
/// With no `max_output_tokens`: what an answer may take, and what it may with the thoughts before it.
const ANSWER_TOKENS: u32 = 512;
const THINKING_TOKENS: u32 = 4096;

words!(Provider {
    #[default]
    OpenAi = "openai",
    Anthropic = "anthropic",
    Gemini = "gemini",
    Vertex = "vertex",
    Ollama = "ollama",
});

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSettings {
    pub provider: Provider,
    base_url: Option<String>,
    pub model: String,
    /// For Vertex, a bearer token.
    api_key: Option<Secret>,
    /// In place of `api_key`: a file that is read again at each call, for a token that expires.
    token_path: Option<PathBuf>,
    /// For Vertex.
    project: Option<String>,
    /// For Vertex. By default, `global`.
    location: Option<String>,
    /// For one ask, with all its retries.
    #[serde(default = "seconds::<30>", with = "humantime_serde")]
    pub timeout: Duration,
    #[serde(default = "tokens::<4096>")]
    pub context_tokens: u32,
    /// A model that thinks before it answers spends its thoughts from this too.
    max_output_tokens: Option<u32>,
    #[serde(default = "default_daily_tokens")]
    pub daily_tokens: u64,
    /// Off for a server that refuses a JSON Schema, which then goes in the system text.
    #[serde(default = "on")]
    pub structured_output: bool,
    /// Another model of the same provider for a role.
    #[serde(default)]
    pub roles: BTreeMap<Role, String>,
    #[serde(default = "on")]
    pub debate: bool,
    /// How many times the analyst may look further.
    #[serde(default = "default_max_steps")]
    pub max_steps: usize,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmbeddingSettings {
    pub provider: Provider,
    base_url: Option<String>,
    pub model: String,
    api_key: Option<Secret>,
    #[serde(default = "seconds::<10>", with = "humantime_serde")]
    pub timeout: Duration,
}

fn seconds<const COUNT: u64>() -> Duration {
    Duration::from_secs(COUNT)
}

fn tokens<const COUNT: u32>() -> u32 {
    COUNT
}

fn default_daily_tokens() -> u64 {
    1_000_000
}

fn default_max_steps() -> usize {
    4
}

fn on() -> bool {
    true
}

impl Provider {
    /// The URL under which the provider's routes lie. Its path ends with `/`.
    fn base(self, given: Option<&str>) -> Result<Url> {
        let (own_host, usual_path) = match self {
            Provider::OpenAi => ("https://api.openai.com", "/v1"),
            Provider::Anthropic => ("https://api.anthropic.com", "/v1"),
            Provider::Gemini => ("https://generativelanguage.googleapis.com", "/v1beta"),
            Provider::Vertex => ("https://aiplatform.googleapis.com", "/v1"),
            Provider::Ollama => ("http://127.0.0.1:11434", ""),
        };
        let mut url = http::parse_url(given.unwrap_or(own_host))?;
        let path = url.path().trim_end_matches('/');
        if !url.username().is_empty() || url.password().is_some() {
            bail!("must hold no user or password; use `api_key`");
        }
        // Azure's OpenAI takes its API version in the query.
        if url.fragment().is_some() || (url.query().is_some() && self != Provider::OpenAi) {
            bail!("must end with its path");
        }
        if self == Provider::Ollama && (path.ends_with("/v1") || path.ends_with("/api")) {
            bail!("for Ollama, leave off `/v1` and `/api`");
        }
        let path = format!("{}/", if path.is_empty() { usual_path } else { path });
        url.set_path(&path);
        Ok(url)
    }

    fn check_model(self, key: &str, model: &str, problems: &mut Problems) {
        let goes_in_the_path = matches!(self, Provider::Gemini | Provider::Vertex);
        if model.trim().is_empty() {
            problems.add(key, "must not be empty");
        } else if goes_in_the_path && !model.split('@').all(is_plain_name) {
            problems.add(key, "must be the model's name alone, without `models/` or the like");
        } else if self == Provider::Vertex && !model.starts_with("gemini") && !model.starts_with("claude") {
            problems.add(key, "on Vertex, must begin with `gemini` or `claude`");
        }
    }

    fn check(self, table: &str, base_url: Option<&str>, has_key: bool, timeout: Duration, problems: &mut Problems) {
        if let Err(problem) = self.base(base_url) {
            problems.add(format!("{table}.base_url"), problem);
        }
        let may_be_open = self == Provider::Ollama || (self == Provider::OpenAi && base_url.is_some());
        let wanted = match self {
            Provider::OpenAi => "`api_key`, or the `base_url` of another server",
            Provider::Vertex => "`token_path` or `api_key`",
            _ => "`api_key`",
        };
        problems.require(has_key || may_be_open, table, format!("{self} needs {wanted}"));
        let is_bounded = !timeout.is_zero() && timeout <= MAX_TIMEOUT;
        problems.require(is_bounded, format!("{table}.timeout"), "must be longer than zero and at most 1h");
    }
}

impl ModelSettings {
    pub fn check(&self, problems: &mut Problems) {
        let has_key = self.api_key.is_some() || self.token_path.is_some();
        self.provider.check("llm", self.base_url.as_deref(), has_key, self.timeout, problems);
        self.provider.check_model("llm.model", &self.model, problems);
        for (role, model) in &self.roles {
            self.provider.check_model(&format!("llm.roles.{role}"), model, problems);
        }
        let has_one_key = self.api_key.is_none() || self.token_path.is_none();
        problems.require(has_one_key, "llm.token_path", "cannot go with `api_key`");
        let is_vertex = self.provider == Provider::Vertex;
        problems.require(!is_vertex || self.project.is_some(), "llm", "vertex needs `project`");
        for (key, name) in [("llm.project", &self.project), ("llm.location", &self.location)] {
            problems.require(is_vertex || name.is_none(), key, "is only for vertex");
            let is_plain = name.as_deref().is_none_or(is_plain_name);
            problems.require(is_plain, key, "is made of letters, digits, `.`, `_` and `-`");
        }
        problems.require(
            self.answer_tokens() >= MIN_OUTPUT_TOKENS,
            "llm.max_output_tokens",
            format!("must be at least {MIN_OUTPUT_TOKENS}"),
        );
        problems.require(
            limits::prompt_bytes(self.context_tokens, self.answer_tokens()) >= MIN_PROMPT_BYTES,
            "llm.context_tokens",
            "leaves too little room for a prompt beside `max_output_tokens`",
        );
        problems.require(
            self.daily_tokens > u64::from(self.answer_tokens()),
            "llm.daily_tokens",
            "must be more than `max_output_tokens`",
        );
        problems.require(self.max_steps <= MAX_STEPS, "llm.max_steps", format!("must be at most {MAX_STEPS}"));
    }

    /// What a prompt leaves free of `context_tokens`.
    pub(super) fn answer_tokens(&self) -> u32 {
        self.max_output_tokens.unwrap_or(ANSWER_TOKENS)
    }

    /// The limit that is sent. A hosted model may think first, and its real context is far larger than any prompt here.
    /// One's own server may refuse a limit that its context cannot hold.
    pub(super) fn output_tokens(&self) -> u32 {
        let is_hosted = self.provider != Provider::Ollama && self.base().is_ok_and(|url| url.scheme() == "https");
        let thinking = THINKING_TOKENS.min(u32::try_from(self.daily_tokens / 10).unwrap_or(u32::MAX));
        self.max_output_tokens.unwrap_or(if is_hosted { thinking.max(ANSWER_TOKENS) } else { ANSWER_TOKENS })
    }

    pub(super) fn base(&self) -> Result<Url> {
        if self.provider != Provider::Vertex {
            return self.provider.base(self.base_url.as_deref());
        }
        let project = self.project.as_deref().unwrap_or_default();
        let location = self.location.as_deref().unwrap_or("global");
        let regional = match location {
            "global" => None,
            "us" | "eu" => Some(format!("https://aiplatform.{location}.rep.googleapis.com")),
            _ => Some(format!("https://{location}-aiplatform.googleapis.com")),
        };
        let base = self.provider.base(self.base_url.as_deref().or(regional.as_deref()))?;
        Ok(base.join(&format!("projects/{project}/locations/{location}/")).map_err(http::UrlError::Malformed)?)
    }

    pub(super) fn key(&self) -> Result<Option<String>> {
        let Some(path) = &self.token_path else { return Ok(exposed(self.api_key.as_ref())) };
        match files::read_text(path).context("llm.token_path")?.trim() {
            "" => bail!("llm.token_path: {} is empty", path.display()),
            token => Ok(Some(token.into())),
        }
    }
}

impl EmbeddingSettings {
    pub fn check(&self, problems: &mut Problems) {
        if matches!(self.provider, Provider::Anthropic | Provider::Vertex) {
            problems.add("embeddings.provider", "must be `openai`, `gemini` or `ollama`");
            return;
        }
        self.provider.check("embeddings", self.base_url.as_deref(), self.api_key.is_some(), self.timeout, problems);
        self.provider.check_model("embeddings.model", &self.model, problems);
    }

    pub(super) fn base(&self) -> Result<Url> {
        self.provider.base(self.base_url.as_deref())
    }

    pub(super) fn key(&self) -> Option<String> {
        exposed(self.api_key.as_ref())
    }
}

fn exposed(key: Option<&Secret>) -> Option<String> {
    key.map(|key| key.expose().trim().trim_start_matches("Bearer ").into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    fn settings(mut table: Json) -> ModelSettings {
        table.as_object_mut().unwrap().entry("model").or_insert("gemini-x".into());
        serde_json::from_value(table).unwrap()
    }

    #[test]
    fn a_bare_host_gets_the_usual_path() {
        for (table, base) in [
            (json!({"provider": "OpenAI"}), "https://api.openai.com/v1/"),
            (json!({"provider": "openai", "base_url": "http://example.com:8080"}), "http://example.com:8080/v1/"),
            (json!({"provider": "openai", "base_url": "https://example.com/ai?v=1"}), "https://example.com/ai/?v=1"),
            (json!({"provider": "ollama"}), "http://127.0.0.1:11434/"),
            (
                json!({"provider": "vertex", "project": "shop"}),
                "https://aiplatform.googleapis.com/v1/projects/shop/locations/global/",
            ),
            (
                json!({"provider": "vertex", "project": "shop", "location": "us-east5"}),
                "https://us-east5-aiplatform.googleapis.com/v1/projects/shop/locations/us-east5/",
            ),
            (
                json!({"provider": "vertex", "project": "shop", "location": "eu"}),
                "https://aiplatform.eu.rep.googleapis.com/v1/projects/shop/locations/eu/",
            ),
        ] {
            assert_eq!(settings(table).base().unwrap().as_str(), base);
        }
    }

    #[test]
    fn a_hosted_model_has_room_to_think() {
        for (table, expected) in [
            (json!({"provider": "gemini"}), (512, 4096)),
            (json!({"provider": "openai", "base_url": "https://example.com/openai/v1"}), (512, 4096)),
            (json!({"provider": "openai", "base_url": "http://127.0.0.1:8080"}), (512, 512)),
            (json!({"provider": "gemini", "daily_tokens": 20_000}), (512, 2000)),
            (json!({"provider": "gemini", "max_output_tokens": 256}), (256, 256)),
        ] {
            let settings = settings(table);
            assert_eq!((settings.answer_tokens(), settings.output_tokens()), expected);
        }
    }

    #[test]
    fn each_mistake_names_its_key() {
        for (table, keys) in [
            (json!({"provider": "ollama"}), ""),
            (json!({"provider": "openai", "base_url": "http://example.com/v1"}), ""),
            (json!({"provider": "vertex", "project": "shop", "token_path": "t", "model": "claude-x@2026"}), ""),
            (json!({"provider": "openai"}), "llm"),
            (json!({"provider": "vertex", "api_key": "k", "token_path": "t"}), "llm.token_path llm"),
            (json!({"provider": "gemini", "api_key": "k", "model": "models/gemini-x"}), "llm.model"),
            (json!({"provider": "ollama", "base_url": "http://example.com/v1"}), "llm.base_url"),
            (json!({"provider": "ollama", "base_url": "http://dev1:pw@example.com"}), "llm.base_url"),
            (json!({"provider": "ollama", "roles": {"critic": ""}, "project": "shop"}), "llm.roles.critic llm.project"),
            (
                json!({"provider": "ollama", "timeout": "0s", "max_output_tokens": 4096}),
                "llm.timeout llm.context_tokens",
            ),
            (json!({"provider": "ollama", "daily_tokens": 0, "max_steps": 21}), "llm.daily_tokens llm.max_steps"),
        ] {
            let mut problems = Problems::default();
            settings(table).check(&mut problems);
            let found: Vec<&str> = problems.0.iter().map(|problem| problem.split_once(':').unwrap().0).collect();
            assert_eq!(found.join(" "), keys, "{problems:?}");
        }
    }
}

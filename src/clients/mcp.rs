//! An outside MCP server, as the user writes it, and the calls that are made of it.

mod connection;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock};
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::http::{is_header, parse_url};
use crate::domain::{Problems, Secret, ToolResult, duration_text};
use crate::signal::clip;
use connection::{Connection, explain};

const MAX_OUTPUT_BYTES: usize = 64 << 10;
const MAX_PAGES: usize = 100;
/// The protocol sets these itself.
const RESERVED_HEADERS: [&str; 6] =
    ["accept", "last-event-id", "mcp-method", "mcp-name", "mcp-protocol-version", "mcp-session-id"];

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpSettings {
    /// A program that speaks MCP on its standard input and output.
    command: Option<Vec<String>>,
    #[serde(default)]
    env: BTreeMap<String, Secret>,

    /// A streamable HTTP endpoint.
    url: Option<String>,
    /// Sent as a bearer token.
    pub token: Option<Secret>,
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
}

impl McpSettings {
    pub fn check(&self, name: &str, problems: &mut Problems) {
        let key = |field: &str| format!("mcp.{name}.{field}");
        match (&self.command, &self.url) {
            (Some(argv), None) => {
                let has_program = argv.first().is_some_and(|program| !program.is_empty());
                problems.require(has_program, key("command"), "must name a program");
                problems.require(self.token.is_none(), key("token"), "goes with `url`; a command takes `env`");
                problems.require(self.headers.is_empty(), key("headers"), "go with `url`; a command takes `env`");
            }
            (None, Some(url)) => {
                match parse_url(url) {
                    Ok(url) => problems.require(
                        url.password().is_none(),
                        key("url"),
                        "put credentials in `token` or `headers`, not in the URL",
                    ),
                    Err(problem) => problems.add(key("url"), problem),
                }
                problems.require(self.env.is_empty(), key("env"), "goes with `command`");
                for (header, value) in &self.headers {
                    let at = key(&format!("headers.{header}"));
                    let reserved = RESERVED_HEADERS.contains(&header.to_lowercase().as_str());
                    problems.require(is_header(header, value.expose()), &at, "not a valid HTTP header");
                    problems.require(!reserved, at, "MCP sets this header itself");
                }
            }
            _ => problems.add(format!("mcp.{name}"), "needs either `command` or `url`"),
        }
    }

    /// Calls a tool once, on a connection of its own. Neither the result nor an error is redacted.
    ///
    /// An error means that the server could not be reached or did not take the call. A tool that
    /// fails, or does not finish in time, gives a result that is not ok.
    pub async fn call(&self, tool: &str, arguments: Map<String, Json>, timeout: Duration) -> Result<ToolResult> {
        let request = CallToolRequestParams::new(tool.to_string()).with_arguments(arguments);
        let connection = Connection::open(self, timeout).await?;
        let calling = async {
            if connection.may_mirror_arguments() {
                connection.peer().list_all_tools_with_max_pages(MAX_PAGES).await?;
            }
            connection.peer().call_tool(request).await
        };
        let reply = connection.in_time(calling).await;
        connection.close().await;
        match reply {
            Some(reply) => reply.map(outcome).map_err(explain),
            None => Ok(ToolResult::unanswered(format!("timed out after {}", duration_text(timeout)))),
        }
    }

    pub async fn tool_names(&self, timeout: Duration) -> Result<Vec<String>> {
        let connection = Connection::open(self, timeout).await?;
        let listing = connection.peer().list_all_tools_with_max_pages(MAX_PAGES);
        let reply = connection.in_time(listing).await;
        connection.close().await;
        let Some(reply) = reply else { bail!("timed out after {}", duration_text(timeout)) };
        Ok(reply.map_err(explain)?.items.into_iter().map(|tool| tool.name.into_owned()).collect())
    }
}

fn outcome(result: CallToolResult) -> ToolResult {
    let texts: Vec<&str> =
        result.content.iter().filter_map(ContentBlock::as_text).map(|content| content.text.as_str()).collect();
    let output = match &result.structured_content {
        Some(structured) if texts.is_empty() => structured.to_string(),
        _ => texts.join("\n"),
    };
    let ok = result.is_error != Some(true);
    let detail = if ok { "the tool reported success" } else { "the tool reported an error" };
    ToolResult::new(ok, detail, clip(&output, MAX_OUTPUT_BYTES).into())
}

#[cfg(test)]
mod tests;

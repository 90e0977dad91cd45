//! A call of a configured tool. It only joins the queue; the gate decides.

use anyhow::{Context, Result, bail, ensure};
use rmcp::model::{Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::pending::PendingCall;
use super::{input_schema, reading};
use crate::api::{Api, calls};
use crate::domain::{FieldError, IncidentId, Risk, ToolCall, ToolSpec};
use crate::respond::{Input, Reply};
use crate::signal::{Place, Redactor, ServiceId, clip, from_json};

const MAX_REASON_BYTES: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    target: String,
    reason: String,
    environment: Option<String>,
    cluster: Option<String>,
    namespace: Option<String>,
    incident: Option<String>,
    params: Option<Map<String, Json>>,
}

pub fn describe(name: &str, spec: &ToolSpec) -> Tool {
    let text = |description: &str| json!({"type": "string", "description": description});
    let properties = json!({
        "target": text("The service to act on"),
        "reason": text("Why, for the audit log and for whoever approves"),
        "environment": text("The target's environment; by default, the incident's"),
        "cluster": text("The target's cluster; by default, the incident's"),
        "namespace": text("The target's namespace; by default, the incident's"),
        "incident": text("The open incident that this is for, such as inc-12; without one, a new one is opened"),
        "params": spec.schema,
    });
    let mut schema = input_schema(properties, &["target", "reason"]);
    // A `$ref` in the schema of the params counts from the root.
    for key in ["$defs", "definitions"] {
        if let Some(definitions) = spec.schema.get(key) {
            schema.insert(key.to_string(), definitions.clone());
        }
    }
    let description = format!(
        "{}\nRisk: {}. Sentinel's gate may deny the call, or hold it for a person's approval.",
        spec.description, spec.risk
    );
    Tool::new(name.to_string(), description.trim_start().to_string(), schema)
        .with_annotations(ToolAnnotations::new().read_only(false).destructive(spec.risk != Risk::Safe))
}

/// `by` is the name of the caller's token.
pub async fn make(api: &Api, tool: &str, arguments: &[u8], by: Option<String>) -> Result<String> {
    let mut call = ToolCall { by, ..read(tool, arguments, &api.redactor)? };
    if let Some(id) = call.incident {
        let incident = reading::find(api, id).await?;
        call.target.place = call.target.place.or(&incident.service.place);
    }
    let target = call.target.name.clone();
    let from = *api.log_size.borrow();
    let id = match api.mailbox.send(Input::Call(call)).await? {
        Reply::Incident(id) => id,
        Reply::NotOpen(id) => bail!("{id} is resolved already"),
        Reply::Refused(refusal) => bail!(refusal),
        _ => bail!("the responder did not take the call"),
    };
    PendingCall::new(id, tool, &target).follow(api, from).await
}

/// Reads and redacts a call. An error names the field at fault.
pub fn read(tool: &str, arguments: &[u8], redactor: &Redactor) -> Result<ToolCall> {
    let arguments: Arguments = from_json(arguments, redactor)?;
    let name = |field: &'static str, name: &str| calls::read_name(field, name, redactor);
    let part = |field: &'static str, value: &Option<String>| name(field, value.as_deref().unwrap_or_default());
    let place = Place {
        environment: part("environment", &arguments.environment)?,
        cluster: part("cluster", &arguments.cluster)?,
        namespace: part("namespace", &arguments.namespace)?,
    };
    let target = ServiceId::new(&name("target", &arguments.target)?, place);
    let reason = clip(&redactor.text(arguments.reason.trim()), MAX_REASON_BYTES).to_string();
    ensure!(!target.name.is_empty(), FieldError::Empty { field: "target" });
    ensure!(!reason.is_empty(), FieldError::Empty { field: "reason" });
    let incident = arguments.incident.filter(|id| !id.trim().is_empty()).map(|id| id.parse::<IncidentId>());
    let incident = incident.transpose().context("incident")?;
    let params = arguments.params.unwrap_or_default();
    calls::check_params(&params, redactor)?;
    Ok(ToolCall { tool: tool.to_string(), target, params, reason, incident, by: None, is_a_persons: false })
}

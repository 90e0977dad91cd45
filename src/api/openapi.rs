//! The admin API's OpenAPI description, and the Events' JSON Schema. Every shape comes from the type that is read or
//! written, and a test holds the routes to the router.

use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value as Json, json};

use super::access::role_needed;
use super::incidents::Listing;
use super::memory::Search;
use super::reports::Wanted;
use super::streams::Start;
use super::{Run, deploys};
use crate::domain::{Deploy, Mark, ServiceOverview};
use crate::domain::{Episode, Event, Exchange, Exhibits, Incident, Injection, NewSilence, Silence};
use crate::report::Status;
use crate::respond::Request;
use crate::signal::Signal;
use crate::store::Passage;

const GUARDED: &str = "/api/v1/";
const JSON: &str = "application/json";
const VERBS: [&str; 6] = ["approve", "deny", "ack", "close", "rate", "retry"];
const ANSWERS: &str = "Answer an incident with `approve`, `deny`, `ack`, `close`, `rate` or `retry`. The first two \
    take an `action_hash`, and `rate` needs a `rating`";
const ERRORS: &str = "400: a bad body, path or query. 401: no valid token. \
    403: its role is too low, or the request has an Origin. 404: no such incident or silence. \
    409: the present state does not allow it. 413: the body is too large. 500: the database cannot be read. \
    503: the loop cannot take it.";

pub fn event_schema() -> Json {
    written().into_generator().into_root_schema_for::<Event>().to_value()
}

pub fn description() -> Json {
    let mut types = written().with(|it| it.definitions_path = "/components/schemas".into()).into_generator();
    let mut paths = json!({});
    let all = [incidents(&mut types), controls(&mut types), streams(&mut types), open()];
    for Route { method, path, operation } in all.into_iter().flatten() {
        paths[path][method.as_str().to_lowercase()] = operation;
    }
    let error = json!({JSON: {"schema": object(json!({"error": {"type": "string"}}))}});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Sentinel's admin API", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {
            "schemas": types.take_definitions(true),
            "responses": {"Error": {"description": ERRORS, "content": error}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

pub(super) async fn serve() -> axum::Json<Json> {
    axum::Json(description())
}

fn incidents(types: &mut SchemaGenerator) -> Vec<Route> {
    let incident = shape::<Incident>(types);
    let with_events = json!({"allOf": [incident, object(json!({"events": shape::<Vec<Event>>(types)}))]});
    let recalled = json!({"episodes": shape::<Vec<Episode>>(types), "passages": shape::<Vec<Passage>>(types)});
    let id = || json!({"type": "string", "examples": ["inc-12"]});
    vec![
        Route::get("/api/v1/incidents", "listIncidents", "List the open incidents, then the resolved; newest first")
            .query::<Listing>()
            .gives(JSON, shape::<Vec<Incident>>(types)),
        Route::post("/api/v1/incidents", "injectIncident", "Report an incident")
            .takes::<Injection>()
            .gives(JSON, incident.clone()),
        Route::get("/api/v1/incidents/{id}", "showIncident", "Show an incident, with its Events")
            .parameter("path", "id", id())
            .gives(JSON, with_events),
        Route::post("/api/v1/incidents/{id}/{verb}", "answerIncident", ANSWERS)
            .parameter("path", "id", id())
            .parameter("path", "verb", json!({"type": "string", "enum": VERBS}))
            .takes::<Request>()
            .gives(JSON, incident.clone()),
        Route::post(
            "/api/v1/incidents/{id}/run",
            "runTool",
            "Make a tool an incident's next attempt, through the gate",
        )
        .parameter("path", "id", id())
        .takes::<Run>()
        .gives(JSON, incident.clone()),
        Route::get("/api/v1/incidents/{id}/exchanges", "listExchanges", "List an incident's calls of a model")
            .parameter("path", "id", id())
            .gives(JSON, shape::<Vec<Exchange>>(types)),
        Route::get("/api/v1/incidents/{id}/exhibits", "showExhibits", "Show the evidence kept for an incident")
            .parameter("path", "id", id())
            .gives(JSON, shape::<Exhibits>(types)),
        Route::get("/api/v1/incidents/{id}/report", "writeReport", "Write an incident's post-mortem")
            .parameter("path", "id", id())
            .query::<Wanted>()
            .gives("text/markdown", text())
            .gives("text/html", text()),
        Route::get("/api/v1/memory", "searchMemory", "Search past incidents and the library")
            .query::<Search>()
            .gives(JSON, object(recalled)),
        Route::post("/api/v1/memory/{id}/forget", "forgetIncident", "Stop recalling an incident")
            .parameter("path", "id", id())
            .takes::<Request>()
            .gives(JSON, incident),
    ]
}

fn controls(types: &mut SchemaGenerator) -> Vec<Route> {
    let done = || object(json!({"ok": {"const": true}}));
    vec![
        Route::get("/api/v1/status", "showStatus", "Show whether data is arriving, and where each rule stands")
            .gives(JSON, shape::<Status>(types)),
        Route::get(
            "/api/v1/services",
            "listServices",
            "List the services, with their requests, versions and dependencies",
        )
        .gives(JSON, shape::<Vec<ServiceOverview>>(types)),
        Route::get("/api/v1/services/{name}", "showService", "Show a service in each of its places, with its measures")
            .parameter("path", "name", json!({"type": "string"}))
            .gives(JSON, shape::<Vec<ServiceOverview>>(types)),
        Route::post("/api/v1/deploys", "markDeploy", "Announce a deploy")
            .takes::<Mark>()
            .gives(JSON, shape::<Deploy>(types)),
        Route::get(
            "/api/v1/deploys/{service}",
            "showDeploy",
            "Show the verdict on a deploy; `pending` until there is one",
        )
        .parameter("path", "service", text())
        .query::<deploys::Wanted>()
        .gives(JSON, shape::<Deploy>(types)),
        Route::get("/api/v1/silences", "listSilences", "List the silences that have not ended")
            .gives(JSON, shape::<Vec<Silence>>(types)),
        Route::post("/api/v1/silences", "addSilence", "Add a silence")
            .takes::<NewSilence>()
            .gives(JSON, shape::<Silence>(types)),
        Route::post("/api/v1/silences/{id}/remove", "removeSilence", "End a silence")
            .parameter("path", "id", json!({"type": "integer", "minimum": 0}))
            .takes::<Request>()
            .gives(JSON, shape::<Silence>(types)),
        Route::post("/api/v1/pause", "pause", "Stop all actions").takes::<Request>().gives(JSON, done()),
        Route::post("/api/v1/resume", "resume", "Allow actions again").takes::<Request>().gives(JSON, done()),
        Route::post("/api/v1/audit/rotate-key", "rotateKey", "Sign the audit log with a new key")
            .takes::<Request>()
            .gives(JSON, object(json!({"key": text()}))),
        Route::get("/api/v1/openapi.json", "describe", "Show this description").gives(JSON, json!({"type": "object"})),
    ]
}

/// OpenAPI 3.1 has no words for a stream, so the schema is that of each message's `data`.
fn streams(types: &mut SchemaGenerator) -> Vec<Route> {
    let seq = json!({"type": "integer", "minimum": 0});
    let mut events =
        Route::get("/api/v1/events", "followEvents", "Follow the audit log: each message's data is an Event")
            .query::<Start>()
            .parameter("header", "Last-Event-ID", seq.clone())
            .gives("text/event-stream", shape::<Event>(types));
    events.operation["responses"]["200"]["headers"]["Next-Event-ID"] =
        json!({"description": "The seq of the first Event to come", "schema": seq});
    vec![
        events,
        Route::get("/api/v1/signals", "followSignals", "Follow detection's input: each message's data is a Signal")
            .gives("text/event-stream", shape::<Signal>(types)),
    ]
}

fn open() -> Vec<Route> {
    let mut ready = Route::get("/readyz", "checkReadiness", "Answer 200 while every role can work");
    ready.operation["responses"]["503"] = json!({"description": "Why not", "content": {"text/plain": {}}});
    vec![
        Route::get("/healthz", "checkHealth", "Answer 200 while the process serves").gives("text/plain", text()),
        ready.gives("text/plain", text()),
        Route::get("/metrics", "showMetrics", "Show the metrics").gives("application/openmetrics-text", text()),
    ]
}

struct Route {
    method: Method,
    path: &'static str,
    operation: Json,
}

impl Route {
    fn get(path: &'static str, id: &str, summary: &str) -> Route {
        Route::new(Method::GET, path, id, summary)
    }

    fn post(path: &'static str, id: &str, summary: &str) -> Route {
        Route::new(Method::POST, path, id, summary)
    }

    fn new(method: Method, path: &'static str, id: &str, summary: &str) -> Route {
        let responses = json!({"200": {"description": "Success"}});
        let mut operation = json!({"operationId": id, "summary": summary, "parameters": [], "responses": responses});
        if path.starts_with(GUARDED) {
            let role = VERBS.iter().map(|verb| role_needed(&method, &path.replace("{verb}", verb))).max();
            operation["security"] = json!([{"token": [role]}]);
            operation["responses"]["default"] = json!({"$ref": "#/components/responses/Error"});
        }
        Route { method, path, operation }
    }

    fn parameter(mut self, place: &str, name: &str, schema: Json) -> Route {
        if let Some(parameters) = self.operation["parameters"].as_array_mut() {
            parameters.push(json!({"in": place, "name": name, "required": place == "path", "schema": schema}));
        }
        self
    }

    fn query<T: JsonSchema>(self) -> Route {
        let schema = read::<T>();
        let fields = schema["properties"].as_object().into_iter().flatten();
        fields.fold(self, |route, (name, field)| route.parameter("query", name, field.clone()))
    }

    /// A body that needs no field may be left out.
    fn takes<T: JsonSchema>(mut self) -> Route {
        let schema = read::<T>();
        let is_required = schema.get("required").is_some();
        self.operation["requestBody"] = json!({"required": is_required, "content": {JSON: {"schema": schema}}});
        self
    }

    fn gives(mut self, media_type: &str, schema: Json) -> Route {
        self.operation["responses"]["200"]["content"][media_type] = json!({"schema": schema});
        self
    }
}

/// What Sentinel writes has no defaults, and may gain fields.
fn written() -> SchemaSettings {
    fn loosen(schema: &mut Schema) {
        if let Some(keywords) = schema.as_object_mut() {
            keywords.remove("default");
            keywords.retain(|keyword, value| keyword != "additionalProperties" || !value.is_boolean());
        }
    }
    SchemaSettings::draft2020_12().for_serialize().with_transform(RecursiveTransform(loosen))
}

/// Written out in place, since a type needs fewer fields when it is read than it has when it is written.
fn read<T: JsonSchema>() -> Json {
    let settings = SchemaSettings::draft2020_12().for_deserialize().with(|it| it.inline_subschemas = true);
    settings.into_generator().subschema_for::<T>().to_value()
}

fn shape<T: JsonSchema>(types: &mut SchemaGenerator) -> Json {
    types.subschema_for::<T>().to_value()
}

fn object(properties: Json) -> Json {
    let names: Vec<&String> = properties.as_object().into_iter().flat_map(|fields| fields.keys()).collect();
    json!({"type": "object", "properties": properties, "required": names})
}

fn text() -> Json {
    json!({"type": "string"})
}

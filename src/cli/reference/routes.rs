//! Every route: those of senders from their table, and the admin API's from its OpenAPI description.

use serde_json::Value as Json;

use super::{code_list, table};
use crate::api::openapi;
use crate::ingest;

pub fn text() -> String {
    let api = openapi::description();
    let for_senders = ingest::route_descriptions().map(|(path, takes)| [format!("`POST {path}`"), takes.into()]);
    let mut admin = Vec::new();
    for (path, methods) in api["paths"].as_object().into_iter().flatten() {
        admin.extend(methods.as_object().into_iter().flatten().map(|(method, route)| row(method, path, route)));
    }
    format!(
        "## For senders\n\nThese are on `listen.http`. OTLP/gRPC is on `listen.grpc`.\n\n{}\
         ## The admin API\n\nThese are on `listen.admin`. A route with a role needs `Authorization: Bearer TOKEN`, with the \
         token in `admin.token` or a named one of that role or a higher. A POST's success means that it is committed. \
         `sentinel generate openapi` prints every shape.\n\n{}\
         An error is `{{\"error\":\"…\"}}`. {}",
        table(["Route", "Takes"], for_senders),
        table(["Route", "Role", "Query or body", "Does"], admin),
        api["components"]["responses"]["Error"]["description"].as_str().unwrap_or_default(),
    )
}

fn row(method: &str, path: &str, route: &Json) -> [String; 4] {
    let parameters = route["parameters"].as_array().into_iter().flatten().filter(|it| it["in"] != "path");
    let body = route["requestBody"]["content"]["application/json"]["schema"]["properties"].as_object();
    let body = body.into_iter().flat_map(|fields| fields.keys().map(String::as_str));
    [
        format!("`{} {path}`", method.to_uppercase()),
        code_list(route["security"][0]["token"][0].as_str()),
        code_list(parameters.filter_map(|it| it["name"].as_str()).chain(body)),
        route["summary"].as_str().unwrap_or_default().into(),
    ]
}

//! `sentinel services`

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::client::Client;
use super::{Options, output};
use crate::domain::{Deploy, Means, MeasureOverview, MeasureState, ServiceOverview, number_text, seconds_text};

pub async fn run(options: &Options, name: Option<String>) -> Result<()> {
    let path = name.as_ref().map(|name| format!("/{}", utf8_percent_encode(name, NON_ALPHANUMERIC)));
    let answer = Client::new(options)?.get(&format!("/services{}", path.unwrap_or_default())).await?;
    if options.json {
        return output::json_lines(&answer);
    }
    let services = Vec::<ServiceOverview>::deserialize(answer)?;
    if services.is_empty() {
        return output::line("No service is known yet.");
    }
    let head = ["SERVICE", "REQUESTS/S", "FAILED", "P50", "P95", "VERSIONS", "INSTANCES", "CALLS"];
    output::table(head, services.iter().map(row))?;
    if name.is_none() {
        return Ok(());
    }
    for it in &services {
        if !it.instances.is_empty() {
            output::heading(&format!("Instances of {}", it.service))?;
            let rows = it.instances.iter().map(|it| [&it.name, &it.version, &it.node].map(String::clone));
            output::table(["INSTANCE", "VERSION", "NODE"], rows)?;
        }
        if !it.deploys.is_empty() {
            output::heading(&format!("Deploys of {}", it.service))?;
            let row = |it: &Deploy| {
                let began = format!("{:.0}", it.began_at.unwrap_or_default());
                [began, it.version.clone(), it.verdict.to_string(), it.measured.clone()]
            };
            output::table(["BEGAN", "VERSION", "VERDICT", "MEASURED"], it.deploys.iter().map(row))?;
        }
        output::heading(&format!("Measures of {}", it.service))?;
        output::table(["MEASURE", "MEANS", "VALUE", "NORMAL", "STATE"], it.measures.iter().map(measure_row))?;
    }
    Ok(())
}

fn or_dash(text: Option<String>) -> String {
    text.filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into())
}

fn row(it: &ServiceOverview) -> [String; 8] {
    let requests = it.requests.as_ref();
    [
        Some(it.service.to_string()),
        requests.map(|it| number_text(it.per_second)),
        requests.and_then(|it| it.failed_share).map(|share| format!("{:.1}%", 100.0 * share)),
        requests.and_then(|it| it.p50_seconds).map(seconds_text),
        requests.and_then(|it| it.p95_seconds).map(seconds_text),
        Some(it.versions.join(", ")),
        (!it.instances.is_empty()).then(|| it.instances.len().to_string()),
        Some(it.dependencies.join(", ")),
    ]
    .map(or_dash)
}

fn measure_row(it: &MeasureOverview) -> [String; 5] {
    let why = match it.state {
        MeasureState::Firing => "fires",
        MeasureState::Odd => "odd, but alone it shows no harm",
        MeasureState::Normal => "normal",
        MeasureState::Learning => "its normal is not known yet",
        MeasureState::Ruled => "left to a rule",
        MeasureState::Counted => "judged with the requests",
        MeasureState::Evidence => "only evidence",
        MeasureState::Ignored => "says nothing of health",
    };
    let guessed = if it.is_guess && it.means != Means::Unknown { " (a guess)" } else { "" };
    [
        it.name.clone(),
        format!("{}{guessed}", it.means),
        or_dash(it.value.map(number_text)),
        or_dash(it.normal.map(|(low, high)| format!("{} to {}", number_text(low), number_text(high)))),
        why.into(),
    ]
}

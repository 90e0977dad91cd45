//! Sends the load, over gRPC or HTTP.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use crate::measures::quantile;
use crate::requests::Load;
use crate::support::{http_builder, pause};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Transport {
    Grpc,
    Http,
}

pub struct Sent {
    pub records: u64,
    pub answer_millis: f64,
}

/// As fast as it is answered, or at `pace` records a second.
pub async fn flood(base: &str, transport: Transport, load: &Load, length: Duration, pace: Option<f64>) -> Sent {
    let (builder, path, content_type) = match transport {
        Transport::Grpc => (http_builder().http2_prior_knowledge(), load.kind.grpc_path(), "application/grpc"),
        Transport::Http => (http_builder(), load.kind.http_path(), "application/x-protobuf"),
    };
    let (client, url) = (builder.build().unwrap(), reqwest::Url::parse(&format!("{base}{path}")).unwrap());
    let (began, serial, answers) = (Instant::now(), Cell::new(1), RefCell::new(Vec::new()));
    let (records, records_a_request) = (Cell::new(0), load.records());
    let sender = || async {
        while began.elapsed() < length {
            let number = serial.replace(serial.get() + 1);
            if let Some(pace) = pace {
                let due = began + Duration::from_secs_f64(number as f64 * records_a_request / pace);
                tokio::time::sleep_until(due.into()).await;
            }
            // The requests of one round share their traces.
            let template = &load.templates[number as usize % load.templates.len()];
            let mut body = template.stamp(number / load.templates.len() as u64 + 1);
            if transport == Transport::Grpc {
                body = [&[0][..], &(body.len() as u32).to_be_bytes(), &body].concat();
            }
            let asked = Instant::now();
            let response =
                client.post(url.clone()).header("content-type", content_type).body(body).send().await.unwrap();
            // A gRPC error comes in the headers; success comes in the trailers.
            let grpc_status = response.headers().get("grpc-status").map(|code| code.to_str().unwrap().to_string());
            let status = response.status().as_u16();
            response.bytes().await.unwrap();
            match (status, grpc_status.as_deref()) {
                (200, None | Some("0")) => {
                    answers.borrow_mut().push(asked.elapsed().as_secs_f64() * 1e3);
                    records.set(records.get() + template.records);
                }
                (503, _) | (_, Some("14")) => pause(50).await,
                other => panic!("refused: {other:?}"),
            }
        }
    };
    // Many exporters send small requests, and few send large ones.
    let senders = if records_a_request < 100.0 { 64 } else { 4 };
    futures_util::future::join_all((0..senders).map(|_| sender())).await;
    let answers = answers.into_inner();
    Sent { records: records.get(), answer_millis: quantile(answers, 0.99) }
}

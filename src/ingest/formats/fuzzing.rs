//! Each source's format, on damaged input. What a parser accepts must come through a batch.

mod samples;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{BufReader, Cursor, Write};

use serde_json::Value as Json;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::documents::Documents;
use super::logs::{LogReader, read_body};
use super::pick::Pick;
use super::repositories::Repositories;
use super::{
    alertmanager, github, gitlab, kubernetes, mentions, prometheus, slack, slack_export, teams, timestamps, transcript,
};
use crate::ingest::injected;
use crate::signal::mutate::{fuzz_bytes, fuzz_json, fuzz_text, read_back};
use crate::signal::trials::quick_and_long;
use crate::signal::{Batcher, Redactor, Signal, Time};

const NOW: Time = Time::from_secs(1_800_000_000);

/// Whether any Signal was accepted. None may be lost on its way through a batch.
fn survives(parsed: Result<Vec<Signal>, impl Display>) -> bool {
    match parsed {
        Ok(signals) => pass_through_a_batch(signals),
        Err(cause) => {
            assert!(!cause.to_string().is_empty());
            false
        }
    }
}

fn pass_through_a_batch(mut signals: Vec<Signal>) -> bool {
    mentions::link(&mut signals, &BTreeSet::from(["cart", "cart-db", "Zähler"].map(String::from)));
    let redactor = Redactor::for_tests();
    let mut batcher = Batcher::new(&redactor, NOW, Batcher::DEFAULT_MESSAGE_BYTES);
    for signal in &signals {
        batcher.push_signal(signal);
    }
    assert_eq!(read_back(batcher).len(), signals.len());
    !signals.is_empty()
}

fn repositories() -> Repositories {
    let mut repositories = Repositories::default();
    repositories.add("cart", "acme/shop", &["cart".into()]);
    repositories
}

fn log_in_chunks(bytes: &[u8], chunk_bytes: usize) -> Vec<Signal> {
    let (mut reader, mut signals) = (LogReader::new("test", ""), Vec::new());
    for chunk in bytes.chunks(chunk_bytes) {
        reader.feed(chunk, NOW, &mut signals);
        assert!(reader.held_bytes() <= bytes.len() as u64);
    }
    reader.finish(NOW, &mut signals);
    assert_eq!(reader.held_bytes(), 0);
    signals
}

quick_and_long!(a_log_reads_the_same_however_it_is_cut, 2000, 40_000);
fn a_log_reads_the_same_however_it_is_cut(runs: u64) {
    fuzz_bytes(runs, samples::LOGS, |bytes| {
        let mut signals = log_in_chunks(bytes, usize::MAX);
        assert_eq!(signals, log_in_chunks(bytes, 7));
        let text = String::from_utf8_lossy(bytes);
        signals.extend([LogReader::new("test", "").read_json(Json::from(&*text), NOW), read_body(&text, "", NOW).0]);
        pass_through_a_batch(signals)
    });
}

quick_and_long!(structured_logs, 1000, 30_000);
fn structured_logs(runs: u64) {
    let records: Vec<Json> = samples::LOGS.iter().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let reader = LogReader::new("test", "");
    fuzz_json(runs, &records, |record| pass_through_a_batch(vec![reader.read_json(record.clone(), NOW)]));
}

quick_and_long!(times, 5000, 300_000);
fn times(runs: u64) {
    fuzz_text(runs, samples::TIMES, |text| {
        let calendar = timestamps::Calendar { now: NOW, zone: &jiff::tz::TimeZone::UTC };
        let prefixes = [timestamps::prefix(text, calendar), timestamps::klog_prefix(text, calendar)];
        assert!(prefixes.iter().flatten().all(|(_, rest)| text.ends_with(*rest) && rest.len() < text.len()));
        let whole = timestamps::parse(text);
        assert_eq!(timestamps::from_json(&Json::from(text)), whole.filter(|time| !time.is_unset()));
        whole.is_some() || prefixes.iter().any(Option::is_some)
    });
}

quick_and_long!(expositions, 1000, 20_000);
fn expositions(runs: u64) {
    fuzz_text(runs, samples::EXPOSITIONS, |text| {
        let (signals, bad_lines) = prometheus::signals(text, "");
        pass_through_a_batch(signals) && bad_lines.is_empty()
    });
}

quick_and_long!(transcripts, 1000, 20_000);
fn transcripts(runs: u64) {
    fuzz_text(runs, samples::TRANSCRIPTS, |text| survives(transcript::signals(text, NOW)));
}

quick_and_long!(documents_are_found_in_order_and_hold_no_more_than_the_input, 2000, 100_000);
fn documents_are_found_in_order_and_hold_no_more_than_the_input(runs: u64) {
    fuzz_bytes(runs, &["\u{feff}{\"a\":\"}\\\"\"}{\"b\":1}\r\n[\n{\"c\":1},\n{\"c\":[2]}\n]\n"], |bytes| {
        let mut documents = Documents::new(BufReader::with_capacity(5, bytes));
        let found: Vec<_> = std::iter::from_fn(|| documents.read().unwrap()).take(bytes.len() + 1).collect();
        assert!(found.len() <= bytes.len() && found.is_sorted_by_key(|document| document.line));
        let texts: Vec<Vec<u8>> = found.into_iter().filter_map(|document| document.bytes).collect();
        assert!(texts.concat().len() <= bytes.len());
        texts.iter().any(|text| serde_json::from_slice::<Json>(text).is_ok())
    });
}

quick_and_long!(github_events, 2000, 30_000);
fn github_events(runs: u64) {
    let repositories = repositories();
    fuzz_json(runs, &samples::github(), |sample| {
        let (event, files) = (sample.text("/event"), sample.list("/files"));
        if let Some((name, _)) = github::pull_to_fetch(event, sample) {
            assert!(name.is_ascii() && name.split('/').count() == 2 && name.split('/').all(|part| part != ".."));
        }
        survives(github::signals(event, sample, files, &repositories))
    });
}

quick_and_long!(gitlab_events, 1000, 30_000);
fn gitlab_events(runs: u64) {
    let repositories = repositories();
    fuzz_json(runs, &samples::gitlab(), |payload| survives(gitlab::signals(payload, &repositories)));
}

quick_and_long!(alerts, 1000, 30_000);
fn alerts(runs: u64) {
    fuzz_json(runs, &samples::alertmanager(), |payload| survives(alertmanager::signals(payload)));
}

quick_and_long!(kubernetes_events, 1000, 30_000);
fn kubernetes_events(runs: u64) {
    fuzz_json(runs, &samples::kubernetes(), |document| survives(kubernetes::signals(document)));
}

quick_and_long!(slack_messages, 1000, 30_000);
fn slack_messages(runs: u64) {
    fuzz_json(runs, &samples::slack(), |document| {
        assert!(slack::delivery_id(document).is_none_or(|id| id.contains(':')));
        survives(slack::signals(document))
    });
}

quick_and_long!(slack_exports, 300, 10_000);
fn slack_exports(runs: u64) {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let day = Json::from(samples::slack()).to_string();
    for (name, content) in [("users.json", r#"[{"id":"U1","name":"dev1"}]"#), ("ops/2026-01-02.json", day.as_str())] {
        writer.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        writer.write_all(content.as_bytes()).unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz_bytes(runs, &[writer.finish().unwrap().into_inner()], |bytes| {
        std::fs::write(file.path(), bytes).unwrap();
        let mut signals = Vec::new();
        let read = slack_export::read(file.path(), &mut |message| signals.extend(message.ok()));
        // Most damage fails a file's checksum, which costs that file alone.
        pass_through_a_batch(signals) || read.is_ok()
    });
}

quick_and_long!(teams_messages, 1000, 30_000);
fn teams_messages(runs: u64) {
    fuzz_json(runs, &samples::teams(), |document| {
        let is_accepted = survives(teams::signals(document));
        assert_eq!(teams::delivery_id(document).is_some(), is_accepted);
        is_accepted
    });
}

quick_and_long!(injected_signals, 1000, 30_000);
fn injected_signals(runs: u64) {
    let redactor = Redactor::for_tests();
    fuzz_json(runs, &samples::injected(), |signal| {
        survives(injected::read(signal.to_string().as_bytes(), "cart", &redactor).map(|signal| vec![signal]))
    });
}

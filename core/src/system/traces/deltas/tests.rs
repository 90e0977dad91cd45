//! Outlines and deltas that were damaged on the bus.

use std::time::Duration;

use super::super::tests::is_prod;
use super::*;
use crate::domain::SpanSums;
use crate::signal::mutate::fuzz_bytes;
use crate::signal::trials::quick_and_long;
use crate::signal::{Batcher, Kind, Place, Record, Redactor, SpanKind};
use crate::system::{Buckets, no_outlines, outlines};

const PARTITIONS: u16 = 2;
const SENT: Time = Time::from_secs(1_800_000_000);
const LATER: Time = Time::from_secs(1_800_000_030);

/// One trace through three services.
fn outline_message() -> Vec<u8> {
    let redactor = Redactor::for_tests();
    let mut batcher = Batcher::new(&redactor, SENT, 1 << 20);
    for (index, service) in (0_u64..).zip(["web", "web", "cart", "cart", "ledger"]) {
        batcher.begin(Kind::Span, "test", service, &Place::environment("prod"), &[]);
        let (span_id, parent_span_id) = ((index + 1).to_le_bytes(), index.to_le_bytes());
        let span = Record {
            name: "GET /item/123",
            value: Some(50.0 - index as f64),
            trace_id: &[7; 16],
            span_id: &span_id,
            parent_span_id: &parent_span_id,
            span_kind: if index.is_multiple_of(2) { SpanKind::Server } else { SpanKind::Client },
            ..Record::default()
        };
        batcher.push(&span, &[]);
    }
    outlines(&batcher.finish(), PARTITIONS, 1 << 20)[0].1.to_vec()
}

fn join(message: &[u8]) -> Vec<Delta> {
    let (mut joiner, mut deltas, tick) = (Joiner::default().placed(0, PARTITIONS), Vec::new(), no_outlines(LATER));
    for batch in [message, &tick[..]].into_iter().flat_map(|message| Batch::all_in(message).unwrap_or_default()) {
        joiner.observe(&batch, &mut deltas);
    }
    deltas.into_iter().map(|(_, delta)| delta).filter(|delta| !delta.rows.is_empty()).collect()
}

/// Does with it all that a detector would, and returns how many operations and calls it then knows.
fn merge(delta: Delta) -> usize {
    let mut traces = Traces::default();
    traces.share_among(PARTITIONS);
    traces.merge(delta);
    traces.prune(LATER, |_| true);
    traces.evidence(is_prod).len() + traces.calls(is_prod).len()
}

quick_and_long!(damaged_outlines_give_deltas_that_can_be_read, 1000, 30_000);
fn damaged_outlines_give_deltas_that_can_be_read(runs: u64) {
    fuzz_bytes(runs, &[outline_message()], |message| {
        let sent = |delta: &Delta| merge(rmp_serde::from_slice(&rmp_serde::to_vec_named(delta).unwrap()).unwrap());
        join(message).iter().map(sent).sum::<usize>() > 0
    });
}

quick_and_long!(a_damaged_delta_is_refused_or_merged, 2000, 50_000);
fn a_damaged_delta_is_refused_or_merged(runs: u64) {
    let deltas: Vec<_> = join(&outline_message()).iter().map(|delta| rmp_serde::to_vec_named(delta).unwrap()).collect();
    fuzz_bytes(runs, &deltas, |bytes| rmp_serde::from_slice(bytes).map(merge).is_ok());
}

#[test]
fn a_delta_that_names_the_last_bucket_does_not_overflow() {
    let sums = Buckets([(Bucket::MAX, SpanSums::of(1.0, false))].into());
    let table = Sums::Table {
        operation: "GET".into(),
        role: SpanRole::Entry,
        table: Table { sums, trace_id: [7; 16], example: Default::default() },
    };
    let row = |sums| Row {
        service: ServiceId::new("cart", Place::environment("prod")),
        other: Some(ServiceId::new("web", Place::environment("prod"))),
        sums,
    };
    let rows = vec![row(table), row(Sums::Called(Bucket::MAX))];
    assert_eq!(merge(Delta { source: 0, number: (SENT, 0), rows }), 2);
}

#[test]
fn deltas_are_made_and_merged_again_after_their_source_was_a_year_ahead() {
    let (mut joiner, mut traces) = (Joiner::default().placed(0, PARTITIONS), Traces::default());
    traces.share_among(PARTITIONS);
    let after = |seconds| SENT + Duration::from_secs(seconds);
    for second in 0..=40 {
        let (message, mut deltas) = (outline_message(), Vec::new());
        for mut batch in Batch::all_in(&message).unwrap() {
            batch.received = after(if second == 1 { 365 * 86_400 } else { second * 10 });
            joiner.observe(&batch, &mut deltas);
        }
        for (_, delta) in deltas {
            traces.notice_setback(&delta, after(second * 10));
            traces.merge(delta);
        }
    }
    assert_eq!((traces.sources.len(), traces.sources[0].latest.0), (2, after(400)));
}

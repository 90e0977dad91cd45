//! Several partitions against one.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::*;
use crate::signal::{Batcher, Kind, Level, Place, Record, Redactor, Sealed, Value, partition_of};
use crate::system::{Parts, no_outlines, outlines};

const PARTITIONS: u16 = 3;
const CHAIN: [&str; 6] = ["gateway", "orders", "stock", "prices", "ledger", "storage"];
const BUSY_SECONDS: i64 = 120;
const TRACES_A_SECOND: u64 = 20;

fn at(second: i64) -> Time {
    Time::from_secs(1_800_000_000 + second)
}

/// One second's traces, in which each service calls the next.
fn traffic(second: i64) -> Vec<Sealed> {
    let redactor = Redactor::for_tests();
    let mut batcher = Batcher::new(&redactor, at(second), 4 << 10);
    let mut random = fastrand::Rng::with_seed(second as u64);
    for _ in (0..TRACES_A_SECOND).filter(|_| second < BUSY_SECONDS) {
        let trace_id = random.u128(1..).to_le_bytes();
        let name = format!("GET /page-{}/{}", random.lowercase(), random.u32(100..));
        for index in 0..CHAIN.len() * 2 {
            batcher.begin(Kind::Span, "test", CHAIN[index / 2], &Place::environment("prod"), &[]);
            let span = Record {
                time: at(second - 1) + Duration::from_millis(index as u64),
                level: if random.u8(..20) == 0 { Level::Error } else { Level::Info },
                name: &name,
                value: Some(300.0 - 20.0 * index as f64 + random.f64() * 10.0),
                trace_id: &trace_id,
                span_id: &(index as u64 + 1).to_le_bytes(),
                parent_span_id: &(index as u64).to_le_bytes(),
                span_kind: if index % 2 == 0 { SpanKind::Server } else { SpanKind::Client },
                ..Record::default()
            };
            // The last of them calls a database that sends nothing.
            let peer = CHAIN.get(index / 2 + 1).map_or("db.internal", |_| "10.0.0.1");
            batcher.push(&span, &[("server.address".into(), Value::Text(peer.into()))]);
        }
    }
    batcher.finish()
}

fn observe(traces: &mut Traces, batch: &Batch) {
    let service = traces.key_of(batch);
    let joins = traces.joins();
    for span in batch.records().flatten().filter(|_| joins) {
        Outline::each_of(&span, &Parts::of(&span), |outline| traces.observe(service, outline, batch));
    }
}

fn copy<T: Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    rmp_serde::from_slice(&rmp_serde::to_vec_named(value).unwrap()).unwrap()
}

/// All that detection would judge or show, by what and when.
#[derive(Default)]
struct Seen {
    tables: BTreeMap<(String, Bucket), SpanSums>,
    calls: BTreeSet<Call>,
}

impl Seen {
    fn look(&mut self, traces: &Traces) {
        self.calls.extend(traces.calls(is_prod));
        for SpanEvidence { service, operation, role, callee, buckets, .. } in traces.evidence(is_prod) {
            let name = format!("{service} {operation} {role} {callee}");
            self.tables.extend(buckets.into_iter().map(|(bucket, sums)| ((name.clone(), bucket), sums)));
        }
    }

    fn assert_same_as(&self, expected: &Seen) {
        assert_eq!(self.calls, expected.calls);
        let (ours, theirs) = (&self.tables, &expected.tables);
        assert!(ours.keys().eq(theirs.keys()), "{} sums, and not {}", ours.len(), theirs.len());
        for ((key, ours), theirs) in ours.iter().zip(theirs.values()) {
            assert_eq!((ours.count, ours.errors), (theirs.count, theirs.errors), "{key:?}");
            assert!((ours.log_sum / theirs.log_sum - 1.0).abs() < 1e-4, "{key:?}: {ours:?}, {theirs:?}");
            assert!((ours.log_squares / theirs.log_squares - 1.0).abs() < 1e-4, "{key:?}: {ours:?}, {theirs:?}");
        }
    }
}

fn on_one_partition() -> Seen {
    let mut traces = Traces::default();
    let mut seen = Seen::default();
    for second in 0..BUSY_SECONDS + 100 {
        traces.settle(at(second));
        traffic(second).iter().for_each(|sealed| observe(&mut traces, &Batch::read(&sealed.bytes).unwrap()));
    }
    seen.look(&traces);
    assert!(seen.calls.len() == 6 && seen.calls.iter().any(|call| call.callee == "db.internal"), "{:?}", seen.calls);
    seen
}

/// A joiner and its stream.
#[derive(Default)]
struct Reader {
    joiner: Joiner,
    stream: Vec<Bytes>,
    position: usize,
    is_down: bool,
}

/// `meddle` is given each second, and the first partition's joiner.
fn on_several_partitions(mut meddle: impl FnMut(i64, &mut Reader)) -> Seen {
    let reader = |partition| Reader { joiner: Joiner::default().placed(partition, PARTITIONS), ..Reader::default() };
    let mut readers: Vec<Reader> = (0..PARTITIONS).map(reader).collect();
    let mut owners: Vec<Traces> = (0..PARTITIONS).map(|_| Traces::default()).collect();
    owners.iter_mut().for_each(|owner| owner.share_among(PARTITIONS));
    let mut seen = Seen::default();
    for second in 0..BUSY_SECONDS + 100 {
        let batches = traffic(second);
        for sealed in &batches {
            let owner = &mut owners[usize::from(partition_of(&sealed.service, PARTITIONS))];
            observe(owner, &Batch::read(&sealed.bytes).unwrap());
        }
        for (partition, message) in outlines(&batches, PARTITIONS, 4 << 10) {
            assert!(message.len() < (4 << 10) + 16);
            readers[usize::from(partition)].stream.push(message);
        }
        meddle(second, &mut readers[0]);
        let mut deltas = Vec::new();
        for Reader { joiner, stream, position, .. } in readers.iter_mut().filter(|reader| !reader.is_down) {
            stream.push(no_outlines(at(second)));
            for message in &stream[*position..] {
                Batch::all_in(message).unwrap().iter().for_each(|batch| joiner.observe(batch, &mut deltas));
            }
            *position = stream.len();
        }
        for (partition, delta) in deltas {
            assert!(rmp_serde::to_vec_named(&delta).unwrap().len() < 33 << 10);
            // Each comes twice, as after a publish whose acknowledgement was lost.
            (0..2).for_each(|_| owners[usize::from(partition)].merge(copy(&delta)));
        }
        for (partition, owner) in (0..PARTITIONS).zip(&mut owners) {
            owner.prune(at(second), |service| partition_of(&service.name, PARTITIONS) == partition);
            if second % 50 == 0 {
                *owner = copy(owner);
            }
        }
    }
    assert!(owners.iter().filter(|owner| !owner.tables.is_empty()).count() > 1, "the services are not spread");
    owners.iter().for_each(|owner| seen.look(owner));
    seen
}

#[test]
fn several_partitions_see_what_one_sees() {
    on_several_partitions(|_, _| {}).assert_same_as(&on_one_partition());
}

#[test]
fn a_joiner_that_reads_its_stream_again_neither_repeats_nor_loses_a_span() {
    let mut snapshot = None;
    let seen = on_several_partitions(|second, reader| match second {
        31 => snapshot = Some((copy(&reader.joiner), reader.position)),
        55 => reader.is_down = true,
        80 => {
            let (joiner, position) = snapshot.take().unwrap();
            reader.joiner = joiner.placed(0, PARTITIONS);
            reader.position = position;
            reader.is_down = false;
        }
        100 => {
            reader.joiner = Joiner::default().placed(0, PARTITIONS);
            reader.position = 0;
        }
        _ => {}
    });
    seen.assert_same_as(&on_one_partition());
}

pub fn is_prod(service: &ServiceId) -> bool {
    service.place.environment == "prod"
}

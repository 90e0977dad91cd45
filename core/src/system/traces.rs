//! Joins spans to their parents, and reduces each trace to sums for each operation and call.

mod deltas;
mod tree;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Outline;
use super::buckets::{Buckets, KEPT};
use super::parts::write_without_ids;
use crate::domain::{Bucket, Call, SpanEvidence, SpanRole, SpanSums, bucket_of};
use crate::signal::{Batch, ServiceId, SpanKind, Time};
use deltas::Source;
pub use deltas::{Delta, Joiner};
use tree::Tree;

/// SDKs export every five seconds by default, each service on its own clock.
const TRACE_ENDS_AFTER: Duration = Duration::from_secs(8);
const MAX_WAITING_SPANS: usize = 300_000;
const MAX_SPANS_A_TRACE: usize = 10_000;
const MAX_TABLES: usize = 5_000;
const MAX_OPERATIONS: usize = 20_000;
/// So that one service that names a span after each user leaves tables for the others.
const MAX_OPERATIONS_A_SERVICE: usize = 500;
const OTHER_OPERATIONS: &str = "(other)";
const FORGET_CALL_AFTER: Bucket = 7 * 8640;

/// Stands for a service, by its hash.
pub type ServiceKey = u64;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(from = "StoredSpan", into = "StoredSpan")]
struct Span {
    id: u64,
    parent: u64,
    service: ServiceKey,
    operation: u64,
    start: i64,
    end: i64,
    is_client: bool,
    failed: bool,
    /// Whom it called, as a service in its own place; 0 if it does not say.
    peer: ServiceKey,
    is_link: bool,
}

/// Field names would double what a snapshot takes for each.
#[derive(Serialize, Deserialize)]
struct StoredSpan(
    u64,
    u64,
    ServiceKey,
    u64,
    i64,
    i64,
    bool,
    bool,
    #[serde(default)] ServiceKey,
    #[serde(default)] bool,
);

impl From<Span> for StoredSpan {
    fn from(Span { id, parent, service, operation, start, end, is_client, failed, peer, is_link }: Span) -> StoredSpan {
        StoredSpan(id, parent, service, operation, start, end, is_client, failed, peer, is_link)
    }
}

impl From<StoredSpan> for Span {
    fn from(
        StoredSpan(id, parent, service, operation, start, end, is_client, failed, peer, is_link): StoredSpan,
    ) -> Span {
        Span { id, parent, service, operation, start, end, is_client, failed, peer, is_link }
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Trace {
    spans: Vec<Span>,
    last_heard: Time,
}

#[derive(Debug, Serialize, Deserialize)]
struct Table {
    sums: Buckets<SpanSums>,
    /// The trace that shows it best: of the last minute's, one that failed, or else the slowest.
    trace_id: [u8; 16],
    /// That trace's bucket, whether it failed, and its seconds.
    #[serde(skip)]
    example: (Bucket, bool, f64),
}

impl Table {
    fn add(&mut self, bucket: Bucket, sums: SpanSums, trace_id: [u8; 16]) {
        const MINUTE: Bucket = 6;
        let (seen, has_failed, seconds) = self.example;
        let own = (sums.errors > 0.0, sums.seconds / sums.count);
        if bucket > seen + MINUTE || own >= (has_failed, seconds) {
            self.trace_id = trace_id;
            self.example = (bucket, own.0, own.1);
        }
        self.sums.add(bucket, sums);
    }
}

/// An operation, its role, and whom it called.
type TableKey = (u64, SpanRole, Option<ServiceKey>);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traces {
    services: HashMap<ServiceKey, ServiceId>,
    operations: HashMap<u64, (ServiceKey, Box<str>)>,
    tables: HashMap<TableKey, Table>,
    /// When each call was last seen.
    calls: HashMap<(ServiceKey, ServiceKey), Bucket>,
    /// By operation, the service that answers it, unless several do; and when one last did.
    answerers: HashMap<u64, (Option<ServiceKey>, Bucket)>,
    waiting: HashMap<[u8; 16], Trace>,
    /// Each waiting trace, with when to look at it again.
    queue: VecDeque<(Time, [u8; 16])>,
    waiting_spans: usize,
    /// With several partitions, each of them. With one, none.
    sources: Vec<Source>,
    #[serde(skip)]
    pub refused: u64,
    /// By service, as of the last pruning and with those added since.
    #[serde(skip)]
    operation_counts: HashMap<ServiceKey, usize>,
    #[serde(skip)]
    name: String,
}

/// Of a service as its spans state it.
fn service_key(name: &str, [environment, cluster, namespace]: [&str; 3]) -> ServiceKey {
    let key = xxh3_64_with_seed(name.as_bytes(), xxh3_64(environment.as_bytes()));
    match (cluster, namespace) {
        ("", "") => key,
        _ => xxh3_64_with_seed(namespace.as_bytes(), xxh3_64_with_seed(cluster.as_bytes(), key)),
    }
}

fn batch_key(batch: &Batch) -> ServiceKey {
    service_key(batch.service, [batch.environment, batch.cluster, batch.namespace])
}

impl Traces {
    pub fn key_of(&mut self, batch: &Batch) -> ServiceKey {
        let key = batch_key(batch);
        self.services.entry(key).or_insert_with(|| batch.service_id());
        key
    }

    /// `None` if there is no room for another.
    fn operation(&mut self, service: ServiceKey, name: &str, peer: &str) -> Option<u64> {
        self.name.clear();
        write_without_ids(name, &mut self.name);
        if !peer.is_empty() {
            self.name.extend([" (", peer, ")"]);
        }
        self.admit_name(service)
    }

    /// For a name that another partition has already freed of ids.
    fn operation_as_named(&mut self, service: ServiceKey, name: &str) -> Option<u64> {
        name.clone_into(&mut self.name);
        self.admit_name(service)
    }

    #[inline]
    fn admit_name(&mut self, service: ServiceKey) -> Option<u64> {
        let id = xxh3_64_with_seed(self.name.as_bytes(), service);
        if !self.operations.contains_key(&id) {
            let held = self.operation_counts.entry(service).or_default();
            if self.name != OTHER_OPERATIONS
                && (self.operations.len() >= MAX_OPERATIONS || *held >= MAX_OPERATIONS_A_SERVICE)
            {
                return None;
            }
            *held += 1;
            self.operations.insert(id, (service, self.name.as_str().into()));
        }
        Some(id)
    }

    fn other_operations(&mut self, service: ServiceKey) -> u64 {
        self.operation(service, OTHER_OPERATIONS, "").unwrap_or_default()
    }

    /// Whether spans are joined here. With several partitions, only their sums come.
    pub fn joins(&self) -> bool {
        self.sources.is_empty()
    }

    /// `service` is the key of the batch.
    #[inline]
    pub fn observe(&mut self, service: ServiceKey, outline: &Outline, batch: &Batch) {
        let trace_id = outline.trace_id;
        let received = batch.received;
        let operation = self.operation(service, outline.name, &outline.peer);
        let mut peer = 0;
        if operation.is_some() && !outline.peer.is_empty() {
            peer = service_key(&outline.peer, [batch.environment, batch.cluster, batch.namespace]);
            self.services.entry(peer).or_insert_with(|| batch.service_id().sibling(&outline.peer));
        }
        let start = outline.start.min(received).nanos();
        let span = Span {
            id: outline.id,
            parent: outline.parent,
            service,
            operation: operation.unwrap_or_else(|| self.other_operations(service)),
            start,
            end: start.saturating_add((outline.millis * 1e6) as i64),
            is_client: outline.kind == SpanKind::Client,
            failed: outline.has_failed,
            peer,
            is_link: outline.is_link,
        };
        let trace = self.waiting.entry(trace_id).or_insert_with(|| {
            self.queue.push_back((received + TRACE_ENDS_AFTER, trace_id));
            Trace { spans: Vec::with_capacity(8), last_heard: received }
        });
        if trace.spans.len() < MAX_SPANS_A_TRACE {
            trace.spans.push(span);
            trace.last_heard = received;
            self.waiting_spans += 1;
        } else {
            self.refused += 1;
        }
    }

    /// Reduces the traces that have ended, and under pressure the oldest of the rest.
    pub fn settle(&mut self, now: Time) {
        loop {
            // A trace costs as much as several of its spans.
            let is_full = self.waiting_spans + self.waiting.len() * 8 > MAX_WAITING_SPANS;
            let Some((_, trace_id)) = self.queue.pop_front_if(|(due, _)| *due <= now || is_full) else { return };
            let Some(trace) = self.waiting.remove(&trace_id) else { continue };
            // Time saturates, and at its end there is no later look.
            let again = now + TRACE_ENDS_AFTER / 2;
            if again > now
                && now.since(trace.last_heard) < TRACE_ENDS_AFTER
                && !is_full
                && trace.spans.len() < MAX_SPANS_A_TRACE
            {
                self.queue.push_back((again, trace_id));
                self.waiting.insert(trace_id, trace);
            } else {
                self.waiting_spans -= trace.spans.len();
                self.reduce(trace_id, trace.spans);
            }
        }
    }

    fn reduce(&mut self, trace_id: [u8; 16], spans: Vec<Span>) {
        let tree = Tree::new(spans);
        let let_down = tree.requests_with_a_failed_call();
        for span in tree.spans() {
            let bucket = bucket_of(Time::from_nanos(span.start));
            if let Some(caller) = tree.parent(span).filter(|parent| parent.service != span.service) {
                self.note_call(caller.service, span.service, bucket);
            }
            if !span.is_link {
                let (role, callee, sums) = tree.own_part(span, &let_down);
                self.add_to_table((span.operation, role, callee), [(bucket, sums)], trace_id);
            }
        }
    }

    fn note_call(&mut self, caller: ServiceKey, callee: ServiceKey, seen: Bucket) -> bool {
        let has_room = self.calls.len() < MAX_TABLES || self.calls.contains_key(&(caller, callee));
        if has_room {
            let last_seen = self.calls.entry((caller, callee)).or_default();
            *last_seen = seen.max(*last_seen);
        }
        has_room
    }

    /// Returns whether there was room.
    fn add_to_table(
        &mut self,
        key: TableKey,
        rows: impl IntoIterator<Item = (Bucket, SpanSums)>,
        trace_id: [u8; 16],
    ) -> bool {
        if self.tables.len() >= MAX_TABLES && !self.tables.contains_key(&key) {
            self.refused += 1;
            return false;
        }
        let table = self.tables.entry(key).or_insert_with(|| Table {
            sums: Buckets::default(),
            trace_id,
            example: Default::default(),
        });
        for (bucket, sums) in rows {
            table.add(bucket, sums, trace_id);
        }
        if let (operation, SpanRole::Call, Some(callee)) = key {
            let (only, seen) = self.answerers.entry(operation).or_insert((Some(callee), 0));
            *only = only.filter(|only| *only == callee);
            *seen = table.sums.newest();
        }
        true
    }

    /// An unanswered call belongs to the one service that used to answer it, or else to the peer that it names.
    fn callee_of(&self, (operation, role, callee): &TableKey) -> Option<ServiceKey> {
        let usual = self.answerers.get(operation).and_then(|(only, _)| *only);
        if *role == SpanRole::Unanswered { usual.or(*callee) } else { *callee }
    }

    pub fn prune(&mut self, now: Time, is_known: impl Fn(&ServiceId) -> bool) {
        let now = bucket_of(now);
        self.tables.retain(|_, table| table.sums.newest().saturating_add(KEPT) > now);
        self.calls.retain(|_, seen| seen.saturating_add(FORGET_CALL_AFTER) > now);
        self.answerers
            .retain(|id, (_, seen)| seen.saturating_add(FORGET_CALL_AFTER) > now && self.operations.contains_key(id));
        let named = self.named_services();
        self.services.retain(|key, service| named.contains(key) || is_known(service));
        let is_crowded = self.operation_counts.values().any(|count| *count >= MAX_OPERATIONS_A_SERVICE);
        if is_crowded || self.operations.len() >= MAX_OPERATIONS {
            let used: BTreeSet<u64> = self.tables.keys().map(|(operation, ..)| *operation).collect();
            self.operations.retain(|id, _| used.contains(id));
        }
        self.count_operations();
    }

    /// Those that send nothing themselves, or that belong to other partitions.
    fn named_services(&self) -> BTreeSet<ServiceKey> {
        let in_tables = self.tables.keys().filter_map(|(.., callee)| *callee);
        let answerers = self.answerers.values().filter_map(|(only, _)| *only);
        let waiting =
            self.waiting.values().flat_map(|trace| &trace.spans).map(|span| span.peer).filter(|peer| *peer != 0);
        let mut named: BTreeSet<_> = in_tables.chain(answerers).chain(waiting).collect();
        if !self.joins() {
            named.extend(self.calls.keys().map(|(caller, _)| *caller));
        }
        named
    }

    fn count_operations(&mut self) {
        self.operation_counts.clear();
        for (service, _) in self.operations.values() {
            *self.operation_counts.entry(*service).or_default() += 1;
        }
    }

    fn names(&self, is_wanted: impl Fn(&ServiceId) -> bool) -> HashMap<ServiceKey, &String> {
        self.services.iter().filter(|(_, service)| is_wanted(service)).map(|(key, it)| (*key, &it.name)).collect()
    }

    /// Those between the wanted services.
    pub fn calls(&self, is_wanted: impl Fn(&ServiceId) -> bool) -> Vec<Call> {
        let names = self.names(is_wanted);
        let name = |key| names.get(key).map(|name| name.to_string());
        let answered = self
            .calls
            .keys()
            .filter_map(|(caller, callee)| Some(Call { caller: name(caller)?, callee: name(callee)? }));
        let unanswered = self.tables.keys().filter(|(_, role, _)| *role == SpanRole::Unanswered).filter_map(|key| {
            let caller = name(&self.operations.get(&key.0)?.0)?;
            Some(Call { caller, callee: self.services.get(&self.callee_of(key)?)?.name.clone() })
        });
        answered
            .chain(unanswered)
            .filter(|call| call.caller != call.callee)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    pub fn evidence(&self, is_wanted: impl Fn(&ServiceId) -> bool) -> Vec<SpanEvidence> {
        let names = self.names(is_wanted);
        let tables = self.tables.iter().filter_map(|(key @ (operation, role, _), table)| {
            let (service, operation) = self.operations.get(operation)?;
            Some(SpanEvidence {
                service: names.get(service)?.to_string(),
                operation: operation.to_string(),
                role: *role,
                callee: self
                    .callee_of(key)
                    .and_then(|callee| self.services.get(&callee))
                    .map(|callee| callee.name.clone())
                    .unwrap_or_default(),
                buckets: table.sums.to_vec(),
                trace_id: hex::encode(table.trace_id),
            })
        });
        tables.collect()
    }
}

#[cfg(test)]
mod tests;

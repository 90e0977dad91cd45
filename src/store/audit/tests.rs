use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::tree::{Hash, node_hash};
use super::*;
use crate::incident::Changes;
use crate::store::{Notes, Store};

fn append(store: &mut Store, count: usize) {
    let events = vec![Draft::general(EventData::Resumed { by: "oncall".into(), note: String::new() }); count];
    store.commit(Changes { events, ..Changes::default() }, Notes::default(), Time::from_secs(1)).unwrap();
}

/// Ten entries in five transactions.
fn filled() -> (TempDir, Store) {
    let dir = TempDir::new().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    (0..5).for_each(|_| append(&mut store, 2));
    (dir, store)
}

fn verify(dir: &TempDir, saved: Option<&str>) -> String {
    let key = PublicKey::parse(&files::read_text(&dir.path().join(FIRST_KEY)).unwrap()).unwrap();
    let saved = saved.map(|note| Checkpoint::parse(note).unwrap());
    let report = Reader::open(dir.path()).unwrap().verify(&key, saved.as_ref(), &|_| {}).unwrap();
    report.fault.map_or(format!("ok {}", report.entries), |fault| fault.to_string())
}

fn tamper(store: &Store, sql: &str) {
    let triggers =
        ["audit_no_update", "audit_no_delete", "audit_only_append", "checkpoints_no_update", "checkpoints_no_delete"];
    let drops = triggers.map(|name| format!("DROP TRIGGER {name};")).concat();
    store.connection.execute_batch(&format!("{drops}{sql}")).unwrap();
}

const CUT_TAIL: &str = "DELETE FROM audit WHERE seq >= 8; DELETE FROM audit_checkpoints WHERE size > 8";

#[test]
fn tampering_is_named_with_its_place() {
    for (sql, expected) in [
        ("UPDATE audit SET body = replace(body, 'oncall', 'nobody') WHERE seq = 5", "entry 5: edited"),
        ("DELETE FROM audit WHERE seq = 3", "entry 3: missing"),
        ("DELETE FROM audit WHERE seq = 9", "entry 9: missing"),
        (
            "UPDATE audit SET seq = -seq WHERE seq IN (3, 4); UPDATE audit SET seq = 7 + seq WHERE seq < 0",
            "entry 3: reordered",
        ),
        ("INSERT INTO audit SELECT 10, body FROM audit WHERE seq = 9", "entry 10: forged"),
        ("DELETE FROM audit_checkpoints", "entry 0: forged"),
        (CUT_TAIL, "ok 8"),
    ] {
        let (dir, store) = filled();
        tamper(&store, sql);
        assert!(verify(&dir, None).starts_with(expected), "{sql}: {}", verify(&dir, None));
    }
}

#[test]
fn entries_signed_with_another_key_are_forged() {
    let (dir, mut store) = filled();
    store.log.key = PrivateKey::generate(store.log.origin()).unwrap();
    (0..3).for_each(|_| append(&mut store, 1));
    assert!(verify(&dir, None).starts_with("entry 10: forged"));
}

#[test]
fn a_saved_checkpoint_catches_a_cut_tail_and_a_rewritten_one() {
    let (dir, store) = filled();
    let saved = Reader::open(dir.path()).unwrap().checkpoint().unwrap();
    assert_eq!((verify(&dir, Some(&saved)), store.conflict_with(&saved).unwrap()), ("ok 10".into(), None));
    tamper(&store, CUT_TAIL);
    drop(store);
    let mut store = Store::open(dir.path()).unwrap();
    assert!(verify(&dir, Some(&saved)).starts_with("entry 8: missing"));
    assert!(store.conflict_with(&saved).unwrap().unwrap().contains("holds only 8"));
    store.rotate_key("someone", "", Time::from_secs(2)).unwrap();
    append(&mut store, 1);
    assert!(verify(&dir, Some(&saved)).starts_with("entry 9"));
    assert!(store.conflict_with(&saved).unwrap().unwrap().contains("differ"));
}

#[test]
fn sqlite_itself_refuses_changes() {
    let (dir, _store) = filled();
    let outside = Connection::open(dir.path().join("sentinel.db")).unwrap();
    for sql in ["UPDATE audit SET body = ''", "DELETE FROM audit", "REPLACE INTO audit VALUES (3, '')"] {
        assert!(outside.execute(sql, []).unwrap_err().to_string().contains("append-only"), "{sql}");
    }
}

#[test]
fn a_key_is_good_for_its_own_range_only() {
    let (dir, mut store) = filled();
    let old = PrivateKey::parse(&store.log.key.to_text()).unwrap();
    store.rotate_key("oncall", "", Time::from_secs(2)).unwrap();
    drop(store);
    // As after a crash between the commit and the rename.
    std::fs::rename(dir.path().join(SIGNING_KEY), dir.path().join(NEXT_KEY)).unwrap();
    files::replace(&dir.path().join(SIGNING_KEY), &old.to_text()).unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    append(&mut store, 1);
    assert_eq!(verify(&dir, None), "ok 12");
    store.log.key = old;
    append(&mut store, 1);
    assert!(verify(&dir, None).starts_with("entry 12: forged"));
}

/// The definitions of RFC 6962, section 2.1, as written: the root, and the path of one leaf.
fn naive(bodies: &[Vec<u8>], index: usize) -> (Hash, Vec<Hash>) {
    if let [body] = bodies {
        return (Sha256::digest([&[0], &body[..]].concat()).into(), vec![]);
    }
    let split = bodies.len().next_power_of_two() / 2;
    let (left, right) = (naive(&bodies[..split], index), naive(&bodies[split..], index.saturating_sub(split)));
    let path = if index < split { [left.1, vec![right.0]] } else { [right.1, vec![left.0]] };
    (node_hash(&left.0, &right.0), path.concat())
}

#[test]
fn roots_and_proofs_agree_with_the_definition() {
    let (dir, mut store) = filled();
    let (reader, mut random) = (Reader::open(dir.path()).unwrap(), fastrand::Rng::with_seed(6));
    for _ in 0..30 {
        append(&mut store, random.usize(1..4));
        let bodies: Vec<_> = reader.entries(0, 1000).unwrap().into_iter().map(|entry| entry.body).collect();
        let index = random.usize(..bodies.len());
        let (proof, (root, path)) = (reader.prove(index as u64).unwrap(), naive(&bodies, index));
        assert_eq!(Checkpoint::parse(&proof.checkpoint).unwrap().root, root);
        assert_eq!(proof.hashes, path.iter().map(|hash| BASE64.encode(hash)).collect::<Vec<_>>());
    }
}

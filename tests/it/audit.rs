//! The audit commands, and what start-up makes of a log that was cut.

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::{Signature, VerifyingKey};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use crate::closed_loop::column;
use crate::support::{Daemon, Nats, of_type};

async fn with_history(nats: Option<&Nats>) -> Daemon {
    let daemon = Daemon::start(nats, "").await;
    for command in ["pause", "resume", "pause", "resume"] {
        daemon.cli(&[command]);
    }
    daemon
}

fn tamper(daemon: &Daemon, sql: &str) {
    let connection = rusqlite::Connection::open(daemon.path("data/sentinel.db")).unwrap();
    connection.execute_batch(&format!("DROP TRIGGER IF EXISTS audit_no_update; DROP TRIGGER IF EXISTS audit_no_delete; DROP TRIGGER IF EXISTS checkpoints_no_delete; {sql}")).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outsider_can_check_a_proof_from_the_published_formats_alone() {
    let daemon = with_history(None).await;
    let proof: Json = serde_json::from_str(&daemon.cli(&["audit", "prove", "0", "--json"])).unwrap();
    let mut hash =
        Sha256::digest([b"\0", daemon.cli(&["audit", "export"]).lines().next().unwrap().as_bytes()].concat());
    for sibling in proof["hashes"].as_array().unwrap() {
        hash = Sha256::digest([&[1], &hash[..], &BASE64_STANDARD.decode(sibling.as_str().unwrap()).unwrap()].concat());
    }
    let (key, note) = (daemon.cli(&["audit", "key"]), daemon.cli(&["audit", "checkpoint"]));
    let [name, id, key] = key.trim().splitn(3, '+').collect::<Vec<_>>()[..] else { panic!("{key}") };
    let (text, key) = (format!("{name}\n4\n{}\n", BASE64_STANDARD.encode(hash)), BASE64_STANDARD.decode(key).unwrap());
    let signature = BASE64_STANDARD.decode(note.strip_prefix(&format!("{text}\n— {name} ")).unwrap().trim()).unwrap();
    assert_eq!(
        [hex::encode(&signature[..4]), hex::encode(&Sha256::digest([name.as_bytes(), b"\n", &key].concat())[..4])],
        [id, id]
    );
    VerifyingKey::try_from(&key[1..])
        .unwrap()
        .verify_strict(text.as_bytes(), &Signature::from_slice(&signature[4..]).unwrap())
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_follows_rotations_and_names_an_edit() {
    let mut daemon = with_history(None).await;
    let first_key = daemon.cli(&["audit", "key"]);
    daemon.cli(&["audit", "rotate-key", "--note", "yearly"]);
    daemon.stop().await;
    daemon.cli(&["audit", "rotate-key", "--note", "leaked by dev1@example.com"]);
    daemon.restart().await;
    let notes = column(&daemon.events(), "audit.key_rotated", "note");
    assert!(notes[0] == "yearly" && notes[1].as_str().unwrap().starts_with("leaked by [redacted-email-"), "{notes}");
    daemon.cli(&["pause"]);
    assert!(
        daemon.cli(&["audit", "verify"]).starts_with("ok: 7 entries") && daemon.cli(&["audit", "key"]) == first_key
    );
    tamper(&daemon, "UPDATE audit SET body = replace(body, 'paused', 'resumed') WHERE seq = 2");
    let (code, said) = daemon.try_cli(&["audit", "verify"]);
    assert!(code == 1 && said.contains("entry 2: edited"), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_tail_is_caught_by_a_saved_checkpoint_and_at_start_up() {
    let nats = Nats::start().await;
    let mut daemon = with_history(Some(&nats)).await;
    daemon.stop().await;
    let saved = daemon.path("saved");
    std::fs::write(&saved, format!("\u{feff}{}", daemon.cli(&["audit", "checkpoint"]).replace('\n', "\r\n"))).unwrap();
    let with_saved = ["audit", "verify", "--checkpoint", saved.to_str().unwrap()];
    assert!(daemon.cli(&with_saved).contains("covers them all"));
    tamper(&daemon, "DELETE FROM audit WHERE seq >= 2; DELETE FROM audit_checkpoints WHERE size > 2");
    assert!(daemon.cli(&["audit", "verify"]).contains("tail is unproven"));
    let (code, said) = daemon.try_cli(&with_saved);
    assert!(code == 1 && said.contains("entry 2: missing"), "{said}");
    for kept_in in ["published.checkpoint", "NATS"] {
        let (code, said) = daemon.try_cli(&["run"]);
        assert!(code == 1 && said.contains(&format!("(in {kept_in})")) && said.contains("--accept-log"), "{said}");
        let _gone_already = std::fs::remove_file(daemon.path("data/published.checkpoint"));
    }
    daemon.launch(&["--accept-log"]).await;
    daemon.until(1, "audit.log_accepted").await;
    daemon.cli(&["pause"]);
    daemon.stop().await;
    daemon.restart().await;
    assert_eq!(of_type(&daemon.events(), "audit.log_accepted").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_responder_is_refused() {
    let nats = Nats::start().await;
    let first = Daemon::start(Some(&nats), "").await;
    let (same_directory, other_database) = (first.try_cli(&["run"]), Daemon::new(Some(&nats), "").try_cli(&["run"]));
    assert!(same_directory.0 == 1 && same_directory.1.contains("another Sentinel"), "{same_directory:?}");
    assert!(other_database.0 == 1 && other_database.1.contains("nats.prefix"), "{other_database:?}");
    Daemon::start(Some(&nats), "nats.prefix = 'other'").await.stop().await;
}

//! Drafting, replaying, applying and expiring rules.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::domain::{EventData, Evidence, HttpRequest, Incident, Problems, Service};
use crate::signal::{ServiceId, Time};

const NOW: Time = Time::from_secs(1_800_000_000);
const DAY: Duration = Duration::from_secs(24 * 3600);
const RELOAD: &str = "reload = ['sh', '-c', 'echo reloaded >> DIR/ran; ! ls DIR/broken 2> /dev/null']\n";
const ARMOR: &str = "dialect = 'cloud_armor'
    apply = ['sh', '-c', 'printf \"%s %s\\n\" \"$0\" \"$1\" >> DIR/ran', '{priority}', '{expression}']
    remove = ['sh', '-c', 'echo removed $0 >> DIR/ran', '{priority}']\n";

struct Site {
    dir: TempDir,
    settings: WafSettings,
}

impl Site {
    fn new(settings: &str) -> Site {
        let dir = TempDir::new().unwrap();
        let text = format!("rules_file = 'DIR/rules'\n{settings}").replace("DIR", dir.path().to_str().unwrap());
        Site { settings: toml::from_str(&text).unwrap(), dir }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir.path().join(name)).unwrap_or_default()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.dir.path().join(name), text).unwrap();
    }

    fn plan(&self, about: About, requests: Vec<HttpRequest>) -> Result<Plan, NoPlan> {
        let concern =
            Concern { service: "web".into(), since: NOW - Duration::from_secs(30), summary: "".into(), about };
        let situation = Situation {
            incident: &Incident::default(),
            target: &ServiceId::named("web"),
            service: &Service::default(),
            params: &serde_json::Map::new(),
            evidence: &Evidence { concerns: vec![concern], requests, ..Evidence::default() },
            cause: Cause::Abuse,
            now: NOW,
        };
        plan(&situation, &self.settings)
    }

    fn refusal(&self, about: About, requests: Vec<HttpRequest>) -> String {
        self.plan(about, requests).unwrap_err().to_string()
    }

    /// The change and its undo.
    fn changes(&self, attack: Attack) -> [FirewallChange; 2] {
        let plan = self.plan(advisory(attack), Vec::new()).unwrap();
        [plan.effect, plan.undo.unwrap()].map(|effect| match serde_json::from_value::<Effect>(json!(effect)).unwrap() {
            Effect::Firewall(change) => *change,
            other => panic!("{other:?}"),
        })
    }

    async fn apply(&self, change: &FirewallChange) -> crate::domain::ToolResult {
        apply(change, &self.settings, NOW).await.unwrap()
    }
}

fn advisory(attack: Attack) -> About {
    About::Advisory { id: "GHSA-1".into(), attack: Some(attack) }
}

fn surge(network: &str, path: &str) -> About {
    About::Surge { network: network.into(), path: Some(path.into()) }
}

fn request(client: &str, target: &str, status: u16, seconds_ago: u64) -> HttpRequest {
    let time = NOW - Duration::from_secs(seconds_ago);
    HttpRequest { client: client.into(), target: target.into(), status, time, ..HttpRequest::default() }
}

#[test]
fn each_line_of_the_corpus_has_its_own_form_and_no_other() {
    for example in corpus::load(None).unwrap() {
        let forms: Vec<_> = Attack::ALL.iter().copied().filter(|attack| attack.is_in(&example.target)).collect();
        assert_eq!(forms, Vec::from_iter(example.attack), "{}", example.target);
        assert_eq!(Attack::in_target(&example.target), example.attack, "{}", example.target);
    }
    for attack in Attack::ALL.iter().copied() {
        let draft = RuleDraft { attack: Some(attack), network: None, path: Some("/a".repeat(100)) };
        assert!(draft.blocks(None, &draft.sample().unwrap()), "{attack}");
        let expression = draft.rule(&Site::new(ARMOR).settings).text;
        assert!(expression.split(" && ").all(|part| part.len() <= 1024), "too long for Cloud Armor: {expression}");
    }
}

#[test]
fn a_rule_that_would_block_an_ordinary_client_is_unfit() {
    let site = Site::new(RELOAD);
    let mut requests = vec![request("198.51.100.7", "/", 200, 600); 5];
    requests.push(request("203.0.113.9", "/get?file=../../etc/passwd", 200, 600));
    let preview = site.plan(advisory(Attack::PathTraversal), requests.clone()).unwrap().preview;
    assert!(preview.contains("@rx") && preview.contains("blocks 1 of 6 recent"), "{preview}");
    requests.push(request("198.51.100.7", "/login?next=../cart", 302, 600));
    assert!(site.refusal(advisory(Attack::PathTraversal), requests).contains("/login?next=../cart"));

    let mut requests = vec![request("203.0.113.9", "/login", 401, 5); 50];
    requests.push(request("203.0.113.80", "/cart", 200, 600));
    assert!(site.plan(surge("203.0.113.0/24", "/login"), requests.clone()).is_ok());
    assert!(site.refusal(surge("203.0.113.0/24", "/"), requests).contains("203.0.113.80"));
}

#[test]
fn a_bad_line_in_any_case_overrules_an_ordinary_request() {
    let site = Site::new(&format!("{RELOAD}corpus = 'DIR'"));
    let mut requests = vec![request("198.51.100.7", "/", 200, 600); 5];
    requests.push(request("198.51.100.7", "/Get?file=..%2Fkeys", 200, 600));
    assert!(site.refusal(advisory(Attack::PathTraversal), requests.clone()).contains("an ordinary request"));
    site.write("ours", "bad path_traversal /get?file=..%2fkeys\n");
    assert!(site.plan(advisory(Attack::PathTraversal), requests).is_ok());
}

#[test]
fn a_network_must_be_narrow_unprotected_and_seen() {
    let site = Site::new(RELOAD);
    let cases = [
        ("203.0.0.0/8", "too wide"),
        ("10.1.2.0/24", "never_block"),
        ("203.0.113.0/24", "no recent request"),
        ("203.0.113.0/24\" \"id:1", "not an address"),
    ];
    for (network, why) in cases {
        let refusal = site.refusal(surge(network, "/"), Vec::new());
        assert!(refusal.contains(why), "{network}: {refusal}");
    }
}

#[test]
fn a_path_from_telemetry_cannot_leave_its_quotes() {
    for settings in [RELOAD, ARMOR] {
        for tail in ["\"\nSecRuleEngine Off", "') || true || ('", "%{tx.0}", "\\", "é"] {
            let plan = |path: &str| {
                let requests = vec![request("203.0.113.9", &format!("/Login{tail}"), 401, 5)];
                Site::new(settings).plan(surge("203.0.113.0/24", path), requests).unwrap()
            };
            assert_eq!(plan(&format!("/Login{tail}")), plan("/login"));
        }
    }
}

#[test]
fn the_users_corpus_is_obeyed_and_its_mistakes_are_placed() {
    let site = Site::new(&format!("{RELOAD}corpus = 'DIR'"));
    site.write("ours", "\u{feff}# Ours\r\n\r\nGOOD get /wiki?page=../Home HTTP/1.1\r\nBad SQL-Injection /q?id=odd\r\n");
    assert!(site.refusal(advisory(Attack::PathTraversal), Vec::new()).contains("ours, line 3"));
    assert!(site.refusal(advisory(Attack::SqlInjection), Vec::new()).contains("let through"));
    assert!(site.plan(advisory(Attack::JndiLookup), Vec::new()).is_ok());
    site.write("ours", "good /\nbad /x\n");
    let mut problems = Problems::default();
    site.settings.check(&mut problems);
    assert!(problems.0.len() == 1 && problems.0[0].contains("ours, line 2"), "{problems:?}");
}

#[tokio::test]
async fn a_rule_is_added_once_and_a_failed_reload_changes_nothing() {
    let site = Site::new(RELOAD);
    let [add, undo] = site.changes(Attack::PathTraversal);
    assert!(site.apply(&add).await.ok && site.apply(&add).await.ok);
    let rules = site.read("rules");
    assert_eq!(rules.matches("SecRule").count(), 1);
    assert_eq!(fs::metadata(&site.settings.rules_file).unwrap().permissions().mode() & 0o777, 0o644);

    site.write("broken", "");
    assert!(!site.apply(&site.changes(Attack::JndiLookup)[0]).await.ok);
    assert_eq!((site.read("rules"), site.read("ran").lines().count()), (rules.clone(), 4));

    fs::remove_file(site.dir.path().join("broken")).unwrap();
    assert!(site.apply(&undo).await.ok && site.apply(&undo).await.ok);
    assert!(!site.read("rules").contains("SecRule"));
    assert!(site.apply(&undo).await.detail.ends_with("was gone already"));

    site.write("rules", &format!("{rules}SecRuleEngine On\n"));
    assert!(apply(&add, &site.settings, NOW).await.unwrap_err().to_string().contains("did not write this"));
}

#[tokio::test]
async fn undoing_a_renewal_leaves_the_rule_for_the_time_that_it_had() {
    for settings in [RELOAD, ARMOR] {
        let site = Site::new(settings);
        let [add, undo] = site.changes(Attack::SqlInjection);
        assert!(site.apply(&add).await.ok);
        let before = site.read("rules");
        let apply_at = async |change, now| assert!(apply(change, &site.settings, now).await.unwrap().ok);

        apply_at(&add, NOW + DAY / 2).await;
        assert_eq!(expire(&site.settings, NOW + DAY).await, None);
        apply_at(&undo, NOW + DAY / 2).await;
        assert_eq!(site.read("rules"), before);

        apply_at(&add, NOW + DAY / 2).await;
        apply_at(&undo, NOW + DAY).await;
        assert!(!site.read("rules").contains("sentinel-rule"));
    }
}

async fn expire(settings: &WafSettings, now: Time) -> Option<EventData> {
    Expiry::due(settings, now).await.unwrap()?.carry_out(settings, now).await
}

#[tokio::test]
async fn an_expiry_that_keeps_failing_is_told_of_once() {
    let site = Site::new(RELOAD);
    assert_eq!(expire(&site.settings, NOW).await, None);
    site.apply(&site.changes(Attack::PathTraversal)[0]).await;
    assert_eq!(expire(&site.settings, NOW + DAY / 2).await, None);
    site.write("broken", "");
    assert!(matches!(expire(&site.settings, NOW + DAY).await, Some(EventData::WafExpired { ok: false, .. })));
    assert_eq!(expire(&site.settings, NOW + DAY * 2).await, None);
    fs::remove_file(site.dir.path().join("broken")).unwrap();
    assert!(matches!(expire(&site.settings, NOW + DAY * 3).await, Some(EventData::WafExpired { ok: true, .. })));
    assert!(!site.read("rules").contains("SecRule"));
}

#[tokio::test]
async fn cloud_armor_gets_the_expression_once_and_loses_it_at_expiry() {
    let site = Site::new(ARMOR);
    let [add, FirewallChange::Remove { rule }] = site.changes(Attack::SqlInjection) else { panic!("no undo") };
    assert!(site.apply(&add).await.ok && site.apply(&add).await.ok);
    assert!(expire(&site.settings, NOW + DAY).await.is_some());
    assert_eq!(site.read("ran"), format!("{0} {1}\nremoved {0}\n", rule.id, rule.text));
    assert!(!site.read("rules").contains("matches"));
}

#[tokio::test]
async fn a_rule_that_cloud_armor_may_have_made_before_the_time_out_is_taken_out() {
    let site = Site::new(&format!("{}timeout = '2s'", ARMOR.replace("printf", "sleep 600; printf")));
    let [add, FirewallChange::Remove { rule }] = site.changes(Attack::SqlInjection) else { panic!("no undo") };
    let detail = format!("waf.apply: timed out after 2s; rule {} was taken out again", rule.id);
    assert_eq!(site.apply(&add).await.detail, detail);
    assert_eq!(site.read("ran"), format!("removed {}\n", rule.id));
    assert!(!site.read("rules").contains("matches"));
}

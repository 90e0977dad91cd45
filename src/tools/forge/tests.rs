mod mock;

use axum::http::Method;
use serde_json::{Value as Json, json};

use super::{Forges, apply};
use crate::clients::forge::ForgeSettings;
use crate::clock;
use crate::domain::{
    About, Cause, Concern, Effect, Evidence, ForgeChange, Incident, IncidentId, NoPlan, Note, Patch, Plan, Problems,
    Service,
};
use crate::signal::{Kind, Level, Place, ServiceId, Time};
use crate::tools::{BuiltInTool, Situation, Systems};
use mock::{InjectedFault, Mock, TOKEN};

const KINDS: [&str; 2] = ["github", "gitlab"];
const PATH: &str = "envs/prod/a b#.yaml";
const VALUES: &str = "# Two are enough on an ordinary day, but not in a sale.\r\nreplicaCount: 2\r\n";
const OPENED: &str = "ok: opened https://forge.test/1";

struct Scene {
    mock: Mock,
    forges: Forges,
    service: Service,
    incident: Incident,
    evidence: Evidence,
}

fn forge(url: &str, token: &str) -> ForgeSettings {
    toml::from_str(&format!("api_url = '{url}'\ntoken = '{token}'")).unwrap()
}

impl Scene {
    async fn start(kind: &'static str) -> Scene {
        let mock = Mock::start(kind).await;
        mock.repo().push("main", &[(PATH, VALUES)]);
        let forges = Forges::from([(kind.to_string(), forge(&mock.url, TOKEN))]);
        let service = "repository = 'shop/web'\npaths = ['app/']\ngitops.file = 'envs/{environment}/a b#.yaml'";
        let incident = Incident { id: IncidentId(4), ..Incident::default() };
        Scene { mock, forges, service: toml::from_str(service).unwrap(), incident, evidence: Evidence::default() }
    }

    async fn plan(&self, tool: BuiltInTool, params: Json) -> Result<Plan, NoPlan> {
        assert!(jsonschema::validator_for(&tool.schema()).unwrap().is_valid(&params), "{params}");
        let situation = Situation {
            incident: &self.incident,
            target: &ServiceId::new("web", Place::environment("prod")),
            service: &self.service,
            params: params.as_object().unwrap(),
            evidence: &self.evidence,
            cause: Cause::Change,
            now: Time::from_secs(100),
        };
        let systems = Systems { forges: self.forges.clone(), ..Systems::default() };
        tool.plan(&situation, &systems).await
    }

    async fn scale(&self) -> Plan {
        self.plan(BuiltInTool::OpenPr, json!({"replicas": 5})).await.unwrap()
    }

    async fn unfit(&self, tool: BuiltInTool, params: Json) -> String {
        match self.plan(tool, params).await {
            Err(NoPlan::Unfit(why)) => why,
            other => panic!("{}: {other:?}", self.mock.kind),
        }
    }

    async fn apply(&self, effect: &Effect) -> String {
        match apply(change(effect), &self.forges).await {
            Ok(result) => format!("{}: {}", if result.ok { "ok" } else { "failed" }, result.detail),
            Err(error) => format!("error: {error:#}"),
        }
    }

    /// Of the only pull request, which has the only branch but `main`.
    fn proposed_files(&self) -> Json {
        let repo = self.mock.repo();
        assert_eq!((repo.pulls.len(), repo.branches.len()), (1, 2), "{}", self.mock.kind);
        json!(repo.files(&repo.pulls[0].branch))
    }
}

fn change(effect: &Effect) -> &ForgeChange {
    let Effect::Forge(change) = effect else { panic!("{effect:?}") };
    change
}

fn branch(plan: &Plan) -> &str {
    let ForgeChange::OpenPullRequest { at, .. } = change(&plan.effect) else { panic!("{plan:?}") };
    &at.branch
}

#[tokio::test]
async fn a_pull_request_is_opened_once_with_inert_words_and_its_undo_closes_it() {
    for kind in KINDS {
        let mut scene = Scene::start(kind).await;
        scene.incident.summary = "`\n/merge\n@all Fixes #1".into();
        let plan = scene.scale().await;
        assert!(plan.preview.contains("-replicaCount: 2\r\n+replicaCount: 5\r\n"), "{}", plan.preview);
        assert!(plan.always_asks.is_none() && change(&plan.effect).opens_pull_request());
        scene.mock.repo().push("main", &[("other", "work")]);
        assert_eq!(scene.scale().await, plan);
        assert_eq!(scene.apply(&plan.effect).await, OPENED);
        assert_eq!(scene.apply(&plan.effect).await, OPENED);
        assert_eq!(scene.proposed_files(), json!({PATH: VALUES.replace('2', "5"), "other": "work"}));
        assert_eq!(scene.mock.repo().pulls[0].title, "Set the replicas of web (inc-4)");
        assert_eq!(
            scene.mock.repo().pulls[0].body.replace('\u{200b}', "|"),
            "Sentinel proposes this for inc-4: ` ' /merge @|all F|ixes #|1 `\n"
        );
        assert_eq!(scene.apply(plan.undo.as_ref().unwrap()).await, "ok: closed https://forge.test/1");
        assert!(scene.apply(&plan.effect).await.starts_with("failed: this change was proposed and closed"));
    }
}

#[tokio::test]
async fn a_retry_goes_on_from_wherever_the_last_try_stopped() {
    let calls = [("github", "/trees"), ("github", "/refs"), ("github", "/pulls")];
    for (kind, path) in calls.into_iter().chain([("gitlab", "/commits"), ("gitlab", "/merge_requests")]) {
        for is_late in [false, true] {
            let scene = Scene::start(kind).await;
            let plan = scene.scale().await;
            scene.mock.repo().fault =
                Some(InjectedFault { call: (Method::POST, path), status: 502, headers: vec![], is_late });
            let first = scene.apply(&plan.effect).await;
            let has_opened = !scene.mock.repo().pulls.is_empty();
            assert!(if has_opened { first == OPENED } else { first.contains("502") }, "{path}: {first}");
            assert_eq!(scene.apply(&plan.effect).await, OPENED, "{path}");
            assert_eq!(scene.proposed_files()[PATH], VALUES.replace('2', "5"));
        }
    }
    for kind in KINDS {
        let scene = Scene::start(kind).await;
        let plan = scene.scale().await;
        let head = scene.mock.repo().branches["main"].clone();
        scene.mock.repo().branches.insert(branch(&plan).into(), head);
        assert_eq!(scene.apply(&plan.effect).await, OPENED);
        assert_eq!(scene.proposed_files()[PATH], VALUES.replace('2', "5"));
    }
}

#[tokio::test]
async fn it_stands_down_for_a_persons_change() {
    for kind in KINDS {
        let scene = Scene::start(kind).await;
        let plan = scene.scale().await;
        for edited in [branch(&plan), "main"] {
            scene.mock.repo().push(edited, &[(PATH, "replicaCount: 5\n")]);
            let outcome = scene.apply(&plan.effect).await;
            assert!(outcome.starts_with("failed: stood down") && outcome.contains(edited), "{outcome}");
        }
        assert!(scene.mock.repo().pulls.is_empty());
        assert!(scene.unfit(BuiltInTool::OpenPr, json!({"replicas": 5})).await.ends_with("declares this already"));
    }
}

#[tokio::test]
async fn a_revert_keeps_later_work_and_is_unfit_once_it_conflicts() {
    for kind in KINDS {
        let mut scene = Scene::start(kind).await;
        let good = scene.mock.repo().push("main", &[("bin/run.sh", "a\nb\nc\nd\ne\n"), ("old", "kept\n")]);
        let bad = scene.mock.repo().push("main", &[("bin/run.sh", "A\nb\nc\nd\ne\n"), ("old", ""), ("new", "bad\n")]);
        let later = scene.mock.repo().push("main", &[("bin/run.sh", "A\nb\nc\nd\nE\n")]);
        for (seconds, commit, is_live) in [(2, &bad, true), (1, &good, true), (3, &later, false)] {
            scene.evidence.notes.push(Note {
                time: Time::from_secs(seconds),
                kind: Kind::Change,
                level: Level::Info,
                name: "deploy".into(),
                services: vec!["web".into()],
                text: String::new(),
                is_live,
                commit: commit.clone(),
                version: String::new(),
            });
        }
        let plan = scene.plan(BuiltInTool::OpenPr, json!({})).await.unwrap();
        assert!(plan.always_asks.is_some() && plan.preview.contains("+++ /dev/null"), "{plan:?}");
        assert_eq!(scene.apply(&plan.effect).await, OPENED);
        assert_eq!(scene.proposed_files(), json!({PATH: VALUES, "bin/run.sh": "a\nb\nc\nd\nE\n", "old": "kept\n"}));

        scene.mock.repo().push("main", &[("bin/run.sh", "Z\nb\nc\nd\nE\n")]);
        let names: Vec<String> = (0..25).map(|number| number.to_string()).collect();
        let wide = scene.mock.repo().push("main", &names.iter().map(|name| (name.as_str(), "x")).collect::<Vec<_>>());
        for (commit, reason) in
            [(&bad[..7], "has changed since"), (&wide[..], "more than 20"), ("0000000", "has commit")]
        {
            let why = scene.unfit(BuiltInTool::OpenPr, json!({"commit": commit})).await;
            assert!(why.contains(reason), "{kind}: {why}");
        }
    }
}

#[tokio::test]
async fn the_fixers_patch_finds_its_file_in_a_monorepo_and_needs_approval() {
    let mut scene = Scene::start("github").await;
    let diff = "diff --git a/pay.py b/pay.py\n--- a/pay.py\n+++ b/pay.py\n@@ -1 +1 @@\n-a / b\n+a / (b or 1)\n".into();
    scene.incident.patch = Some(Patch { path: "pay.py".into(), diff, explanation: "b is zero".into(), checked: false });
    assert!(scene.unfit(BuiltInTool::OpenPr, json!({})).await.contains("does not apply"));
    scene.mock.repo().push("main", &[("app/pay.py", "import x\na / b\n")]);
    let plan = scene.plan(BuiltInTool::OpenPr, json!({})).await.unwrap();
    assert!(plan.always_asks.is_some());
    assert_eq!(scene.apply(&plan.effect).await, OPENED);
    assert_eq!(scene.proposed_files()["app/pay.py"], "import x\na / (b or 1)\n");
}

#[tokio::test]
async fn a_short_rate_limit_is_waited_out_and_other_refusals_give_their_cause() {
    let scene = Scene::start("github").await;
    let limit = |status, headers| Some(InjectedFault { call: (Method::GET, "/web"), status, headers, is_late: false });
    scene.mock.repo().fault = limit(429, vec![("retry-after", "0".to_string())]);
    scene.scale().await;
    for (status, cause) in [
        (403, "github answered 403 Forbidden: Not now; [secret]"),
        (301, "(redirects are not followed; has the repository, the branch or api_url changed?)"),
    ] {
        scene.mock.repo().fault = limit(status, Vec::new());
        let Err(NoPlan::Failed(why)) = scene.plan(BuiltInTool::OpenPr, json!({"replicas": 5})).await else { panic!() };
        assert!(why.ends_with(cause), "{why}");
    }
    for kind in KINDS {
        let mock = Mock::start(kind).await;
        forge(&mock.url, TOKEN).ping(kind).await.unwrap();
        let error = forge(&mock.url, "revoked").ping(kind).await.unwrap_err();
        assert_eq!(error.to_string(), format!("{kind} answered 401 Unauthorized: Bad credentials"));
    }
}

#[tokio::test]
async fn a_long_rate_limit_stops_every_call_with_that_token() {
    let mock = Mock::start("github").await;
    let reset = (clock::now().secs() + 3000).to_string();
    let limits = [
        ("spent", 403, vec![("x-ratelimit-remaining", "0".to_string()), ("x-ratelimit-reset", reset)]),
        ("dated", 429, vec![("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT".to_string())]),
        ("untimed", 429, vec![]),
    ];
    for (token, status, headers) in limits {
        mock.repo().fault = Some(InjectedFault { call: (Method::GET, "/"), status, headers, is_late: false });
        let refused = forge(&mock.url, token).ping("github").await.unwrap_err().to_string();
        assert!(refused.contains("(rate limited for "), "{refused}");
        let held_back = forge(&mock.url, token).ping("github").await.unwrap_err().to_string();
        assert!(held_back.starts_with("github is not called until its rate limit ends"), "{held_back}");
    }
    forge(&mock.url, TOKEN).ping("github").await.unwrap();
    assert_eq!(mock.repo().calls, 4);
}

#[tokio::test]
async fn a_file_too_large_to_be_sent_is_not_taken_for_an_empty_one() {
    for kind in KINDS {
        let scene = Scene::start(kind).await;
        scene.mock.repo().push("main", &[(PATH, "#".repeat(2 << 20).as_str())]);
        let why = scene.unfit(BuiltInTool::OpenPr, json!({"replicas": 5})).await;
        assert!(why.ends_with("is not a text file of at most 256 KiB"), "{why}");
    }
}

#[tokio::test]
async fn a_pipeline_is_planned_offline_and_cancelled_only_while_it_runs() {
    for kind in KINDS {
        let mut scene = Scene::start(kind).await;
        assert_eq!(scene.unfit(BuiltInTool::CancelPipeline, json!({})).await, "no risky pipeline is running");
        let by_params = scene.plan(BuiltInTool::CancelPipeline, json!({"pipeline": 7})).await.unwrap();
        for (id, risk) in [(7, 80), (8, 55)] {
            let reasons = vec!["coverage fell".to_string()];
            let about = About::Pipeline { source: kind.into(), repository: "shop/web".into(), id, risk, reasons };
            let concern = Concern { service: "web".into(), since: Time::UNSET, summary: String::new(), about };
            scene.evidence.concerns.push(concern);
        }
        let plan = scene.plan(BuiltInTool::CancelPipeline, json!({})).await.unwrap();
        assert_eq!(plan.preview, "cancel pipeline 7 of shop/web\nrisk 80 of 100: coverage fell");
        assert!(plan.always_asks.is_some() && plan.effect == by_params.effect && scene.mock.repo().calls == 0);
        scene.mock.repo().pipeline = "success";
        assert_eq!(scene.apply(&plan.effect).await, "failed: pipeline 7 has ended already: success");
        scene.mock.repo().pipeline = "running";
        assert_eq!(scene.apply(&plan.effect).await, "ok: cancelled pipeline 7 of shop/web");
        assert_eq!(scene.apply(&plan.effect).await, "ok: pipeline 7 was cancelled already");
    }
}

#[tokio::test]
async fn a_service_with_no_forge_or_repository_makes_no_call() {
    let mut scene = Scene::start("github").await;
    scene.service.repository = Some("shop/..".into());
    assert!(scene.unfit(BuiltInTool::OpenPr, json!({"replicas": 5})).await.ends_with("is not OWNER/NAME"));
    scene.service.forge = Some("elsewhere".into());
    assert!(scene.unfit(BuiltInTool::OpenPr, json!({"replicas": 5})).await.starts_with("no forge"));
    assert!(scene.unfit(BuiltInTool::CancelPipeline, json!({"pipeline": 7})).await.ends_with("forge"));
    assert_eq!(scene.mock.repo().calls, 0);
}

#[test]
fn mistakes_in_the_settings_are_named() {
    let mut problems = Problems::default();
    forge("https://me:pw@git.example.com", "").check("work", &mut problems);
    toml::from_str::<ForgeSettings>("token = 't'").unwrap().check("gitea", &mut problems);
    let service: Service = toml::from_str("gitops = { file = '/values.json', repository = 'deploy' }").unwrap();
    service.gitops.unwrap().check("web", &mut problems);
    let keys: Vec<&str> = problems.0.iter().filter_map(|problem| problem.split(':').next()).collect();
    assert_eq!(
        keys.join(" "),
        "forge.work.kind forge.work.api_url forge.work.token forge.gitea.api_url \
         service.web.gitops.file service.web.gitops.file service.web.gitops.repository"
    );
}

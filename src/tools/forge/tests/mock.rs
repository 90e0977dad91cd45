//! One repository behind GitHub's and GitLab's REST APIs. It refuses what their documents rule out.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use crate::domain::FileChange;

pub const TOKEN: &str = "mock-token";

type Files = BTreeMap<String, String>;
type Query = BTreeMap<String, String>;
type Reply = (u16, Json);

/// What the next call whose method and path end so gets instead of its answer.
pub struct InjectedFault {
    pub call: (Method, &'static str),
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    /// The call takes effect all the same.
    pub is_late: bool,
}

pub struct Pull {
    pub branch: String,
    pub title: String,
    pub body: String,
    pub is_open: bool,
}

#[derive(Default)]
pub struct Repo {
    /// With their parents. A tree that has no commit yet is kept here too.
    commits: BTreeMap<String, (Option<String>, Files)>,
    pub branches: BTreeMap<String, String>,
    pub pulls: Vec<Pull>,
    /// Of pipeline 7, in GitLab's words.
    pub pipeline: &'static str,
    pub fault: Option<InjectedFault>,
    pub calls: usize,
}

#[derive(Clone)]
pub struct Mock {
    pub url: String,
    pub kind: &'static str,
    repo: Arc<Mutex<Repo>>,
}

impl Mock {
    pub async fn start(kind: &'static str) -> Mock {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Mock { url: format!("http://{}", listener.local_addr().unwrap()), kind, repo: Arc::default() };
        let router = Router::new().fallback(answer).with_state(mock.clone());
        tokio::spawn(async move { axum::serve(listener, router).await.unwrap() });
        mock
    }

    pub fn repo(&self) -> MutexGuard<'_, Repo> {
        self.repo.lock().unwrap()
    }
}

async fn answer(State(mock): State<Mock>, method: Method, uri: Uri, headers: HeaderMap, body: String) -> Response {
    let mut repo = mock.repo();
    repo.calls += 1;
    let fault = repo.fault.take_if(|fault| fault.call.0 == method && uri.path().ends_with(fault.call.1));
    let decode = |segment: &str| percent_encoding::percent_decode_str(segment).decode_utf8_lossy().into_owned();
    let segments: Vec<String> = uri.path().split('/').skip(1).map(decode).collect();
    let path: Vec<&str> = segments.iter().map(String::as_str).collect();
    let query: Query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let body: Json = serde_json::from_str(&body).unwrap_or_default();
    let is_known = headers.get("authorization").is_some_and(|given| *given == format!("Bearer {TOKEN}"));
    let (status, reply) = match (mock.kind, &path[..]) {
        _ if fault.as_ref().is_some_and(|fault| !fault.is_late) => refused(500, ""),
        _ if !is_known => refused(401, "Bad credentials"),
        ("github", [""]) | ("gitlab", ["user"]) => (200, json!({})),
        ("github", ["repos", "shop", "web", rest @ ..]) if headers.contains_key("user-agent") => {
            repo.github(method.as_str(), rest, &query, &body).unwrap_or_else(|| refused(404, "Not Found"))
        }
        ("gitlab", ["projects", "shop/web", rest @ ..]) => {
            repo.gitlab(method.as_str(), rest, &query, &body).unwrap_or_else(|| refused(404, "404 Not Found"))
        }
        _ => refused(404, "Not Found"),
    };
    let respond = |status: u16, reply: Json| (StatusCode::from_u16(status).unwrap(), axum::Json(reply)).into_response();
    let Some(fault) = fault else { return respond(status, reply) };
    let mut response = respond(fault.status, json!({"message": "Not now", "errors": [{"message": TOKEN}]}));
    for (name, value) in fault.headers {
        response.headers_mut().insert(name, value.parse().unwrap());
    }
    response
}

fn refused(status: u16, message: &str) -> Reply {
    (status, json!({"message": message}))
}

fn mode(path: &str) -> &'static str {
    if path.ends_with(".sh") { "100755" } else { "100644" }
}

impl Repo {
    /// As a person would. Empty text deletes a file.
    pub fn push(&mut self, branch: &str, changes: &[(&str, &str)]) -> String {
        let parent = self.branches.get(branch).cloned();
        let mut files = self.files(branch).unwrap_or_default();
        files.extend(changes.iter().map(|(path, text)| (path.to_string(), text.to_string())));
        files.retain(|_, text| !text.is_empty());
        let id = self.store(parent, files);
        self.branches.insert(branch.into(), id.clone());
        id
    }

    /// At a branch or a commit.
    pub fn files(&self, at: &str) -> Option<Files> {
        let id = self.branches.get(at).map_or(at, String::as_str);
        Some(self.commits.get(id)?.1.clone())
    }

    fn store(&mut self, parent: Option<String>, files: Files) -> String {
        let id = FileChange::digest(&self.commits.len().to_string())[..40].to_string();
        self.commits.insert(id.clone(), (parent, files));
        id
    }

    /// A commit's id, its parents, and the first page of the files that it changes.
    fn commit(&self, prefix: &str, query: &Query) -> Option<(String, Vec<String>, Vec<String>)> {
        let (id, (parent, files)) = self.commits.iter().find(|(id, _)| id.starts_with(prefix))?;
        let before = parent.as_deref().and_then(|parent| self.files(parent)).unwrap_or_default();
        let mut all = before.clone();
        all.extend(files.clone());
        let page = query.get("per_page").map_or(20, |size| size.parse::<usize>().unwrap().min(100));
        let changed = all.into_keys().filter(|path| before.get(path) != files.get(path)).take(page).collect();
        Some((id.clone(), parent.iter().cloned().collect(), changed))
    }

    fn open(&mut self, branch: &Json, title: &Json, body: &Json) -> Option<usize> {
        let [branch, title, body] = [branch, title, body].map(|field| field.as_str().unwrap().to_string());
        let has_commits = self.branches.get(&branch).is_some_and(|head| *head != self.branches["main"]);
        if !has_commits || self.pulls.iter().any(|pull| pull.branch == branch && pull.is_open) {
            return None;
        }
        self.pulls.push(Pull { branch, title, body, is_open: true });
        Some(self.pulls.len() - 1)
    }

    fn github(&mut self, method: &str, path: &[&str], query: &Query, body: &Json) -> Option<Reply> {
        let pull = |repo: &Repo, index: usize| {
            let state = if repo.pulls[index].is_open { "open" } else { "closed" };
            json!({"number": index + 1, "state": state, "merged_at": null, "html_url": format!("https://forge.test/{}", index + 1)})
        };
        Some(match (method, path) {
            ("GET", []) => (200, json!({"default_branch": "main"})),
            ("GET", ["git", "ref", "heads", name @ ..]) => {
                (200, json!({"object": {"type": "commit", "sha": self.branches.get(&name.join("/"))?}}))
            }
            ("GET", ["contents", name @ ..]) => {
                let text = self.files(&query["ref"])?.remove(&name.join("/"))?;
                if text.len() > 1 << 20 {
                    return Some((200, json!({"type": "file", "encoding": "none", "content": "", "sha": "blob"})));
                }
                let mut content = BASE64_STANDARD.encode(text);
                content.insert(content.len().min(60), '\n');
                (200, json!({"type": "file", "encoding": "base64", "content": content, "sha": "blob"}))
            }
            ("GET", ["commits", id]) => match self.commit(id, query) {
                Some((id, parents, changed)) => {
                    let parents: Json = parents.iter().map(|sha| json!({"sha": sha})).collect();
                    let files: Json = changed.iter().map(|path| json!({"filename": path})).collect();
                    (200, json!({"sha": id, "parents": parents, "files": files}))
                }
                None => refused(422, "No commit found for SHA"),
            },
            // Here a tree is named by its commit and its folder.
            ("GET", ["git", "commits", id]) => (200, json!({"tree": {"sha": format!("{id}:")}})),
            ("GET", ["git", "trees", tree]) => {
                let (id, folder) = tree.split_once(':')?;
                let files = self.files(id)?;
                let entry = |path: &str| match path.split_once('/') {
                    Some((name, _)) => json!({"path": name, "mode": "040000", "sha": format!("{tree}{name}/")}),
                    None => json!({"path": path, "mode": mode(path), "sha": "blob"}),
                };
                let entries: Json = files.keys().filter_map(|path| path.strip_prefix(folder)).map(entry).collect();
                (200, json!({"tree": entries, "truncated": false}))
            }
            ("POST", ["git", "trees"]) => {
                let mut files = self.files(body["base_tree"].as_str()?.strip_suffix(':')?)?;
                for entry in body["tree"].as_array()? {
                    let path = entry["path"].as_str()?;
                    if entry["mode"] != mode(path) || entry.get("sha").is_some() == entry.get("content").is_some() {
                        return Some(refused(422, "a wrong mode, or not one of tree.sha and tree.content"));
                    }
                    match entry["content"].as_str() {
                        Some(text) => files.insert(path.into(), text.into()),
                        None => Some(files.remove(path)?),
                    };
                }
                (201, json!({"sha": self.store(None, files)}))
            }
            ("POST", ["git", "commits"]) => {
                let files = self.files(body["tree"].as_str()?)?;
                (201, json!({"sha": self.store(Some(body["parents"][0].as_str()?.into()), files)}))
            }
            ("POST", ["git", "refs"]) => {
                let name = body["ref"].as_str()?.strip_prefix("refs/heads/")?;
                if self.branches.contains_key(name) {
                    return Some(refused(422, "Reference already exists"));
                }
                self.branches.insert(name.into(), body["sha"].as_str()?.into());
                (201, json!({}))
            }
            ("PATCH", ["git", "refs", "heads", name @ ..]) => {
                *self.branches.get_mut(&name.join("/"))? = body["sha"].as_str()?.into();
                (200, json!({}))
            }
            ("GET", ["pulls"]) => {
                let branch = query["head"].strip_prefix("shop:")?;
                let listed = |pull: &Pull| pull.branch == branch && (pull.is_open || query["state"] == "all");
                let found = self.pulls.iter().position(listed);
                (200, found.map(|index| pull(self, index)).into_iter().collect())
            }
            ("POST", ["pulls"]) => match self.open(&body["head"], &body["title"], &body["body"]) {
                Some(index) => (201, pull(self, index)),
                None => refused(422, "Validation Failed"),
            },
            ("PATCH", ["pulls", "1"]) => {
                self.pulls.first_mut()?.is_open = body["state"] != "closed";
                (200, pull(self, 0))
            }
            ("GET", ["actions", "runs", "7"]) => match self.pipeline {
                "running" => (200, json!({"status": "in_progress", "conclusion": null})),
                ended => (200, json!({"status": "completed", "conclusion": ended.replace("canceled", "cancelled")})),
            },
            ("POST", ["actions", "runs", "7", "cancel"]) if self.pipeline == "running" => {
                self.pipeline = "canceled";
                (202, json!({}))
            }
            ("POST", ["actions", "runs", "7", "cancel"]) => refused(409, "Cannot cancel a run that is completed."),
            _ => return None,
        })
    }

    fn gitlab(&mut self, method: &str, path: &[&str], query: &Query, body: &Json) -> Option<Reply> {
        let request = |repo: &Repo, index: usize| {
            let state = if repo.pulls[index].is_open { "opened" } else { "closed" };
            let url = format!("https://forge.test/{}", index + 1);
            json!({"id": 900, "iid": index + 1, "state": state, "web_url": url, "source_project_id": 3, "target_project_id": 3})
        };
        Some(match (method, path) {
            ("GET", []) => (200, json!({"default_branch": "main"})),
            ("GET", ["repository", "branches", name]) => (200, json!({"commit": {"id": self.branches.get(*name)?}})),
            ("GET", ["repository", "files", name]) => {
                let content = BASE64_STANDARD.encode(self.files(&query["ref"])?.get(*name)?);
                (200, json!({"encoding": "base64", "content": content, "blob_id": "blob"}))
            }
            ("GET", ["repository", "commits", id]) => {
                let (id, parents, _) = self.commit(id, query)?;
                (200, json!({"id": id, "parent_ids": parents}))
            }
            ("GET", ["repository", "commits", id, "diff"]) => {
                let (_, _, changed) = self.commit(id, query)?;
                (200, changed.iter().map(|path| json!({"old_path": path, "new_path": path})).collect())
            }
            ("POST", ["repository", "commits"]) => {
                let branch = body["branch"].as_str()?;
                let parent = match (self.branches.get(branch), body["start_sha"].as_str()) {
                    (Some(head), None) => head.clone(),
                    (None, Some(start)) => start.to_string(),
                    _ => return Some(refused(400, "The branch exists already, or has nowhere to start")),
                };
                let mut files = self.files(&parent)?;
                for action in body["actions"].as_array()? {
                    let path = action["file_path"].as_str()?;
                    if files.remove(path).is_some() == (action["action"] == "create") {
                        return Some(refused(400, "A file with this name exists already, or does not exist"));
                    }
                    if action["action"] != "delete" && action["encoding"] == "base64" {
                        let bytes = BASE64_STANDARD.decode(action["content"].as_str()?).ok()?;
                        files.insert(path.into(), String::from_utf8(bytes).ok()?);
                    }
                }
                let id = self.store(Some(parent), files);
                self.branches.insert(branch.into(), id.clone());
                (201, json!({"id": id}))
            }
            ("GET", ["merge_requests"]) => {
                let of_a_fork = json!({"iid": 99, "state": "opened", "source_project_id": 4, "target_project_id": 3});
                let found = self.pulls.iter().position(|pull| pull.branch == query["source_branch"]);
                (200, std::iter::once(of_a_fork).chain(found.map(|index| request(self, index))).collect())
            }
            ("POST", ["merge_requests"]) => {
                match self.open(&body["source_branch"], &body["title"], &body["description"]) {
                    Some(index) => (201, request(self, index)),
                    None => (409, json!({"message": ["Another open merge request already exists"]})),
                }
            }
            ("PUT", ["merge_requests", "1"]) => {
                self.pulls.first_mut()?.is_open = body["state_event"] != "close";
                (200, request(self, 0))
            }
            ("GET", ["pipelines", "7"]) => (200, json!({"status": self.pipeline})),
            ("POST", ["pipelines", "7", "cancel"]) => {
                if self.pipeline == "running" {
                    self.pipeline = "canceled";
                }
                (200, json!({"status": self.pipeline}))
            }
            _ => return None,
        })
    }
}

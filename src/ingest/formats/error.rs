//! Why a JSON document is not what its sender's format says.

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum PayloadError {
    #[error("this is not an Alertmanager or Grafana notification: it has no `alerts` list")]
    NoAlertList,
    #[error("nothing in `alerts` is an alert: none has `labels`")]
    NoAlertLabels,
    #[error("X-GitHub-Event is missing")]
    NoGithubEvent,
    #[error("a GitHub payload is a JSON object, and this is not one")]
    NotGithub,
    #[error("this is not a GitHub {event} event: it has no `{field}`")]
    NoGithubField { event: String, field: &'static str },
    #[error("this is not a GitLab event: it has neither `object_kind` nor `event_name`")]
    NotGitlab,
    #[error("this is not a GitLab {kind} event: it has no `project.path_with_namespace`")]
    NoGitlabProject { kind: String },
    #[error("this holds no Kubernetes event: nothing has `involvedObject`, `regarding` or an audit `stage`")]
    NotKubernetes,
    #[error("the Kubernetes watch failed: {message}")]
    KubernetesWatchFailed { message: String },
    #[error("not a Slack event or message: expected an `event`, or a message with its time in `ts`")]
    NotSlack,
    #[error(
        "not a Teams message: expected an Activity with `type` and `conversation`, \
         or a Graph chatMessage with `body.content`"
    )]
    NotTeams,
}

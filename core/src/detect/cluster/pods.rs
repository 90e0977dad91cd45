//! Why one pod does not serve.

use std::time::Duration;

use super::scheduling;
use super::survey::{Observed, Survey};
use crate::domain::{Cause, Certainty, counted, duration_text};
use crate::signal::Time;
use crate::system::cluster::objects::{Container, Exit, Owner, Pod, PodPhase, Warning};

const MINUTE: Duration = Duration::from_secs(60);
const CANNOT_PULL: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
    "RegistryUnavailable",
];
const CANNOT_RUN: [&str; 5] =
    ["CreateContainerConfigError", "CreateContainerError", "RunContainerError", "StartError", "ContainerCannotRun"];
const LOOP_RESTARTS: u32 = 3;
/// The kubelet takes a container that has run this long for sound, and forgets its crashes.
const SOUND_AFTER: Duration = Duration::from_secs(600);
/// It waits this long before the first restart, twice as long before each next, and never longer than the second.
const BACK_OFF: (u64, u64) = (10, 300);

/// The most telling first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProblemKind {
    Image,
    Configuration,
    OutOfMemory,
    Unschedulable,
    Volume,
    Sandbox,
    Crashing,
    NoScheduler,
    NeverReady,
    NoLongerReady,
    Starting,
    /// It serves now.
    Restarted,
}

impl ProblemKind {
    /// How long it is seen in a healthy cluster: while a registry hiccups, a node is added or a large image is pulled.
    fn passes_within(self) -> Option<Duration> {
        Some(match self {
            ProblemKind::Configuration => MINUTE / 2,
            ProblemKind::Image => MINUTE,
            ProblemKind::OutOfMemory
            | ProblemKind::Crashing
            | ProblemKind::NoScheduler
            | ProblemKind::NoLongerReady => MINUTE * 2,
            ProblemKind::Volume | ProblemKind::Sandbox => MINUTE * 3,
            ProblemKind::Unschedulable | ProblemKind::NeverReady => MINUTE * 5,
            ProblemKind::Starting => MINUTE * 10,
            ProblemKind::Restarted => return None,
        })
    }

    /// Only a pod that served and then hung may be cured by starting it again.
    pub fn cause(self) -> Cause {
        match self {
            ProblemKind::Unschedulable | ProblemKind::NoScheduler => Cause::Scheduling,
            ProblemKind::OutOfMemory | ProblemKind::Crashing | ProblemKind::Restarted => Cause::Crash,
            ProblemKind::NoLongerReady => Cause::Silence,
            _ => Cause::Configuration,
        }
    }

    /// Whether something that the pod needs, being down, could bring it about.
    pub fn may_be_inherited(self) -> bool {
        use ProblemKind::*;
        matches!(self, Crashing | NeverReady | NoLongerReady | Starting | Restarted)
    }

    pub fn brief(self) -> &'static str {
        match self {
            ProblemKind::Image => "cannot pull their image",
            ProblemKind::Configuration | ProblemKind::Sandbox => "cannot start",
            ProblemKind::OutOfMemory => "keep running out of memory",
            ProblemKind::Unschedulable | ProblemKind::NoScheduler => "cannot be scheduled",
            ProblemKind::Volume => "cannot mount a volume",
            ProblemKind::Crashing => "keep crashing",
            ProblemKind::NeverReady | ProblemKind::NoLongerReady => "are not ready",
            ProblemKind::Starting => "have not started",
            ProblemKind::Restarted => "have restarted",
        }
    }
}

pub struct PodProblem<'s, 'v> {
    pub pod: &'s Observed<'v, Pod>,
    pub kind: ProblemKind,
    pub since: Time,
    /// From when it is a fault. `None` if it never will be one.
    pub due: Option<Time>,
    /// What shows it, and what would fix it.
    pub detail: String,
}

impl PodProblem<'_, '_> {
    pub fn certainty(&self) -> Certainty {
        match self.kind {
            _ if self.due.is_some_and(|due| due <= self.pod.as_of) => Certainty::Plain,
            ProblemKind::Starting => Certainty::Faint,
            ProblemKind::Restarted => Certainty::Possible,
            ProblemKind::NeverReady | ProblemKind::NoLongerReady | ProblemKind::NoScheduler => Certainty::Likely,
            _ => Certainty::Plain,
        }
    }
}

pub fn quoting(message: &str) -> String {
    if message.is_empty() { String::new() } else { format!(" ({message})") }
}

struct PodCheck<'s, 'v> {
    pod: &'s Observed<'v, Pod>,
    survey: &'s Survey<'v>,
}

pub fn problem<'s, 'v>(pod: &'s Observed<'v, Pod>, survey: &'s Survey<'v>) -> Option<PodProblem<'s, 'v>> {
    let check = PodCheck { pod, survey };
    if let Some(needs) = &pod.needs {
        let detail = scheduling::obstacle(pod, needs, survey);
        return Some(match needs.unschedulable_since {
            Some(since) => check.has(ProblemKind::Unschedulable, since.max(pod.created), detail),
            None => check.has(ProblemKind::NoScheduler, pod.created, detail),
        });
    }
    if let Some(problem) = pod.containers.iter().find_map(|container| check.of_container(container)) {
        return Some(problem);
    }
    match pod.phase {
        PodPhase::Pending => Some(check.not_started()),
        // A Job's pod is there to end, and not to serve.
        _ if pod.owner == Owner::Job => None,
        _ if !pod.is_ready => Some(check.not_ready()),
        _ => check.restarted(),
    }
}

impl<'s, 'v> PodCheck<'s, 'v> {
    fn has(&self, kind: ProblemKind, since: Time, detail: String) -> PodProblem<'s, 'v> {
        let since = if since.is_unset() { self.pod.changed } else { since };
        PodProblem { pod: self.pod, kind, since, due: kind.passes_within().map(|grace| since + grace), detail }
    }

    /// A StatefulSet's pod has the name of those before it.
    fn warning(&self, is_wanted: impl Fn(&Observed<Warning>) -> bool) -> Option<&'s Observed<'v, Warning>> {
        let key = (self.pod.id.namespace.as_str(), self.pod.id.name.as_str());
        self.survey.warning(key, |warning| warning.last >= self.pod.created && is_wanted(warning))
    }

    fn failed_probe(&self, kinds: &[&str], since: Time) -> Option<&'v str> {
        let is_of_a_kind = |message: &str| kinds.iter().any(|kind| message.starts_with(kind));
        self.warning(|it| it.reason == "Unhealthy" && it.last >= since && is_of_a_kind(it.message)).map(|it| it.message)
    }

    fn unready_since(&self) -> Time {
        self.pod.readiness_changed.max(self.pod.created)
    }

    fn of_container(&self, container: &Container) -> Option<PodProblem<'s, 'v>> {
        let Container { name, image, waiting, exit, .. } = container;
        let message = quoting(self.pod.message);
        if CANNOT_PULL.contains(&waiting.as_str()) {
            let pulling = self.warning(|it| it.reason == "Failed" && it.message.starts_with("Failed to pull"));
            let message = pulling.map_or(message, |warning| quoting(warning.message));
            let detail = format!(
                "the container {name} waits in {waiting} for the image {image}{message}. Correct its `image`, or \
                 its `imagePullSecrets`"
            );
            return Some(self.has(ProblemKind::Image, self.unready_since(), detail));
        }
        let last_reason = if container.running_since.is_none() { exit.as_ref().map(|exit| &exit.reason) } else { None };
        if let Some(reason) = [waiting].into_iter().chain(last_reason).find(|it| CANNOT_RUN.contains(&it.as_str())) {
            let detail = format!(
                "the container {name} has a {reason}{message}. Create what it refers to, or correct its `env` or \
                 `command`"
            );
            return Some(self.has(ProblemKind::Configuration, self.unready_since(), detail));
        }
        (waiting == "CrashLoopBackOff" || self.is_between_crashes(container)).then(|| self.crashing(container))
    }

    /// It has ended, or has not yet run much longer than it did before it last crashed.
    fn is_between_crashes(&self, container: &Container) -> bool {
        let Some(exit) = &container.exit else { return false };
        let (ran, has_run) = (exit.finished.since(exit.started), self.pod.as_of.since(exit.finished));
        match container.running_since {
            None => container.restarts > 0 && ran < SOUND_AFTER,
            Some(since) => {
                container.restarts >= LOOP_RESTARTS
                    && ran < SOUND_AFTER
                    && has_run < SOUND_AFTER
                    && self.pod.as_of.since(since) < (ran * 2).max(MINUTE)
            }
        }
    }

    fn crashing(&self, container: &Container) -> PodProblem<'s, 'v> {
        let exit = container.exit.clone().unwrap_or_default();
        let (kind, detail) = self.why_it_ended(container, &exit);
        // Readiness changes with each run, so only the waits between the runs tell how long this has gone on.
        let waits = (0..container.restarts.min(1000)).map(|turn| (BACK_OFF.0 << turn.min(5)).min(BACK_OFF.1));
        let runs = exit.finished.since(exit.started).min(SOUND_AFTER).saturating_mul(container.restarts);
        let first = if exit.finished.is_unset() { self.unready_since() } else { exit.finished - runs };
        let since = (first - Duration::from_secs(waits.sum())).max(self.pod.created);
        let problem = self.has(kind, since, detail);
        PodProblem {
            due: if container.restarts >= LOOP_RESTARTS { Some(problem.since) } else { problem.due },
            ..problem
        }
    }

    fn why_it_ended(&self, container: &Container, exit: &Exit) -> (ProblemKind, String) {
        let name = &container.name;
        let restarts = counted(container.restarts.into(), "restart");
        if exit.reason == "OOMKilled" {
            let limit = if container.memory_limit.is_empty() { "no limit" } else { &container.memory_limit };
            let detail = format!(
                "the container {name} was OOMKilled ({restarts}), with {limit} as its `resources.limits.memory`. \
                 Raise that, or find what takes the memory"
            );
            return (ProblemKind::OutOfMemory, detail);
        }
        let detail = match self.failed_probe(&["Liveness", "Startup"], exit.started - SOUND_AFTER) {
            Some(message) => format!(
                "the kubelet kills the container {name} ({restarts}){}. Correct the probe's port, path or timing, or \
                 mend what it finds",
                quoting(message)
            ),
            None if exit.finished.is_unset() => {
                format!("the container {name} is in CrashLoopBackOff. `kubectl logs --previous` shows why")
            }
            None => format!(
                "the container {name} ended with status {} after {} ({restarts}). `kubectl logs --previous` shows why",
                exit.status,
                duration_text(exit.finished.since(exit.started))
            ),
        };
        (ProblemKind::Crashing, detail)
    }

    fn not_started(&self) -> PodProblem<'s, 'v> {
        let since = self.unready_since();
        let has_a_sandbox = self.pod.containers.iter().any(|it| it.running_since.is_some() || it.exit.is_some());
        let warned = |reasons: &[&str]| self.warning(|it| !has_a_sandbox && reasons.contains(&it.reason.as_str()));
        if let Some(warning) = warned(&["FailedMount", "FailedAttachVolume", "FailedMapVolume"]) {
            let detail =
                format!("{}{}. Create or free what its `volumes` name", warning.reason, quoting(warning.message));
            return self.has(ProblemKind::Volume, since, detail);
        }
        if let Some(warning) = warned(&["FailedCreatePodSandBox", "NetworkNotReady"]) {
            let detail = format!(
                "{}{}. Look at the container runtime and the network plugin of {}",
                warning.reason,
                quoting(warning.message),
                self.pod.node
            );
            return self.has(ProblemKind::Sandbox, since, detail);
        }
        let detail = match self.pod.containers.iter().find(|container| container.running_since.is_some()) {
            Some(init) => format!("its init container {} has not finished. Its log shows what it waits for", init.name),
            None => format!("it is Pending on {}. `kubectl describe pod` shows what it waits for", self.pod.node),
        };
        self.has(ProblemKind::Starting, since, detail)
    }

    fn not_ready(&self) -> PodProblem<'s, 'v> {
        let since = self.unready_since();
        let started = self.pod.containers.iter().filter_map(|container| container.running_since).max();
        let probe = self.failed_probe(&["Readiness", "Startup", "Liveness"], since - MINUTE);
        let shown = probe.map_or(format!("its condition Ready is False{}", quoting(self.pod.message)), String::from);
        if started.is_some_and(|started| since > started) {
            let detail = format!("it served, and then {shown}. Replace it, or mend what its `readinessProbe` finds");
            return self.has(ProblemKind::NoLongerReady, since, detail);
        }
        let detail = format!("{shown}. Correct its `readinessProbe`, or mend what that finds");
        let problem = self.has(ProblemKind::NeverReady, since, detail);
        let allowed = started.unwrap_or(since) + Duration::from_secs(self.pod.starts_within.into());
        // Every pod is unready for a while, and only one that has failed its probe stands out before its time.
        let is_early = probe.is_none() && self.pod.as_of < allowed + MINUTE;
        let kind = if is_early { ProblemKind::Starting } else { ProblemKind::NeverReady };
        PodProblem { kind, due: problem.due.max(Some(allowed + MINUTE)), ..problem }
    }

    fn restarted(&self) -> Option<PodProblem<'s, 'v>> {
        let exits = self.pod.containers.iter().filter_map(|container| Some((container, container.exit.as_ref()?)));
        let (container, exit) = exits.max_by_key(|(_, exit)| exit.finished)?;
        let is_recent = self.pod.as_of.since(exit.finished) < SOUND_AFTER;
        is_recent.then(|| self.has(ProblemKind::Restarted, exit.finished, self.why_it_ended(container, exit).1))
    }
}

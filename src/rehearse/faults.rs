//! Which faults hold, how strongly, and which events are due. Times are seconds into the scenario.

use std::collections::{BTreeMap, BTreeSet};

use super::pods::Pods;
use super::scenario::{Answer, Fault, Happening, Scenario};

struct Course {
    began: f64,
    ended: Option<f64>,
    /// What easing has left of it.
    left: f64,
    /// The age up to which its events have happened.
    played: f64,
    /// For one that lives in pods: their names, and their share of the service.
    pods: Option<(Vec<String>, f64)>,
}

pub struct Faults<'s> {
    scenario: &'s Scenario,
    now: f64,
    courses: BTreeMap<&'s str, Course>,
    /// Ended by a tool, so one that is not yet due never comes.
    averted: BTreeSet<&'s str>,
}

/// A fault that has an effect. Strengths are from 0 to 1.
pub struct Active<'s> {
    pub fault: &'s Fault,
    /// On the system as a whole.
    pub strength: f64,
    /// The pods that it lives in, and its strength there.
    home: Option<(Vec<String>, f64)>,
}

impl Active<'_> {
    pub fn strength_in(&self, service: &str, pod: &str) -> f64 {
        let lives_there = self.fault.lives_in.as_ref().is_some_and(|home| home.service == service);
        if lives_there && let Some((pods, strength)) = &self.home {
            return if pods.iter().any(|name| name == pod) { *strength } else { 0.0 };
        }
        self.strength
    }
}

pub type Strengths<'s> = [Active<'s>];

/// Where a value stands when a fault of this strength draws it towards `to`.
pub fn towards(value: f64, to: f64, strength: f64) -> f64 {
    value + (to - value) * strength
}

fn due(events: &[Happening], after: f64, until: f64) -> impl Iterator<Item = &Happening> {
    let times_by = |event: &Happening, age: f64| {
        let since = age - event.at.as_secs_f64();
        (since >= 0.0).then(|| event.every.map_or(0, |every| (since / every.as_secs_f64()) as u64))
    };
    events.iter().filter(move |event| times_by(event, until) > times_by(event, after))
}

impl<'s> Faults<'s> {
    pub fn new(scenario: &'s Scenario) -> Faults<'s> {
        Faults { scenario, now: f64::MIN, courses: BTreeMap::new(), averted: BTreeSet::new() }
    }

    /// Returns the events that are due, and puts what began or ended into `news`.
    pub fn advance(&mut self, now: f64, news: &mut Vec<String>) -> Vec<&'s Happening> {
        let scenario = self.scenario;
        let before = std::mem::replace(&mut self.now, now);
        let mut events: Vec<_> = due(&scenario.event, before, now).collect();
        for (name, fault) in &scenario.fault {
            let is_due = fault.at.is_some_and(|at| before < at.as_secs_f64() && at.as_secs_f64() <= now);
            if is_due && !self.averted.contains(name.as_str()) {
                self.begin(name, news);
            }
            let Some(course) = self.courses.get_mut(name.as_str()).filter(|it| it.ended.is_none()) else { continue };
            let age = now - course.began;
            events.extend(due(&fault.event, std::mem::replace(&mut course.played, age), age));
            if fault.lasts.is_some_and(|lasts| age >= lasts.as_secs_f64()) {
                self.end(name, news);
            }
        }
        events
    }

    /// Finds the pods of each fault that lives in some, and ends those that have none left.
    pub fn follow(&mut self, all_pods: &BTreeMap<&str, Pods>, news: &mut Vec<String>) {
        for (name, fault) in &self.scenario.fault {
            let Some(course) = self.courses.get_mut(name.as_str()).filter(|it| it.ended.is_none()) else { continue };
            let Some((home, pods)) = fault.lives_in.as_ref().and_then(|it| Some((it, all_pods.get(&*it.service)?)))
            else {
                continue;
            };
            let running = pods.running.iter();
            let afflicted: Vec<_> = match (&home.version, &course.pods) {
                (Some(version), _) => running.filter(|pod| pod.version == *version).collect(),
                (None, Some((known, _))) => running.filter(|pod| known.contains(&pod.name)).collect(),
                (None, None) => running.take(home.pods.unwrap_or(usize::MAX)).collect(),
            };
            // A version that is yet to be deployed has no pods either.
            let had_any = course.pods.as_ref().is_some_and(|(known, _)| !known.is_empty());
            let share = afflicted.len() as f64 / pods.running.len().max(1) as f64;
            course.pods = Some((afflicted.iter().map(|pod| pod.name.clone()).collect(), share));
            if had_any && afflicted.is_empty() && home.version.as_ref() != Some(&pods.version) {
                self.end(name, news);
            }
        }
    }

    pub fn take(&mut self, answer: &'s Answer, news: &mut Vec<String>) {
        for name in &answer.ends {
            self.averted.insert(name);
            self.end(name, news);
        }
        for (name, share) in &answer.eases {
            if let Some(course) = self.courses.get_mut(name.as_str()).filter(|course| course.ended.is_none()) {
                course.left *= 1.0 - share;
                news.push(format!("{name} eases to {:.0}%", course.left * 100.0));
            }
        }
        for name in &answer.begins {
            self.begin(name, news);
        }
    }

    pub fn holds(&self, name: &str) -> bool {
        self.courses.get(name).is_some_and(|course| course.ended.is_none())
    }

    pub fn any_began(&self) -> bool {
        !self.courses.is_empty()
    }

    pub fn strengths(&self) -> Vec<Active<'s>> {
        let progress = |passed: f64, whole: f64| if passed >= whole { 1.0 } else { passed / whole };
        let strength = |(name, fault): (&String, &'s Fault)| {
            let course = self.courses.get(name.as_str())?;
            let grown = progress(course.ended.unwrap_or(self.now) - course.began, fault.grows.as_secs_f64());
            let faded = course.ended.map_or(0.0, |ended| progress(self.now - ended, fault.fades.as_secs_f64()));
            let strength = course.left * grown * (1.0 - faded);
            let share = course.pods.as_ref().map_or(1.0, |(_, share)| *share);
            let home = course.pods.clone().map(|(pods, _)| (pods, strength));
            (faded < 1.0).then_some(Active { fault, strength: strength * share, home })
        };
        let scenario = self.scenario;
        scenario.fault.iter().filter_map(strength).collect()
    }

    fn begin(&mut self, name: &'s str, news: &mut Vec<String>) {
        if !self.holds(name) {
            self.courses.insert(name, Course { began: self.now, ended: None, left: 1.0, played: f64::MIN, pods: None });
            news.push(format!("{name} begins"));
        }
    }

    fn end(&mut self, name: &str, news: &mut Vec<String>) {
        if let Some(course) = self.courses.get_mut(name).filter(|course| course.ended.is_none()) {
            course.ended = Some(self.now);
            news.push(format!("{name} ends"));
        }
    }
}

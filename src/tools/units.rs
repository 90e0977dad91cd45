//! The `restart_unit` and `start_unit` tools. They need no root: a polkit rule names the units allowed.

use serde_json::json;

use super::built_in::{Definition, schema_of};
use super::situation::Situation;
use crate::domain::{Cause, Effect, NoPlan, Plan, Risk};

/// Not targets or mounts, which reach far beyond one service.
const UNIT_TYPES: [&str; 4] = ["service", "socket", "timer", "path"];

pub static RESTART: Definition = Definition {
    description: "Restarts the service's systemd unit",
    risk: Risk::Low,
    fixes: &[Cause::Memory, Cause::Connections, Cause::Errors],
    needs: None,
    schema: || schema_of(json!({})),
    plan: |situation, _| Box::pin(async move { plan("restart", situation) }),
};

pub static START: Definition = Definition {
    description: "Starts the service's systemd unit",
    risk: Risk::Low,
    fixes: &[Cause::Silence],
    needs: None,
    schema: || schema_of(json!({})),
    plan: |situation, _| Box::pin(async move { plan("start", situation) }),
};

fn plan(verb: &str, situation: &Situation<'_>) -> Result<Plan, NoPlan> {
    let key = format!("service.{}.unit", situation.target.name);
    let unit = situation.service.unit.as_deref().ok_or_else(|| NoPlan::Unfit(format!("{key} is not set")))?;
    if !is_unit_name(unit) {
        return Err(NoPlan::Unfit(format!("{key} is not a unit's full name, such as nginx.service")));
    }
    let effect =
        Effect::Command { argv: ["systemctl", "--no-ask-password", verb, "--", unit].map(String::from).into() };
    let preview = effect.preview();
    // A start has no undo either: the unit may have been running already.
    Ok(Plan::new(effect, None, preview))
}

/// One service, socket, timer or path unit, with its suffix: never an option, a pattern or a bare template.
pub fn is_unit_name(name: &str) -> bool {
    let Some((stem, suffix)) = name.rsplit_once('.') else { return false };
    name.len() <= 255
        && UNIT_TYPES.contains(&suffix)
        && stem.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !stem.ends_with('@')
        && stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":-_.@\\".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{Evidence, Incident, Service};
    use crate::signal::{ServiceId, Time};

    fn start(unit: &str) -> Result<Plan, NoPlan> {
        let situation = Situation {
            incident: &Incident::default(),
            target: &ServiceId::named("web"),
            service: &Service { unit: Some(unit.into()), ..Service::default() },
            params: &serde_json::Map::new(),
            evidence: &Evidence::default(),
            cause: Cause::Silence,
            now: Time::UNSET,
        };
        plan("start", &situation)
    }

    #[test]
    fn only_one_named_unit_is_started_and_no_undo_stops_it() {
        let plan = start("web.service").unwrap();
        assert_eq!(plan.preview, "systemctl --no-ask-password start -- web.service");
        assert_eq!(plan.undo, None);
        assert!(start("postgresql@15-main.service").is_ok());
        for unit in ["", "web", "-H.service", "*.service", "a b.service", "/x.service", "a@.service", "reboot.target"] {
            assert!(start(unit).is_err(), "{unit}");
        }
    }
}

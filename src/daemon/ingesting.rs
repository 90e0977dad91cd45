//! The ingest role: listeners, tails and polls.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;

use super::{Roles, Shared, Stage};
use crate::bus::Party;
use crate::ingest::journal::Journal;
use crate::ingest::listener::Listener;
use crate::ingest::tail::Tail;
use crate::ingest::{self, Receiver};

pub struct Ingesting {
    shared: Shared,
    ingests: bool,
    /// The last of them takes the webhooks.
    listeners: Vec<(&'static str, Listener, Router)>,
    tails: Vec<Tail>,
    journals: Vec<Journal>,
}

impl Ingesting {
    /// Does all that can fail. A node that does not ingest listens only at `listen.webhooks`, for Slack's buttons.
    pub async fn open(shared: &Shared, ingests: bool) -> Result<Ingesting> {
        let Shared { settings, door, .. } = shared;
        let listen = &settings.listen;
        if !ingests {
            let mut listeners = Vec::new();
            if let Some(address) = listen.webhooks {
                let listener = Listener::bind("listen.webhooks", address, listen.acceptor()?).await?;
                listeners.push(("Webhooks", listener, Router::new()));
            }
            return Ok(Ingesting {
                shared: shared.clone(),
                ingests,
                listeners,
                tails: Vec::new(),
                journals: Vec::new(),
            });
        }
        let current = shared.current.clone();
        let repositories = move || ingest::repositories(&current.borrow().service);
        let current = shared.current.clone();
        let webhooks = move || current.borrow().webhooks.clone();
        let receiver = Arc::new(Receiver::new(door.clone(), listen, webhooks, repositories));
        let mut listeners = Vec::new();
        for (label, key, address, router) in [
            ("OTLP/gRPC", "listen.grpc", Some(listen.grpc), ingest::grpc_routes(receiver.clone())),
            ("OTLP/HTTP", "listen.http", Some(listen.http), ingest::http_routes(receiver.clone())),
            ("Webhooks", "listen.webhooks", listen.webhooks, ingest::webhook_routes(receiver)),
        ] {
            if let Some(address) = address {
                listeners.push((label, Listener::bind(key, address, listen.acceptor()?).await?, router));
            }
        }
        let tails = settings
            .tail
            .iter()
            .map(|(name, tail)| Tail::open(name, tail, &settings.data_dir, door.clone()))
            .collect::<Result<_>>()?;
        let journals = settings
            .journal
            .iter()
            .map(|(name, it)| Journal::open(name, it, &settings.data_dir))
            .collect::<Result<_>>()?;
        Ok(Ingesting { shared: shared.clone(), ingests, listeners, tails, journals })
    }

    pub fn add_webhooks(&mut self, routes: Router) {
        if let Some((.., router)) = self.listeners.last_mut() {
            *router = std::mem::take(router).merge(routes);
        }
    }

    /// Where to send data, and what to try next.
    pub fn greeting(&self, admin_url: &str, roles: &Roles) -> String {
        let settings = &self.shared.settings;
        let bus = match self.shared.bus.nats() {
            Some(_) => format!("JetStream at {}", settings.nats.addresses()),
            None => "embedded, in the data directory. Add --nats URL for NATS subjects".into(),
        };
        let mut rows: Vec<_> =
            self.listeners.iter().map(|(label, listener, _)| (*label, listener.url.clone())).collect();
        rows.extend([("Admin", admin_url.into()), ("Bus", bus), ("Data", settings.data_dir.display().to_string())]);
        rows.extend(roles.is_part.then(|| ("Roles", roles.to_string())));
        let rules = settings.rule.len();
        let runbooks = settings.runbook.len();
        rows.extend(settings.llm.iter().map(|llm| ("Model", format!("{} ({})", llm.model, llm.provider))));
        rows.push(("Autonomy", format!("{}; rules: {rules}, runbooks: {runbooks}", settings.autonomy)));
        let mut text = format!("Sentinel {} is running.\n", env!("CARGO_PKG_VERSION"));
        text.extend(rows.iter().map(|(label, value)| format!("  {label:<10} {value}\n")));
        text.extend(settings.listen.plain_admin_notice().map(|notice| format!("Note: {notice}.\n")));
        if rules + runbooks == 0 && !roles.is_part {
            text += "Next, in another terminal:\n  \
                     sentinel incident inject --service cart --summary 'a first try'\n  \
                     sentinel watch      # follow its decisions\n  \
                     sentinel init       # write rules, tools and runbooks to start from\n";
        }
        text
    }

    pub fn start(self, stage: &mut Stage) {
        let stop = stage.stop.clone();
        for (_, listener, router) in self.listeners {
            stage.spawn(listener.serve(router, stop.clone()));
        }
        if !self.ingests {
            return;
        }
        for tail in self.tails {
            let runtime = tokio::runtime::Handle::current();
            let stop = stop.clone();
            stage.tasks.spawn_blocking(move || {
                tail.follow(&runtime, &stop);
                Ok(())
            });
        }
        for journal in self.journals {
            stage.spawn(journal.follow(self.shared.door.clone(), stop.clone()));
        }
        for (poll, name, settings) in self.shared.settings.polls() {
            stage.spawn(settings.clone().follow(poll, name.clone(), self.shared.door.clone(), stop.clone()));
        }
        if let Some(nats) = self.shared.bus.nats() {
            stage.spawn(ingest::injected::follow(nats.clone(), self.shared.door.clone(), stop.clone()));
            let nats = nats.clone();
            stage.spawn_until_stopped(async move {
                nats.serve(Party::AnyIngest, |_| async { (!nats.has_lately_refused()).then(Vec::new) }).await
            });
        }
    }
}

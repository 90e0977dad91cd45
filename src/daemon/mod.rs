//! Starts each role, and stops them in the order that loses nothing.

mod cascades;
mod detecting;
mod driver;
mod inboxes;
mod ingesting;
mod joining;
mod notifying;
mod publishing;
mod reload;
mod responding;
mod roles;
mod snapshot;
mod stage;
mod supervisor;
mod warming;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{broadcast, watch};

use crate::api::{self, Health};
use crate::bus::{Bus, Disagreement, Nats};
use crate::counters::Counters;
use crate::domain::Secret;
use crate::ingest::Door;
use crate::ingest::listener::Listener;
use crate::notify;
use crate::respond::Detection;
use crate::settings::{BadSettings, Settings};
use crate::signal::Redactor;
use crate::store::files;
use detecting::Detecting;
use ingesting::Ingesting;
use reload::Reloader;
use responding::Responding;
pub use roles::{Role, Roles};
use stage::Stage;
pub use supervisor::start_log;

/// How long start-up waits for NATS before it serves without it, refusing with retryable errors.
const WAIT_FOR_NATS: Duration = Duration::from_secs(2);
const TAP_BATCHES: usize = 64;

/// What the command line says.
pub struct Launch {
    pub roles: Roles,
    pub accept_log: bool,
    pub repartition: bool,
    /// Reads the settings again.
    pub load: Box<dyn Fn() -> Result<Settings, BadSettings>>,
}

/// What every role is given.
#[derive(Clone)]
struct Shared {
    /// As they were at the start.
    settings: Arc<Settings>,
    /// As they are since the last reload.
    current: watch::Receiver<Arc<Settings>>,
    bus: Bus,
    door: Arc<Door>,
    redactor: Arc<Redactor>,
    counters: Arc<Counters>,
    health: Arc<Health>,
}

pub async fn run(settings: Settings, launch: Launch) -> Result<()> {
    let Launch { roles, accept_log, repartition, load } = launch;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut intake = Stage::default();
    let mut detection = Stage::default();
    let mut response = Stage::default();
    let mut output = Stage::default();

    let data_dir = settings.data_dir.clone();
    let settings = Arc::new(settings);
    files::create_data_dir(&data_dir)?;
    files::refuse_newer_state(&data_dir)?;
    let store = roles.responds.then(|| responding::open_store(&data_dir, accept_log)).transpose()?;
    let token = roles.responds.then(|| files::secret(&data_dir, files::ADMIN_TOKEN)).transpose()?;
    let key = match &settings.redact.key {
        Some(key) => key.expose().into(),
        None => files::secret(&data_dir, files::REDACTION_KEY)?,
    };
    let redactor = settings.redactor(&key, &[token.as_deref().unwrap_or_default(), &key])?;
    let bus = Bus::open(&settings.nats, &data_dir).await?;
    let counters = Arc::new(Counters::new());
    let door = Arc::new(Door::new(bus.clone(), redactor.clone(), counters.clone(), &settings.service));
    let health = Arc::new(Health::new(bus.clone(), counters.clone(), intake.stop.clone()));
    let (applied, current) = watch::channel(settings.clone());
    let shared = Shared { settings: settings.clone(), current, bus, door, redactor, counters, health };

    let listen = &settings.listen;
    let acceptor = listen.acceptor()?;
    let admin_tls = if listen.admin_has_tls() { acceptor } else { None };
    let admin = Listener::bind("listen.admin", listen.admin, admin_tls).await?;
    // The certificate is for this machine's name, which the commands beside the daemon do not know.
    let for_commands = if listen.admin_has_tls() {
        Some(Listener::bind("for commands", (Ipv4Addr::LOCALHOST, 0).into(), None).await?)
    } else {
        None
    };
    let mut ingesting = Ingesting::open(&shared, roles.ingests).await?;
    let tap = broadcast::Sender::new(TAP_BATCHES);
    let open = |partition: &u16| Detecting::open(&shared, *partition, &roles, tap.clone());
    let mut detectors: Vec<Detecting> = roles.partitions.iter().map(open).collect::<Result<_>>()?;
    let local = detectors.iter().map(|it| (it.partition, it.detector.clone())).collect();
    let mut reloader = Reloader { shared: shared.clone(), load, applied, detectors: local, council: None };
    let bus_is_up = wait_for_bus(&shared.bus, repartition).await?;
    if !bus_is_up && let Some(nats) = shared.bus.nats() {
        output.spawn_until_stopped(set_up_streams(nats.clone()));
    }
    for detector in &mut detectors {
        detector.take_seat().await?;
    }
    let routes = match store.zip(token) {
        Some((store, token)) => {
            let asking = Detection::new(reloader.detectors.clone(), &shared.bus);
            let mut responding = Responding::open(&shared, store, asking, accept_log, intake.stop.clone()).await?;
            if bus_is_up {
                responding.try_claim().await?;
            }
            let routes = responding.routes(Secret::new(token), (!detectors.is_empty()).then_some(tap));
            ingesting.add_webhooks(responding.buttons());
            reloader.council = Some(responding.council.clone());
            responding.start(&mut intake, &mut response);
            routes
        }
        None => {
            if let Some(telemetry) = settings.telemetry.clone() {
                output.spawn(notify::export_telemetry(telemetry, shared.counters.clone(), None, output.stop.clone()));
            }
            api::open_routes(shared.health.clone())
        }
    };
    files::replace(&data_dir.join(files::ADMIN_URL), &for_commands.as_ref().unwrap_or(&admin).url)?;
    let greeting = ingesting.greeting(&admin.url, &roles);
    for listener in for_commands.into_iter().chain([admin]) {
        output.spawn(listener.serve(routes.clone(), output.stop.clone()));
    }
    for detector in detectors {
        detector.start(&mut detection);
    }
    detection.spawn_until_stopped(warming::warm(shared.clone(), reloader.detectors.clone(), detection.stop.clone()));
    ingesting.start(&mut intake);
    supervisor::greet(&greeting);
    supervisor::ready();
    // What the start used and freed would else stay resident, since this thread now only waits.
    mimalloc::collect(true);
    output.spawn_until_stopped(supervisor::feed_watchdog(shared.health.clone(), reloader.detectors.clone()));

    let ended = loop {
        tokio::select! {
            _ = hang_up.recv() => reloader.reload().await,
            _ = terminate.recv() => break Ok(()),
            _ = interrupt.recv() => break Ok(()),
            error = intake.failure() => break Err(error),
            error = detection.failure() => break Err(error),
            error = response.failure() => break Err(error),
            error = output.failure() => break Err(error),
        }
    };
    tracing::info!("stopping");
    supervisor::stopping();
    let mut drained = Ok(());
    for stage in [intake, detection, response, output] {
        drained = drained.and(stage.finish().await);
    }
    ended.and(drained.context("while stopping"))
}

/// So that a daemon which says it listens can also store, when NATS is there. Returns whether it is.
async fn wait_for_bus(bus: &Bus, repartition: bool) -> Result<bool> {
    let Some(nats) = bus.nats() else { return Ok(true) };
    let connecting = async {
        while !nats.is_connected() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        nats.ensure_streams(repartition).await
    };
    let patience = if repartition { WAIT_FOR_NATS * 15 } else { WAIT_FOR_NATS };
    match tokio::time::timeout(patience, connecting).await.unwrap_or_else(|_| Err(anyhow!("NATS does not answer"))) {
        Ok(()) => Ok(true),
        Err(error) if repartition || error.is::<Disagreement>() => Err(error),
        Err(error) => {
            tracing::warn!("{error:#}; senders are told to retry until it does");
            Ok(false)
        }
    }
}

/// Behind a readiness probe no request comes that would have this done.
async fn set_up_streams(nats: Arc<Nats>) -> Result<()> {
    loop {
        match nats.ensure_streams(false).await {
            Err(error) if !error.is::<Disagreement>() => tokio::time::sleep(WAIT_FOR_NATS / 4).await,
            done => return done,
        }
    }
}

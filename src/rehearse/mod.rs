//! Plays a scenario to the daemon's own detector and loop, on a virtual clock. Nothing is run or sent.
//!
//! The `Simulator` is the imagined system, and the `Engine` is Sentinel. Only batches of Signals go one way,
//! and only actions the other.

mod check;
mod cluster;
mod engine;
mod expect;
mod faults;
mod logs;
mod metrics;
mod pods;
mod randomness;
mod rename;
mod scenario;
mod script;
mod simulator;
mod traces;
mod transcript;
mod webhooks;

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::signal::{Batch, Batcher};
use engine::Engine;
use randomness::Randomness;
pub use script::Script;
use simulator::Simulator;
pub use transcript::Rehearsal;
use transcript::Transcript;

/// How far the clock moves at a time. SDKs export this often.
const STEP: Duration = Duration::from_secs(5);
const MAX_SIGNALS: usize = 50_000_000;
const REDACTION_KEY: &str = "rehearsal";

/// `tap` is shown each batch before the detector is.
pub fn run(script: &Script, seed: u64, tap: &mut dyn FnMut(&Batch) -> Result<()>) -> Result<Rehearsal> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    runtime.block_on(play(script, seed, tap))
}

async fn play(script: &Script, seed: u64, tap: &mut dyn FnMut(&Batch) -> Result<()>) -> Result<Rehearsal> {
    let (scenario, settings) = script.for_seed(seed)?;
    let redactor = settings.redactor(REDACTION_KEY, &[])?;
    let mut simulator = Simulator::new(&scenario, &settings, Randomness::new(seed, seed != script.own_seed))?;
    let mut engine = Engine::new(&scenario, &settings, redactor.clone(), simulator.cluster())?;
    let mut transcript = Transcript::default();
    let mut now = scenario.begins;
    let mut signals = 0;
    while !simulator.is_over(now) {
        now = now + STEP;
        let mut batcher = Batcher::new(&redactor, now, Batcher::DEFAULT_MESSAGE_BYTES);
        simulator.step(now, &mut batcher, &mut transcript)?;
        let sealed = batcher.finish();
        let batches = sealed.iter().map(|sealed| Batch::read(&sealed.bytes)).collect::<Result<Vec<_>, _>>()?;
        for batch in &batches {
            signals += batch.len;
            tap(batch)?;
        }
        ensure!(signals <= MAX_SIGNALS, "it makes more than {MAX_SIGNALS} Signals; lower `sampling`, or shorten it");
        engine.detect(&batches, now).await?;
        engine.respond(&mut simulator, &mut transcript, now).await?;
    }
    let expectations = scenario.expect.judge(transcript.events(), simulator.onset.unwrap_or(scenario.begins));
    Ok(Rehearsal::new(&script.path, &scenario.title, seed, signals, transcript, expectations))
}

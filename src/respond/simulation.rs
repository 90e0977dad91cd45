//! The loop under random histories, on a virtual clock and a real store.
//!
//! [`run`] plays the driver, the bus, people and faults. [`plant`] plays the services, the tools and a
//! planner that proposes anything. [`ledger`] holds the promises against the log and the tools that ran.
//! [`scripted`] has the histories that chance would seldom make.

mod ledger;
mod plant;
mod run;
mod scripted;

use std::collections::BTreeSet;

use crate::signal::trials::{self, quick_and_long};
use run::Run;

/// What a run has been through.
type Reached = BTreeSet<&'static str>;

/// The promises would hold in runs where nothing happens, so the runs together must reach all of this.
const MUST_REACH: [&str; 36] = [
    "an incident from a Finding",
    "an incident from an injection",
    "a redelivered Finding",
    "a redelivered injection",
    "an action alone",
    "an approved action",
    "a denial by a person",
    "an expired request",
    "a refused answer",
    "a denial by the pause",
    "a denial by the allow-list",
    "a denial by the rate limit",
    "a denial for recurrence",
    "a question for the budget",
    "the cap on attempts",
    "a resumption",
    "a tool that worked",
    "a tool that failed",
    "a tool that a crash interrupted",
    "a passed verification",
    "a failed verification",
    "an unknown verification",
    "an undo",
    "a resolution by an action",
    "a resolution by itself",
    "a resolution by a person",
    "a failed commit",
    "a tool's result that had to wait for the disk",
    "a jump forwards",
    "a jump backwards",
    "a crash before a commit",
    "a crash after a commit",
    "a crash before an act",
    "a crash after an act",
    "a crash before an acknowledgement",
    "a crash after an acknowledgement",
];

quick_and_long!(every_promise_holds, 200, 2000);
fn every_promise_holds(runs: u64) {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let share = |first: usize| -> Reached {
        let seeds = trials::seeds(runs).skip(first).step_by(threads);
        seeds.flat_map(|seed| trials::with_seed(seed, |random| Run::new(random.fork()).play())).collect()
    };
    let reached: Reached = std::thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    let missed: Vec<_> = MUST_REACH.into_iter().filter(|case| !reached.contains(case)).collect();
    assert!(trials::is_replay() || missed.is_empty(), "no run reached {missed:?}");
}

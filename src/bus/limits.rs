//! Whether the server and the account have room for the streams, found out without making them.

use anyhow::{Context as _, Result, ensure};
use async_nats::jetstream::stream::Config;
use serde_json::{Value as Json, json};

use super::Nats;
use super::streams::{self, Store};

/// The queue of injections has this many, and the account's limit is for each stream.
const CONSUMERS: i64 = 2;

impl Nats {
    /// After a split of the network, a replica of 2.9 may hold other messages than the rest under the same numbers.
    pub fn check_replication(&self) -> Result<()> {
        ensure!(
            self.settings.replicas == 1 || self.client.is_server_compatible(2, 10, 0),
            "nats.replicas above 1 needs nats-server 2.10 or later: in {}, a split of the network can lose what was \
             acknowledged",
            self.client.server_info().version
        );
        Ok(())
    }

    /// A server does not tell its own limits, so this makes one empty stream of the size that is missing, and deletes it.
    pub async fn try_out(&self) -> Result<()> {
        self.check_replication()?;
        let account =
            self.context.request::<_, _, Json>("INFO", &()).await.ok().filter(|it| it["error"]["code"] != 503);
        let account = account.context(
            "JetStream does not answer; run nats-server with -js, and check nats.domain and the user's permissions",
        )?;
        let account = account["tiers"].get(format!("R{}", self.settings.replicas)).unwrap_or(&account);
        let wanted: Vec<Config> =
            Store::all(self.settings.partitions).into_iter().map(|it| streams::config(it, &self.settings)).collect();
        let (mut missing_bytes, mut missing_streams) = (0_i64, 0);
        for config in &wanted {
            let info = self.context.request::<_, _, Json>(format!("STREAM.INFO.{}", config.name), &json!({})).await;
            let info = info
                .with_context(|| format!("cannot ask for the stream {}; check the user's permissions", config.name))?;
            let reserved = info["config"]["max_bytes"].as_i64();
            missing_bytes = missing_bytes.saturating_add((config.max_bytes - reserved.unwrap_or(0).max(0)).max(0));
            missing_streams += i64::from(reserved.is_none());
        }
        let limit = |name: &str| account["limits"][name].as_i64().filter(|limit| *limit > 0).unwrap_or(i64::MAX);
        let sizes = wanted.iter().map(|config| config.max_bytes);
        let lower = "; lower nats.signals_max_bytes";
        for (name, needed, advice) in [
            ("max_storage", sizes.clone().fold(0, i64::saturating_add), lower),
            ("storage_max_stream_bytes", sizes.max().unwrap_or(0), lower),
            ("max_streams", account["streams"].as_i64().unwrap_or(0) + missing_streams, ""),
            ("max_consumers", CONSUMERS, ""),
        ] {
            ensure!(limit(name) >= needed, "the account's {name} is {}, and {needed} are needed{advice}", limit(name));
        }
        if missing_streams == 0 && (missing_bytes == 0 || limit("max_streams") == account["streams"]) {
            return Ok(());
        }
        let trial = streams::trial(missing_bytes.min(limit("storage_max_stream_bytes")), &self.settings);
        let made = self.context.create_stream(trial.clone()).await.map_err(|error| streams::explain(error, &trial));
        // One that an interrupted check left behind goes too.
        let deleted = self.context.delete_stream(&trial.name).await;
        made?;
        deleted
            .map(drop)
            .with_context(|| format!("cannot delete the stream {}, which holds room that is needed", trial.name))
    }
}

//! `sentinel deploy …`

use std::time::Duration;

use anyhow::{Result, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::client::{Client, NotAllowed};
use super::{BadUsage, Options, Undecided, output};
use crate::clock;
use crate::domain::{Deploy, DeployVerdict, Mark, duration_text};
use crate::report::printable;

const ASK_EVERY: Duration = Duration::from_secs(1);
/// With no version named, a verdict that is older than this when the wait begins is of some earlier deploy.
const STALE_AFTER: Duration = Duration::from_secs(600);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Announce a deploy, just before it rolls out
    Mark {
        #[command(flatten)]
        of: Service,
        /// What is being deployed; best as its telemetry will name it in service.version
        #[arg(long)]
        version: String,
    },
    /// Wait for the verdict on a deploy. Exits 0 for pass, 1 for fail, and 3 for unknown or a time-out
    Wait {
        #[command(flatten)]
        of: Service,
        /// Which deploy [default: the latest, unless it was judged over 10 minutes ago]
        #[arg(long)]
        version: Option<String>,
        /// How long to wait
        #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
}

#[derive(clap::Args)]
pub struct Service {
    /// The service that is deployed
    service: String,
    /// Its environment, if it runs in several
    #[arg(long, default_value = "", hide_default_value = true)]
    environment: String,
    /// Its cluster, if it runs in several
    #[arg(long, default_value = "", hide_default_value = true)]
    cluster: String,
    /// Its namespace, if it runs in several
    #[arg(long, default_value = "", hide_default_value = true)]
    namespace: String,
}

pub async fn run(options: &Options, command: Command) -> Result<()> {
    match command {
        Command::Mark { of: Service { service, environment, cluster, namespace }, version } => {
            let mark = Mark { service, version, environment, cluster, namespace };
            let answer = Client::new(options)?.post("/deploys", &mark).await?;
            if options.json {
                return output::json(&answer);
            }
            let Deploy { service, version, .. } = Deploy::deserialize(answer)?;
            output::line(printable(&format!("The deploy of {version} to {service} is marked.")))
        }
        Command::Wait { of, version, timeout } => {
            let deploy = wait(options, &of, version.as_deref(), timeout).await?;
            let Deploy { service, version, verdict, measured, .. } = &deploy;
            // The exit code must be the verdict's, whatever becomes of the output.
            let _ = if options.json {
                output::json(&deploy)
            } else {
                output::line(printable(&format!("{verdict}: {service} {version}: {measured}")))
            };
            match verdict {
                DeployVerdict::Pass => Ok(()),
                DeployVerdict::Fail => bail!("the deploy has failed"),
                DeployVerdict::Unknown => bail!(Undecided("the deploy could not be judged".into())),
                DeployVerdict::Pending => bail!(Undecided(format!("no verdict came in {}", duration_text(timeout)))),
            }
        }
    }
}

/// A daemon that cannot be reached says nothing of the deploy, so that is waited out, and is never taken for `fail`.
async fn wait(options: &Options, of: &Service, version: Option<&str>, timeout: Duration) -> Result<Deploy> {
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs([("environment", &of.environment), ("cluster", &of.cluster), ("namespace", &of.namespace)]);
    query.extend_pairs(version.map(|version| ("version", version)));
    let path = format!("/deploys/{}?{}", utf8_percent_encode(&of.service, NON_ALPHANUMERIC), query.finish());
    let began = Instant::now();
    let fresh_from = clock::now() - STALE_AFTER;
    let mut told = String::new();
    loop {
        // A restart may change the address.
        let asked = async { anyhow::Ok(Deploy::deserialize(Client::new(options)?.get(&path).await?)?) }.await;
        let is_last = began.elapsed() >= timeout;
        match asked {
            Ok(old) if version.is_none() && old.judged_at.is_some_and(|at| at < fresh_from) => {
                if is_last {
                    let measured = format!("no deploy has been seen since that of {}", old.version);
                    return Ok(Deploy { service: old.service, measured, ..Deploy::default() });
                }
            }
            Ok(deploy) if is_last || deploy.verdict != DeployVerdict::Pending => return Ok(deploy),
            Ok(_) => {}
            Err(error) if error.is::<BadUsage>() || error.is::<crate::settings::BadSettings>() => return Err(error),
            Err(error) if error.is::<NotAllowed>() => bail!(BadUsage(error.to_string())),
            Err(error) if is_last => bail!(Undecided(format!("{error:#}"))),
            Err(error) => {
                let problem = printable(&format!("{error:#}"));
                if std::mem::replace(&mut told, problem.clone()) != problem {
                    eprintln!("sentinel: {problem}");
                }
            }
        }
        sleep(ASK_EVERY.min(timeout.saturating_sub(began.elapsed()))).await;
    }
}

//! What a rule matches, and its text, which holds only constants, a parsed network and a plain path.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use xxhash_rust::xxh3::xxh3_64;

use super::WafSettings;
use crate::domain::{Attack, FirewallDialect, FirewallRule};
use crate::signal::clip;

pub const MAX_PATH_BYTES: usize = 200;
/// How many ids, from `first_id`, are Sentinel's.
const IDS: u64 = 100_000;
const WIDEST_V4: u8 = 16;
const WIDEST_V6: u8 = 32;

/// Both do what [`Attack::decode`] does.
const MODSECURITY_DECODING: &str = "t:none,t:urlDecode,t:urlDecode,t:lowercase";
const ARMOR_TARGET: &str = "(request.path + '?' + request.query).urlDecode().urlDecode().lower()";

/// It blocks a request that fits every part given, and has an attack or a network.
pub struct RuleDraft {
    pub attack: Option<Attack>,
    pub network: Option<IpNet>,
    /// A prefix, [plain](plain_start) and in lower case.
    pub path: Option<String>,
}

pub fn parse_network(text: &str) -> Result<IpNet> {
    let text = text.trim();
    let parsed = text.parse::<IpNet>().ok().or_else(|| parse_client(text).map(IpNet::from));
    parsed
        .map(|network| network.trunc())
        .with_context(|| format!("{:?} is not an address or a network", clip(text, 60)))
}

pub fn parse_client(text: &str) -> Option<IpAddr> {
    text.parse::<IpAddr>().ok().map(|address| address.to_canonical())
}

/// A path up to its first character that could mean something in a rule.
pub fn plain_start(path: &str) -> &str {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._~-".contains(c);
    clip(path, MAX_PATH_BYTES).split(|c| !is_plain(c)).next().unwrap_or_default()
}

impl RuleDraft {
    /// Itself, unless its network is one that must not be blocked.
    pub fn unless_protected(self, settings: &WafSettings) -> Result<RuleDraft> {
        let Some(network) = self.network else { return Ok(self) };
        let widest = if network.addr().is_ipv4() { WIDEST_V4 } else { WIDEST_V6 };
        if network.prefix_len() < widest {
            bail!("{network} is too wide to block; the widest is /{widest}");
        }
        for spared in &settings.never_block {
            let spared = parse_network(spared)?;
            if spared.contains(&network) || network.contains(&spared) {
                bail!("{network} overlaps {spared}, which is in waf.never_block");
            }
        }
        Ok(self)
    }

    /// Whether the network and the path let the rule apply to a request.
    pub fn covers(&self, client: Option<IpAddr>, target: &str) -> bool {
        self.network.is_none_or(|network| client.is_some_and(|client| network.contains(&client)))
            && self.path.as_ref().is_none_or(|path| Attack::decode(target).starts_with(path.as_bytes()))
    }

    pub fn blocks(&self, client: Option<IpAddr>, target: &str) -> bool {
        self.covers(client, target) && self.attack.is_none_or(|attack| attack.is_in(target))
    }

    /// It has the attack's form and would do nothing, since it reaches the service if the rule fails.
    pub fn sample(&self) -> Option<String> {
        if self.network.is_some() {
            return None;
        }
        let value = match self.attack? {
            Attack::PathTraversal => "..%2Fsentinel-probe",
            Attack::SqlInjection => "0+and+0%3D1",
            Attack::CrossSiteScripting => "%3Cscript%3E%3C%2Fscript%3E",
            Attack::CommandInjection => "%24%28id%29",
            Attack::JndiLookup => "%24%7Bjndi%3A",
        };
        Some(format!("{}?sentinel_probe={value}", self.path.as_deref().unwrap_or_default()))
    }

    /// The same draft always has the same id, so adding it again only renews it.
    pub fn rule(&self, settings: &WafSettings) -> FirewallRule {
        let summary = self.summary();
        let id = settings.first_id.saturating_add((xxh3_64(summary.as_bytes()) % IDS) as u32);
        let text = match settings.dialect {
            FirewallDialect::ModSecurity => self.directives(id, &summary),
            FirewallDialect::CloudArmor => self.expression(),
        };
        FirewallRule { dialect: settings.dialect, id, summary, text }
    }

    fn summary(&self) -> String {
        let parts = [
            Some(self.attack.map_or("requests", Attack::as_str).to_string()),
            self.network.map(|network| format!("from {network}")),
            self.path.as_ref().map(|path| format!("to {path}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    fn directives(&self, id: u32, summary: &str) -> String {
        let on_target = |operator: String| (format!("REQUEST_URI_RAW \"{operator}\""), MODSECURITY_DECODING);
        let tests = [
            self.network.map(|network| (format!("REMOTE_ADDR \"@ipMatch {}\"", address_or_network(network)), "t:none")),
            self.path.as_ref().map(|path| on_target(format!("@beginsWith {path}"))),
            self.attack.map(|attack| on_target(format!("@rx {}", attack.pattern()))),
        ];
        let mut tests = tests.into_iter().flatten().peekable();
        // The first of a chain says what happens when all of it matches.
        let mut actions = format!("id:{id},phase:1,deny,status:403,log,msg:'Sentinel blocks {summary}',");
        let mut lines = Vec::new();
        while let Some((test, decoding)) = tests.next() {
            let chain = if tests.peek().is_some() { ",chain" } else { "" };
            lines.push(format!("SecRule {test} \"{}{decoding}{chain}\"", std::mem::take(&mut actions)));
        }
        lines.join("\n")
    }

    fn expression(&self) -> String {
        let tests = [
            self.network.map(|network| format!("inIpRange(origin.ip, '{network}')")),
            self.path.as_ref().map(|path| format!("{ARMOR_TARGET}.startsWith('{path}')")),
            self.attack.map(|attack| format!("{ARMOR_TARGET}.matches(r'{}')", attack.pattern())),
        ];
        tests.into_iter().flatten().collect::<Vec<_>>().join(" && ")
    }
}

/// ModSecurity refuses an IPv6 network of /128.
fn address_or_network(network: IpNet) -> String {
    if network.prefix_len() == network.max_prefix_len() { network.addr().to_string() } else { network.to_string() }
}

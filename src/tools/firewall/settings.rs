//! `[waf]`: where rules go, and how they take effect.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::{corpus, draft};
use crate::clients::http::parse_url;
use crate::domain::{FirewallDialect, Problems};
use crate::tools::command::check_program;

/// Behind a proxy, every client has one of these addresses.
const INTERNAL: [&str; 6] = ["127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1", "fc00::/7"];
const LONGEST_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WafSettings {
    pub(super) dialect: FirewallDialect,
    pub(super) rules_file: PathBuf,
    pub(super) reload: Vec<String>,
    pub(super) apply: Vec<String>,
    pub(super) remove: Vec<String>,
    /// Of each command.
    #[serde(with = "humantime_serde")]
    pub(super) timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub(super) expires_after: Duration,
    pub(super) first_id: u32,
    pub(super) corpus: Option<PathBuf>,
    pub(super) never_block: Vec<String>,
    pub(super) probe_url: Option<String>,
    #[serde(with = "humantime_serde")]
    pub(super) probe_within: Duration,
}

impl Default for WafSettings {
    fn default() -> WafSettings {
        WafSettings {
            dialect: FirewallDialect::default(),
            rules_file: PathBuf::new(),
            reload: Vec::new(),
            apply: Vec::new(),
            remove: Vec::new(),
            timeout: Duration::from_secs(60),
            expires_after: Duration::from_secs(24 * 3600),
            first_id: 7_000_000,
            corpus: None,
            never_block: INTERNAL.map(String::from).into(),
            probe_url: None,
            probe_within: Duration::from_secs(10),
        }
    }
}

impl WafSettings {
    pub fn check(&self, problems: &mut Problems) {
        problems.require(self.rules_file.file_name().is_some(), "waf.rules_file", "must name a file");
        let is_armor = self.dialect == FirewallDialect::CloudArmor;
        let commands = [
            ("waf.reload", &self.reload, !is_armor, vec![]),
            ("waf.apply", &self.apply, is_armor, vec!["{priority}", "{expression}"]),
            ("waf.remove", &self.remove, is_armor, vec!["{priority}"]),
        ];
        for (key, argv, is_used, placeholders) in commands {
            if !is_used {
                problems.require(argv.is_empty(), key, format!("does not go with the dialect {}", self.dialect));
                continue;
            }
            check_program(argv, key, problems);
            for placeholder in placeholders {
                let is_there = argv.iter().any(|word| word.contains(placeholder));
                problems.require(is_there, key, format!("must have {placeholder} in an argument"));
            }
        }
        let life_fits = (Duration::from_secs(1)..=LONGEST_LIFE).contains(&self.expires_after);
        problems.require(life_fits, "waf.expires_after", "must be from a second to 365 days");
        problems.require(!self.timeout.is_zero(), "waf.timeout", "must be longer than zero");
        problems.require(!self.probe_within.is_zero(), "waf.probe_within", "must be longer than zero");
        problems.require((1..=2_000_000_000).contains(&self.first_id), "waf.first_id", "must be from 1 to 2000000000");
        for problem in self.never_block.iter().filter_map(|network| draft::parse_network(network).err()) {
            problems.add("waf.never_block", problem);
        }
        if let Some(Err(problem)) = self.probe_url.as_deref().map(parse_url) {
            problems.add("waf.probe_url", problem);
        }
        if let Err(error) = corpus::load(self.corpus.as_deref()) {
            problems.add("waf.corpus", format!("{error:#}"));
        }
    }

    /// The programs that it would start.
    pub fn programs(&self) -> impl Iterator<Item = &String> {
        [&self.reload, &self.apply, &self.remove].into_iter().filter_map(|argv| argv.first())
    }
}

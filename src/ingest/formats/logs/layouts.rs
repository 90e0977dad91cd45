//! Programs that write lines of a fixed layout. Each is a pattern, whose named groups say what the parts are:
//!
//! | Group | Part |
//! |---|---|
//! | `time` | A date and time, unless the line begins with it; or a Unix time |
//! | `level` | One of the layout's own marks |
//! | `status`, and `request` or `method` and `target` | What makes it a request. `request` is `GET /path HTTP/1.1` |
//! | `seconds`, `millis`, `duration` | How long that took; the last has its unit |
//! | `client`, `bytes`, `referer`, `agent`, `forwarded` | As in an access log |

use std::sync::LazyLock;

use regex::Regex;

use super::entry::Entry;
use super::request::{self, Request};
use crate::ingest::formats::timestamps::{self, Calendar};
use crate::signal::Level::{self, Critical, Debug, Info, Warn};

struct Layout {
    /// `QUOTED` stands for what is between two double quotes, and `METHOD` for one of HTTP's.
    pattern: &'static str,
    levels: &'static [(&'static str, Level)],
}

const fn access_log(pattern: &'static str) -> Layout {
    Layout { pattern, levels: &[] }
}

/// The first that matches a line holds.
const LAYOUTS: &[Layout] = &[
    // The common and the combined format, perhaps after a virtual host. nginx and Traefik add how long it took.
    access_log(concat!(
        r#"^(?:[^ ]+ ){0,3}?(?<client>[^ ]+) [^ ]+ [^ ]+ \[(?<time>[0-9][^\]]+)\] "(?<request>QUOTED)" +(?<status>[0-9]{3})"#,
        r#"(?: (?<bytes>[^ ]+))?(?: "(?<referer>QUOTED)" "(?<agent>QUOTED)"(?: "(?<forwarded>QUOTED)")?)?"#,
        r#"(?:.*? (?:rt=|request_time=)?"?(?<seconds>[0-9]+\.[0-9]{3})"?(?: |$)|.* (?<millis>[0-9]+)ms$)?"#,
    )),
    // Envoy. Istio adds three fields after the flags.
    access_log(concat!(
        r#"^\[[^\]]+\] "(?<request>QUOTED)" (?<status>[0-9]{3}) [^ ]+ (?:[^ ]+ [^ ]+ "QUOTED" )?"#,
        r#"[0-9]+ (?<bytes>[0-9]+) (?<millis>[0-9]+) [^ ]+ "(?<forwarded>QUOTED)" "(?<agent>QUOTED)""#,
    )),
    // HAProxy.
    access_log(concat!(
        r#"^(?:[^ ]+ +){0,5}?(?<client>[^ ]+):[0-9]+ \[(?<time>[^\]]+)\] [^ ]+ [^ ]+ (?:-?[0-9]+/){4}\+?(?<millis>[0-9]+) "#,
        r#"(?<status>[0-9]{3}) \+?(?<bytes>[0-9]+) .*? "(?<request>[^"]*)"?$"#,
    )),
    // AWS's load balancers.
    access_log(concat!(
        r#"^(?:[a-z0-9]+ )?(?<time>[0-9T:.-]+Z) [^ ]+ (?<client>[^ ]+):[0-9]+ [^ ]+ [0-9.-]+ (?<seconds>[0-9.-]+) [0-9.-]+ "#,
        r#"(?<status>[0-9]{3}) [^ ]+ [0-9]+ (?<bytes>[0-9]+) "(?<request>QUOTED)" "(?<agent>QUOTED)""#,
    )),
    // Squid's native format. A tunnel, or a reply with the status 000, is no request.
    access_log(concat!(
        r"^(?<time>[0-9]{10}\.[0-9]{3}) +(?<millis>[0-9]+) (?<client>[^ ]+) [A-Z_]+/(?<status>[1-5][0-9]{2}) ",
        r"(?<bytes>[0-9]+) (?<method>METHOD) (?<target>[^ ]+) ",
    )),
    // Gin.
    access_log(concat!(
        r#"^\[GIN\] (?<time>[^|]+) \| *(?<status>[0-9]{3}) *\| *(?<duration>[^ |]+) \| *(?<client>[^ |]*) \| *"#,
        r#"(?<method>METHOD) +"?(?<target>[^ "]+)"#,
    )),
    // Express's morgan, Next.js and the like.
    access_log(concat!(
        r"^(?:[^ ]+ [^ ]+ | )?(?<method>METHOD) (?<target>/[^ ]*)(?: HTTP/[0-9.]+)? (?<status>[1-5][0-9]{2}) ",
        r"(?:[^ ]+ - |in )?(?<duration>[0-9.]+ ?[mµn]?s)",
    )),
    // Uvicorn, Django and the like. A client's log has the server's address before the quote.
    access_log(r#"(?:^|[\]:-] )"(?<request>METHOD /[^"]* HTTP/[0-9.]+)" (?<status>[1-5][0-9]{2})(?: |$)"#),
    // php-fpm.
    access_log(
        r#"^(?<client>[^ ]+) - [^ ]* (?<time>[0-9][^ ]+ [+-][0-9]{4}) "(?<request>METHOD [^"]*)" (?<status>[0-9]{3})"#,
    ),
    // Rails tells the path in another line.
    access_log(r"(?:^|[\]:] )Completed (?<status>[1-5][0-9]{2}) [A-Za-z ]+ in (?<millis>[0-9]+)ms"),
    // Redis and Valkey.
    Layout {
        pattern: r"^[0-9]+:[XCSM] (?<time>[0-9]+ [A-Za-z]+ [0-9]+ [0-9:.]+) (?<level>[.*#-]) ",
        levels: &[(".", Debug), ("-", Debug), ("*", Info), ("#", Warn)],
    },
    // PHP's own messages, also as php-fpm passes them on.
    Layout {
        pattern: r#"(?:^|[\]:] |")PHP (?:Recoverable )?(?<level>[Ff]atal|Parse|Warning|Notice|Deprecated)(?: error)?: "#,
        levels: &[
            ("Fatal", Critical),
            ("fatal", Critical),
            ("Parse", Critical),
            ("Warning", Warn),
            ("Notice", Info),
            ("Deprecated", Info),
        ],
    },
];

/// In the order of [`LAYOUTS`].
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let spell_out = |layout: &Layout| {
        let methods = "(?:GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS)";
        layout.pattern.replace("QUOTED", r#"(?:[^"\\]|\\.)*"#).replace("METHOD", methods)
    };
    LAYOUTS.iter().map(|layout| Regex::new(&spell_out(layout)).expect("a valid pattern")).collect()
});

/// What the line says beside its text, if it has one of the layouts.
pub fn read(text: &str, calendar: Calendar) -> Option<Entry> {
    let (layout, pattern) = LAYOUTS.iter().zip(&*PATTERNS).find(|(_, pattern)| pattern.is_match(text))?;
    let groups = pattern.captures(text)?;
    let group = |name: &str| groups.name(name).map_or("", |found| found.as_str());
    let mut entry = Entry::default();
    if let Some((time, _)) = timestamps::prefix(&group("time").replace(" - ", " "), calendar) {
        entry.time = time;
    } else if let Some(time) = timestamps::parse(group("time")) {
        entry.time = time;
    }
    entry.level = layout.levels.iter().find(|(mark, _)| *mark == group("level")).map(|(_, level)| *level);
    let Ok(status) = group("status").parse() else { return Some(entry) };

    let (method, target) = request::split_line(group("request")).unwrap_or((group("method"), group("target")));
    let in_seconds = || Some(group("seconds").parse::<f64>().ok()? * 1e3);
    let millis = group("millis").parse().ok().or_else(in_seconds).or_else(|| request::millis_of(group("duration")));
    Request { status, method: method.into(), target: target.into(), millis }.describe(&mut entry);
    let fields = &mut entry.fields;
    fields.set_given("client.address", group("client"));
    fields.set_given("http.request.header.referer", group("referer"));
    fields.set_given("user_agent.original", group("agent"));
    if let Ok(bytes) = group("bytes").parse::<u64>() {
        fields.set("http.response.body.size", bytes);
    }
    // Some formats have other things there.
    if group("forwarded").rsplit(',').next().is_some_and(|last| last.trim().parse::<std::net::IpAddr>().is_ok()) {
        fields.set_given("http.request.header.x-forwarded-for", group("forwarded"));
    }
    Some(entry)
}

//! The forms in which secrets and personal data stand in text.

use super::names;

/// A value in double quotes, which may be escaped as in JSON within JSON, or in single ones.
const QUOTED: &str = r#"\\"((?:[^"\\]|\\[^"])*)|"((?:[^"\\]|\\.)*)|'([^']*)"#;

/// In ASCII, and no small letter.
const NO_LETTER: &str = r"[\x00-\x60\x7b-\x7f]";

pub struct Pattern {
    pub label: &'static str,
    /// Matches somewhere in every text that `regex` matches, and is cheap to look for.
    pub hint: String,
    /// The first group that took part is what gets replaced; with none, the whole match.
    pub regex: String,
    pub confirm: fn(&str) -> bool,
    /// Only the name before it says that the value is secret.
    pub by_name: bool,
}

fn pattern(label: &'static str, hint: &str, regex: &str) -> Pattern {
    Pattern { label, hint: hint.into(), regex: regex.replace(r"\b", r"(?-u:\b)"), confirm: |_| true, by_name: false }
}

/// One for all the patterns with a secret's name. Each further copy of the names would slow the start.
fn hint_of_a_name() -> String {
    format!(r"{}(?:{NO_LETTER}|\s)", names::pattern())
}

/// Those that need much of the text around a value. They are looked for after the others, which they would
/// otherwise pass over.
pub fn in_context() -> Vec<Pattern> {
    let name = names::pattern();
    let by_name = |regex: &str| pattern("secret", &hint_of_a_name(), regex);
    // In a shell's line, or in a list of arguments.
    let option = |programs: &str, option: &str| {
        let regex = format!(r#"\b(?:{programs})["']?[ ,](?:[^\r\n|;&]*?[ "'])??{option}"#);
        pattern("secret", programs, &regex)
    };
    let (apart, word) = (r#"(?:[ =]+|\\?["'], ?)"#, format!(r#"(?:{QUOTED}|([^ \t\r\n"'\\)-][^ \t\r\n"')]*))"#));
    let (key, value) = (
        r#"(?i-u:name|key)\\?["']? ?[:=] ?\\?["']?[A-Za-z0-9_.-]*"#,
        r#"\\?["']?[A-Za-z]*(?i-u:value)\\?["']? ?[:=] ?"#,
    );
    let sql = r#"[ (]+[EeNn]?(?:'((?:[^']|'')*)|\\"((?:[^"\\]|\\[^"])*)|"([^" ]+)")"#;
    let text = r"(?:<!\[CDATA\[((?s:.*?))\]\]|\s*([^<\s][^<]*))";
    vec![
        by_name(&format!(r#"{key}{name}\\?["']?(?:[,\s]|\\n)+{value}(?:{QUOTED}|([^\s,;}}\]"']+))"#)),
        by_name(&format!(r#"{value}(?:{QUOTED})\\?["'][,\s]+\\?["']?[A-Za-z]*{key}{name}\\?["']"#)),
        by_name(&format!(r#"[(\[]b?["'][A-Za-z0-9_.-]*{name}["'], ?b?["']([^"']+)["'][)\]]"#)),
        by_name(&format!(r"<[A-Za-z0-9_.:-]*{name}(?:\s[^<>]*[^<>/])?>{text}>?</")),
        by_name(&format!(r#"{key}{name}\\?["']>{text}>?</"#)),
        by_name(&format!(r"{name}</(?i-u:name|key)>\s*<(?i-u:value|string)>{text}")),
        by_name(&format!(r"(?i-u:password){sql}")),
        by_name(r"(?i-u:set password for) [^=\r\n]+= ?'((?:[^']|'')*)"),
        by_name(r"\blogin +[^ \r\n]+ +password +([^ \r\n]+)\s*(?:$|machine )"),
        pattern(
            "secret",
            "(?i-u:identified) ",
            &format!(r"(?i-u:identified (?:(?:with|via) [a-z0-9_]+ )?(?:by|as|using)){sql}"),
        ),
        pattern(
            "secret",
            "(?i-u:identified) ",
            r#"\b(?i-u:(?:create|alter) user) [^ \r\n]+ (?i-u:identified by) ([^ \r\n;'"\\]+)"#,
        ),
        option(
            "curl",
            &format!(
                r#"(?:-[A-Za-z]*[uU]|--(?:proxy-)?user){apart}?\\?(?:"[^:"]*:([^"\\]+)|'[^:']*:([^']+)|[^ :"']*:([^ \r\n"')]+))"#
            ),
        ),
        Pattern {
            // `find` is often given a database's folder.
            confirm: |value| !["rint", "rint0", "rintf", "rune", "erm", "ath"].contains(&value.trim_end_matches(';')),
            ..option("mysql[a-z]*|mariadb[a-z-]*|mydumper|myloader", r#"-p(?:'([^']+)|"([^", ][^"]*)|([^ \r\n"')]+))"#)
        },
        option(
            "sshpass|mongo(?:sh|dump|restore|export|import)?|(?:docker|podman|az|oc|registry) login",
            &format!("-p{apart}{word}"),
        ),
        option("redis-cli|valkey-cli", &format!("(?:-a|--pass){apart}{word}")),
        option("sqlcmd|mosquitto_[ps]ub|ipmitool", &format!("-P{apart}{word}")),
        option("ldap(?:search|add|modify|delete|whoami)", &format!("-w{apart}{word}")),
        option("keytool|jarsigner", &format!("-(?:store|key)pass{apart}{word}")),
        option("openssl", r#"pass:([^ \r\n"']+)"#),
        option("smbclient", r#"-U ?[^ %]+%([^ \r\n"']+)"#),
        pattern(
            "secret",
            "requirepass|masterauth",
            &format!(r"\b(?:requirepass|masterauth) (?:{QUOTED}|([^ \r\n]*[0-9A-Z][^ \r\n]*))"),
        ),
    ]
}

pub fn by_form() -> Vec<Pattern> {
    let prefixed = |prefix: &str, rest: &str| pattern("key", prefix, &format!(r"\b(?:{prefix}){rest}"));
    let name = names::pattern();
    let letter = r"A-Za-z0-9\x{c0}-\x{52f}";
    vec![
        pattern("key", "PRIVATE KEY", r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]+-----|\z)"),
        pattern("secret", "@", r#"://[^ \t\r\n/:@"']*:([^ \t\r\n/"']+)@"#),
        // A password in base64 may hold a slash. A port and a path are none.
        pattern("secret", "@", r#"://[^ \t\r\n/:@"'\[]*:([0-9]*[^0-9 \t\r\n/"'@?#][^ \t\r\n"'@]*)@[A-Za-z0-9]"#),
        pattern("secret", "@", r"://([A-Za-z0-9_-]{20,})@"),
        // Data source names with no scheme: Go's for MySQL, and Oracle's.
        pattern(
            "secret",
            "@",
            r#"\b[A-Za-z0-9_.-]+:([^ \t\r\n"'/][^ \t\r\n"']*)@(?:(?:tcp[46]?|unix|cloudsql[a-z-]*)\(|/[A-Za-z])"#,
        ),
        pattern("secret", "@", r#"\b[A-Za-z0-9_.-]+:([^ \t\r\n"'/:@]+)@[A-Za-z][A-Za-z0-9.-]*:[0-9]{2,5}\b"#),
        pattern(
            "secret",
            "@",
            r#"(?:jdbc:oracle:[a-z]+:|\b(?:sqlplus|expdp|impdp|rman target)(?: -[A-Za-z]+)* )[A-Za-z0-9_$#]+/([^ \t\r\n]+)@"#,
        ),
        pattern("secret", "(?i-u:cookie:)", r#"(?i-u:cookie): *([^\r\n"' =]+=[^\r\n"']+)"#),
        Pattern {
            by_name: true,
            ..pattern(
                "secret",
                &hint_of_a_name(),
                &format!(
                    r#"{name}\\?["']?[ \t]*(?:=>|[:=])[ \t]*\[?(?:{QUOTED}|(?:(?i-u:bearer|basic|token|api-?key|bot|hmac|negotiate|ntlm|oauth|splunk|ssws) +)?([^ \t\r\n"'&,;}}]+))"#
                ),
            )
        },
        pattern("secret", &hint_of_a_name(), &format!(r#"--[a-z-]*{name}(?: +([^ \r\n-][^ \r\n]*)|", ?"([^"]+))"#)),
        pattern("secret", "(?i-u:bearer) ", r"\b(?i-u:bearer) +([A-Za-z0-9._~+/=-]{16,})"),
        pattern(
            "secret",
            "(?i-u:sig|signature)=",
            r"(?:^|[?&])(?i-u:sig|(?:x-amz-|x-goog-)?signature)=([A-Za-z0-9%+/=_~-]{16,})",
        ),
        pattern("key", r"hooks\.slack", r"hooks\.slack\.com/(?:services|workflows|triggers)/([A-Za-z0-9/_-]+)"),
        prefixed("AKIA|ASIA", r"[A-Z0-9]{16}\b"),
        prefixed("gh[pousr]_|github_pat_|gl(?:pat|rt|dt)-|npm_|hf_|whsec_|pypi-Ag|dop_v1_", "[A-Za-z0-9_-]{20,}"),
        prefixed("xox[abeprs]-|xapp-|[sr]k_(?:live|test)_", "[A-Za-z0-9-]{10,}"),
        prefixed(r"sk-|AIza|ya29\.|SG\.|hvs\.", "[A-Za-z0-9_.-]{20,}"),
        prefixed("eyJ", r"[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{2,}\.[A-Za-z0-9_-]*"),
        Pattern {
            confirm: is_mailbox,
            ..pattern(
                "email",
                "@|%40",
                &format!(r"[{letter}][{letter}._+-]*(?:@|%40)(?:[{letter}-]+\.)+[A-Za-z]{{2,}}\b"),
            )
        },
        Pattern {
            confirm: is_card_number,
            // The context keeps the digits of a fraction or an identifier from passing for a card.
            ..pattern(
                "card",
                "[0-9]{4}[ -]?[0-9]{4}[ -]?[0-9]{2}[ -]?[0-9]{2}",
                r"(?:^|[^0-9A-Za-z._-]|[A-Za-z][._-])([2-6][0-9]{3}(?:[0-9]{10,12}|(?:[ -][0-9]{4}){3}|[ -][0-9]{6}[ -][0-9]{4,5}))\b",
            )
        },
        pattern("ssn", "[0-9]{3}-[0-9]{2}-[0-9]{4}", r"(?:^|[^0-9A-Za-z-])([0-9]{3}-[0-9]{2}-[0-9]{4})\b"),
    ]
}

/// Git remotes, systemd instances and image files look like addresses too.
fn is_mailbox(address: &str) -> bool {
    let endings = [".service", ".socket", ".timer", ".slice", ".scope", ".mount", ".target", ".png", ".jpg", ".js"];
    !address.starts_with("git@") && !endings.iter().any(|ending| address.ends_with(ending))
}

/// A known issuer's length, and the Luhn check.
pub fn is_card_number(text: &str) -> bool {
    let digits: Vec<u32> = text.chars().filter_map(|c| c.to_digit(10)).collect();
    let issued = matches!(
        (digits.as_slice(), digits.len()),
        ([4, ..] | [5, 1..=5, ..] | [2, 2..=7, ..] | [6, 0 | 2 | 4 | 5, ..] | [3, 5, ..], 16)
            | ([3, 4 | 7, ..], 15)
            | ([3, 0 | 6 | 8, ..], 14)
    );
    let weigh = |(place, digit): (usize, &u32)| if place % 2 == 1 { digit * 2 / 10 + digit * 2 % 10 } else { *digit };
    issued && digits.iter().rev().enumerate().map(weigh).sum::<u32>() % 10 == 0
}

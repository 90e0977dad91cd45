//! An HTTP request, as the detectors of abuse see it.

use std::net::{IpAddr, SocketAddr};

use crate::domain::HttpRequest;
use crate::signal::{Time, clip};
use crate::system::Parts;

/// What common servers accept, so that padding cannot hide an attack.
const MAX_TARGET_BYTES: usize = 8192;
const MAX_KEPT_TARGET_BYTES: usize = 1024;
const MAX_KEPT_BYTES: usize = 160;

pub struct ServedRequest<'a> {
    pub time: Time,
    pub status: u16,
    /// The path and the query.
    pub target: &'a str,
    /// Only a public address.
    pub sender: Option<IpAddr>,
    parts: &'a Parts<'a>,
}

impl<'a> ServedRequest<'a> {
    /// `joined` is where a path and its query are put together.
    #[inline]
    pub fn of(parts: &'a Parts<'a>, time: Time, joined: &'a mut String) -> Option<ServedRequest<'a>> {
        let status = parts.status?;
        let mut target = parts.target()?;
        if let Some(query) = parts.query.text()
            && parts.path.text() == Some(target)
        {
            joined.clear();
            joined.extend([target, "?", query]);
            target = joined;
        }
        let direct = [parts.client, parts.peer_address].into_iter().find_map(|part| public_address(part.text()?));
        // Whatever comes before the last public address, the sender may have written itself.
        let sender = direct.or_else(|| parts.forwarded.text()?.rsplit(',').find_map(public_address));
        Some(ServedRequest { time, status, target: clip(target, MAX_TARGET_BYTES), sender, parts })
    }
}

/// It may have a port, or be an item of a JSON list.
fn public_address(text: &str) -> Option<IpAddr> {
    let bare = text.trim_matches([' ', '"', '[', ']']).parse::<IpAddr>().ok();
    let address = bare.or_else(|| Some(text.trim().parse::<SocketAddr>().ok()?.ip()))?.to_canonical();
    let is_inside = match address {
        IpAddr::V4(v4) => v4.is_private() || v4.is_link_local() || matches!(v4.octets(), [100, 64..=127, ..]),
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local(),
    };
    (!is_inside && !address.is_loopback() && !address.is_unspecified()).then_some(address)
}

impl ServedRequest<'_> {
    pub fn is_blocked(&self) -> bool {
        matches!(self.status, 403 | 429 | 444)
    }

    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(self.target, |(path, _)| path)
    }

    /// Without its service, which whoever keeps it knows.
    pub fn kept(&self) -> HttpRequest {
        let parts = self.parts;
        let owned = |text: Option<&str>| clip(text.unwrap_or_default(), MAX_KEPT_BYTES).to_string();
        let inside = || owned(parts.client.text().or(parts.peer_address.text()));
        HttpRequest {
            service: String::new(),
            time: self.time,
            client: self.sender.map_or_else(inside, |sender| sender.to_string()),
            method: owned(parts.method.text().or_else(|| parts.line.text()?.split(' ').next())),
            target: clip(self.target, MAX_KEPT_TARGET_BYTES).into(),
            user_agent: owned(parts.user_agent.text()),
            status: self.status,
        }
    }
}

//! Keeping a destination's secrets out of everything that is shown.

use changehub::proto;
use percent_encoding::percent_decode_str;

use super::setup::parse_url;
use crate::format::quoted;

/// A shorter secret would be found in any text.
const SHORTEST_SCRUBBED: usize = 4;

/// The arguments that have no say in where a secret goes.
const TUNING: [&str; 3] = ["batch", "timeout", "workers"];

/// Makes a password in the URL the secret `password`.
pub fn move_password(destination: &mut proto::Destination) {
    if let Ok(mut url) = parse_url(&destination.url)
        && let Some(password) =
            url.password().map(|password| percent_decode_str(password).decode_utf8_lossy().into_owned())
        && url.set_password(None).is_ok()
    {
        // The URL's own spelling would escape more than its writer did.
        let text = &destination.url;
        let around = text.split_once("://").and_then(|(scheme, rest)| {
            let at = rest[..rest.find(['/', '?', '#']).unwrap_or(rest.len())].rfind('@')?;
            Some(format!("{scheme}://{}{}", rest[..at].split_once(':')?.0, &rest[at..]))
        });
        destination.url = around.filter(|text| parse_url(text).as_ref() == Ok(&url)).unwrap_or_else(|| url.into());
        destination.secrets.insert("password".into(), password);
    }
}

/// Brings all secrets into `secrets`: the URL's password, and those that an empty value keeps from `old`.
pub fn gather(destination: &mut proto::Destination, old: Option<&proto::Destination>) -> Result<(), String> {
    move_password(destination);
    for (name, value) in destination.secrets.iter_mut().filter(|(_, value)| value.is_empty()) {
        let kept = old.and_then(|old| old.secrets.get(name));
        value.clone_from(kept.ok_or_else(|| {
            format!("destination: the secret {} is empty, and the hub has none to keep; give its value", quoted(name))
        })?);
    }
    Ok(())
}

/// Refuses an update that would send a secret somewhere new, unless the caller has `given` it and so knows it.
pub fn check_kept(
    old: &proto::Destination,
    new: &proto::Destination,
    mut given: proto::Destination,
) -> Result<(), String> {
    // Arguments name further hosts, such as OAuth2's, and whom to trust to be them.
    let receivers = |destination: &proto::Destination| -> Vec<String> {
        let place = |text: &str| {
            parse_url(text)
                .map_or_else(|_| text.into(), |url| format!("{}://{:?}:{:?}", url.scheme(), url.host(), url.port()))
        };
        let arguments =
            destination.arguments.iter().filter(|(name, _)| !TUNING.contains(&name.to_ascii_lowercase().as_str()));
        arguments.map(|(name, value)| format!("{name}={value}")).chain([place(&destination.url)]).collect()
    };
    move_password(&mut given);
    let kept = new.secrets.iter().find(|(name, value)| given.secrets.get(*name) != Some(value));
    match kept.filter(|_| receivers(old) != receivers(new)) {
        Some((name, _)) => Err(format!(
            "destination: this changes where the secret {} is sent; give its value again, or remove it",
            quoted(name)
        )),
        None => Ok(()),
    }
}

/// As reads show it.
pub fn hidden(destination: &proto::Destination) -> proto::Destination {
    let secrets = destination.secrets.keys().map(|name| (name.clone(), String::new())).collect();
    proto::Destination { secrets, ..destination.clone() }
}

/// A far side's reply may repeat what it was sent. A header's secret may be `Bearer TOKEN`, so its last word counts too.
pub(super) fn scrub(text: String, secrets: &[String]) -> String {
    let parts = secrets.iter().flat_map(|secret| [secret.as_str(), secret.rsplit(' ').next().unwrap_or_default()]);
    parts.filter(|part| part.len() >= SHORTEST_SCRUBBED).fold(text, |text, part| text.replace(part, "***"))
}

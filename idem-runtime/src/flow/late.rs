//! The error for a late redelivery, with the command that lets the message through.

use std::sync::Arc;

use crate::identity::{Identity, Quoted};
use crate::store::Message;
use crate::{Error, ErrorKind};

/// Refuses `taker` the key that it would have `sent`, because of the records of `overdue`.
pub(super) fn refusal(taker: &Identity, sent: &str, overdue: &[&Arc<Message>]) -> Error {
    let commands: Vec<_> = overdue.iter().map(|late| release_command(late)).collect();
    let message = format!(
        "`{name}` first tried {taker} more than {window} ago. The provider may have forgotten outbound key \
         {sent} and would repeat the call, so none was made. Look for that key at the provider and \
         reconcile; then, to let the call be made again, run `{commands}`",
        name = taker.handler.name,
        window = humantime::format_duration(taker.handler.outbound_window()),
        sent = Quoted(&[sent.to_owned()]),
        commands = commands.join(" && "),
    );
    Error::new(ErrorKind::LateRedelivery, message)
}

/// People paste this into a shell, so a producer's text appears only where it needs no quoting.
fn release_command(message: &Identity) -> String {
    let mut words = vec![message.handler.name];
    words.extend(message.key.iter().map(String::as_str));
    let scopes = message.scope.names().iter().map(String::as_str);
    let digest = message.digest.to_string();
    if words.iter().copied().chain(scopes.clone()).all(is_plain) {
        words.extend(scopes.flat_map(|name| ["--scope", name]));
    } else {
        words = vec!["--id", &digest];
    }
    let version = format!("--version={}", message.version);
    if !message.version.0.is_empty() {
        words.push(&version);
    }
    format!("idem release {}", words.join(" "))
}

fn is_plain(word: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:/".contains(&byte);
    word.len() <= 128 && word.bytes().all(plain) && !word.is_empty() && !word.starts_with('-')
}

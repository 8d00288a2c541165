//! Whether a value that is passed as another handler's message would give that handler a bad key.
//!
//! The other handler's `key` is out of sight, so this goes by what could be a key at all.

use super::value::{Cause, Extent, Value};
use crate::checks::names::is_id;
use crate::words::Words;

/// `identity` holds the names in the calling handler's key, which the other may well share.
pub fn spoils_key(message: &Value, identity: &[String]) -> bool {
    let Value::Record(fields) = message else {
        return !matches!(message, Value::Unstable(_, Extent::Partly)) && is_bad_key(message);
    };
    let named = |is_wanted: &dyn Fn(&str, &Words) -> bool| -> Vec<&Value> {
        let wanted = fields
            .iter()
            .filter(|(name, _)| is_wanted(name, &Words::of(name)));
        wanted.map(|(_, value)| value).collect()
    };
    let of_messages = named(&|name, words| {
        words.ends_in("event_id message_id msg_id dedup_key idempotency_key")
            || name != "id" && identity.iter().any(|own| own == name)
    });
    if !of_messages.is_empty() {
        return of_messages.into_iter().all(is_bad_key);
    }
    // A new row's random id may stand beside the key, but a hash is made to be one.
    let ids = named(&|_, words| is_id(words) || words.ends_in("key"));
    let is_digest = |id: &&Value| matches!(id.cause(), Some(Cause::Hash | Cause::Serialised));
    if ids.is_empty() {
        is_bad_key(message) && fields.iter().all(|(_, value)| is_bad_key(value))
    } else {
        ids.iter().any(is_digest) || ids.into_iter().all(is_bad_key)
    }
}

/// A `payload` may be a struct with an id. A new row's id commits together with the claim that it keys.
fn is_bad_key(value: &Value) -> bool {
    !matches!(
        value.cause(),
        None | Some(Cause::Payload | Cause::Generated)
    )
}

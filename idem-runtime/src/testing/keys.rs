//! What the keys seen in a trial must satisfy.

use std::collections::HashMap;

use super::failure::Fault;
use super::json;
use super::probe::Sighting;
use super::trial::{Delivery, Ending};
use crate::identity::{Digest, Guard};

impl Sighting {
    /// What tells messages apart. Without the version, a `key` that is the `entity` would not.
    fn id(&self) -> (Digest, Vec<u8>) {
        (self.identity.digest, self.identity.version.sortable())
    }

    fn entity(&self) -> Option<Digest> {
        match &self.identity.guard {
            Guard::Advance(advance) => Some(advance.entity),
            Guard::Claim(_) | Guard::None => None,
        }
    }

    /// The outbound keys that `other` lacks.
    fn keys_beyond(&self, other: &Self) -> Vec<String> {
        let beyond = self
            .outbound
            .iter()
            .filter(|(key, _)| !other.outbound.contains_key(*key));
        beyond
            .map(|(key, origin)| format!("{key:?} from {origin}"))
            .collect()
    }
}

fn calls<'a>(
    deliveries: impl IntoIterator<Item = &'a Delivery>,
) -> impl Iterator<Item = (&'a Delivery, &'a Sighting)> {
    deliveries
        .into_iter()
        .flat_map(|delivery| delivery.calls.iter().map(move |call| (delivery, call)))
}

/// Different messages have different keys, and different outbound keys.
pub(super) fn are_distinct(deliveries: &[Delivery], payloads: &[Vec<u8>]) -> Result<(), Fault> {
    let (mut ids, mut outbound) = (HashMap::new(), HashMap::new());
    for (&Delivery { message, .. }, call) in calls(deliveries) {
        let differs = |owner: usize| {
            owner != message && !json::is_same_message(&payloads[owner], &payloads[message])
        };
        let handler = call.identity.handler.name;
        let owner = *ids.entry(call.id()).or_insert(message);
        if differs(owner) {
            return Err(Fault::SharedKey {
                messages: [owner, message],
                handler,
                key: call.identity.to_string(),
            });
        }
        for (key, origin) in &call.outbound {
            // Two handlers may send one id to two providers.
            let owner = *outbound.entry((handler, key)).or_insert(message);
            if differs(owner) {
                return Err(Fault::SharedOutboundKey {
                    messages: [owner, message],
                    key: format!("{key:?} from {origin}"),
                });
            }
        }
    }
    Ok(())
}

/// Each message has the keys in `second` that it had in `first`, despite `change`.
pub(super) fn are_stable(
    first: &[Delivery],
    second: &[Delivery],
    change: &'static str,
) -> Result<(), Fault> {
    for (first, second) in first.iter().zip(second) {
        for before in &first.calls {
            let handler = before.identity.handler.name;
            let candidates = || {
                second
                    .calls
                    .iter()
                    .filter(|call| call.identity.handler.name == handler)
            };
            let is_kept = candidates()
                .any(|after| after.id() == before.id() && after.entity() == before.entity());
            // A message that is refused before it reaches the handler is not applied twice.
            if let Some(after) = candidates().next().filter(|_| !is_kept) {
                let entity = if after.id() == before.id() {
                    " of another entity"
                } else {
                    ""
                };
                let keys = [
                    before.identity.to_string(),
                    format!("{}{entity}", **after.identity),
                ];
                return Err(Fault::UnstableKey {
                    message: first.message,
                    handler,
                    change,
                    keys,
                });
            }
        }
    }
    Ok(())
}

/// No delivery takes an outbound key that the message's first whole run did not. It may take fewer,
/// as a `natural` handler does when it finds its work done.
pub(super) fn repeat_outbound<'a>(
    deliveries: impl IntoIterator<Item = &'a Delivery>,
) -> Result<(), Fault> {
    let mut firsts = HashMap::<_, &Sighting>::new();
    for (delivery, call) in calls(deliveries) {
        if let Some(first) = firsts.get(&call.id()) {
            let later = call.keys_beyond(first);
            if !later.is_empty() {
                return Err(Fault::OutboundKeysDiffer {
                    message: delivery.message,
                    first: first.keys_beyond(call),
                    later,
                });
            }
        } else if matches!(delivery.ending, Ending::Acked | Ending::FailedByKit) {
            firsts.insert(call.id(), call);
        }
    }
    Ok(())
}

//! What handlers have published.

use std::collections::{HashMap, HashSet};

use super::failure::Fault;
use super::probe::Publication;
use super::trial::{Delivery, Ending};
use crate::tables::outbox::{Published, messages};
use crate::{Backend, Store};

/// The messages that were published to this store and that no relay has sent, oldest first.
///
/// A handler that ran twice may have published a message twice. Its consumers see one, and so does this.
///
/// # Panics
///
/// If the database fails.
pub async fn published<DB: Backend>(store: &Store<DB>) -> Vec<Published> {
    let all = messages::select(&store.db, "held_by >= 0").await;
    let (mut all, mut ids) = (all.expect("the outbox can be read"), HashSet::new());
    all.retain(|message| ids.insert(message.id));
    all
}

/// No run that commits publishes what the first to commit did not. It may publish less, as a
/// `natural` handler does when it finds its work done.
pub(super) fn repeat_published(deliveries: &[Delivery]) -> Result<(), Fault> {
    let mut firsts = HashMap::<_, Vec<&Delivery>>::new();
    for later in deliveries.iter().filter(|it| it.ending == Ending::Acked) {
        // Of copies that ran at once, each may have been the first for another handler.
        let first = firsts.entry(later.message).or_default();
        if first.last().is_none_or(|it| it.round == later.round) {
            first.push(later);
            continue;
        }
        let mut published = later.published.iter();
        let is_new = |it: &&Publication| {
            first
                .iter()
                .all(|first| count(first, it) < count(later, it))
        };
        if let Some(new) = published.find(is_new) {
            return Err(Fault::PublishedDiffers {
                message: later.message,
                handler: new.handler,
                destination: new.destination.clone(),
            });
        }
    }
    Ok(())
}

fn count(delivery: &Delivery, message: &Publication) -> usize {
    let published = delivery.published.iter();
    published.filter(|it| it.id == message.id).count()
}

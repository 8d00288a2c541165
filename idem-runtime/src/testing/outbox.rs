//! What handlers have published.

use std::collections::HashSet;

use super::failure::Fault;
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
    for (index, later) in deliveries.iter().enumerate() {
        let is_copy = |it: &&Delivery| it.message == later.message && it.ending == Ending::Acked;
        let Some(first) = deliveries[..index].iter().find(is_copy) else {
            continue;
        };
        if later.ending != Ending::Acked {
            continue;
        }
        let count = |delivery: &Delivery, id| {
            let published = delivery.published.iter();
            published.filter(|it| it.id == id).count()
        };
        let mut published = later.published.iter();
        if let Some(new) = published.find(|it| count(later, it.id) > count(first, it.id)) {
            return Err(Fault::PublishedDiffers {
                message: later.message,
                handler: new.by.handler.name,
                destination: new.destination.clone(),
            });
        }
    }
    Ok(())
}

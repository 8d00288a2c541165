//! The guard's look at what was stored with the claims that it ran into.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::db::{Connection, Kind, Purpose};
use crate::identity::{Digest, Fingerprint, Guard, SharedReply};
use crate::store::Message;
use crate::tables::replies;
use crate::{Backend, Result, Store};

/// How long a [`glance`] may take before the whole guard is tried instead.
const GLANCE: Duration = Duration::from_millis(250);

/// Hands each of `messages` that asks for it the reply to its claim: the stored one if the claim is
/// `taken`, or else the one that an earlier of them is about to make.
///
/// The same statement reads those claims' fingerprints, which it returns in place of their digests.
pub(super) async fn recall<DB: Backend>(
    connection: &mut Connection<DB>,
    messages: &[Arc<Message>],
    taken: &mut Vec<Digest>,
) -> Result<Vec<(Digest, Option<Fingerprint>)>> {
    if let [message] = messages {
        message.state.note_call(!taken.is_empty());
    }
    let mut shared = HashMap::<_, (Option<Fingerprint>, SharedReply)>::new();
    for message in messages {
        if let (Some(recall), Guard::Claim(claim)) = (&message.recall, &message.guard) {
            let (_, reply) = shared
                .entry((claim.digest, recall.fingerprint))
                .or_insert_with(|| (claim.fingerprint, Arc::default()));
            *recall.cell.lock() = Arc::clone(reply);
        }
    }
    let asking: HashSet<_> = shared.keys().map(|&(digest, _)| digest).collect();
    let wanted = taken.extract_if(.., |digest| asking.contains(digest));
    let found = replies::with_claims(connection, wanted.collect()).await?;
    let hand_out = |claim: replies::Claimed| {
        let read = (claim.digest, claim.fingerprint);
        if let Some((full, _)) = claim.reply
            && let Some((short, reply)) = shared.get(&(claim.digest, full))
            && let Some(bytes) = claim.reply_to(*short, full)
        {
            let _ = reply.set(bytes);
        }
        read
    };
    Ok(found.into_iter().map(hand_out).collect())
}

/// A guard for a probable repeat: one read, with no transaction. True if it found the message's
/// claim committed, and handed over its reply. False says nothing, and the whole guard must run.
pub(super) async fn glance<DB: Backend>(
    store: &Store<DB>,
    message: &Message,
    wait: Duration,
) -> Result<bool> {
    let (Kind::Postgres, Some(recall), Guard::Claim(claim)) =
        (DB::KIND, &message.recall, &message.guard)
    else {
        return Ok(false);
    };
    let mut connection = store.transaction(Purpose::Call, wait).await?;
    let mut reply = None;
    // A pooler may prepare a statement on one server connection, and run it on another.
    if connection.keeps_statements() {
        let read = replies::with_durable_claim(&mut connection, claim.digest);
        if let Ok(Ok(found)) = timeout(GLANCE, read).await {
            reply = found.and_then(|found| found.reply_to(claim.fingerprint, recall.fingerprint));
            // Only so that it counts as ready for another call, where connections are reused.
            connection.put_off_fence();
        }
    }
    message.state.note_call(reply.is_some());
    let hand_over = |reply: Vec<u8>| *recall.cell.lock() = Arc::new(reply.into());
    Ok(reply.map(hand_over).is_some())
}

//! The guard's look at what was stored with the claims that it ran into.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::db::Connection;
use crate::identity::{Digest, Fingerprint, Guard, SharedReply};
use crate::store::Message;
use crate::tables::replies;
use crate::{Backend, Result};

/// Hands each of `messages` that asks for it the reply to its claim: the stored one if the claim is
/// `taken`, or else the one that an earlier of them is about to make.
///
/// The same statement reads those claims' fingerprints, which it returns in place of their digests.
pub(super) async fn recall<DB: Backend>(
    connection: &mut Connection<DB>,
    messages: &[Arc<Message>],
    taken: &mut Vec<Digest>,
) -> Result<Vec<(Digest, Option<Fingerprint>)>> {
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
        if let Some((request, bytes)) = claim.reply
            && let Some((fingerprint, reply)) = shared.get(&(claim.digest, request))
            && *fingerprint == claim.fingerprint
        {
            let _ = reply.set(bytes);
        }
        (claim.digest, claim.fingerprint)
    };
    Ok(found.into_iter().map(hand_out).collect())
}

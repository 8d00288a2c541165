//! One request, from its key to its response.

use bytes::Bytes;
use http::{HeaderMap, Method, Response, Uri};
use idem_runtime::{Backend, Reply, Slot, StableKey, Store};
use tracing::Instrument;
use uuid::Uuid;

use super::fingerprint::fingerprint;
use super::{Keyed, Problem, StoredResponse, transient};

pub(crate) struct Exchange {
    key: Option<String>,
    fingerprint: String,
}

impl Exchange {
    pub(crate) fn new(
        key: Option<String>,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Self, Problem> {
        let fingerprint = fingerprint(method, uri, headers, body)?;
        Ok(Self { key, fingerprint })
    }

    /// Two equal requests without a key are two requests, so theirs is random.
    pub(crate) fn make_up_missing_key(&mut self) {
        self.key.get_or_insert_with(|| Uuid::new_v4().to_string());
    }

    /// The response, or the handler's error for [`Problem::of`] to judge.
    pub(crate) async fn run<DB, T, Fut, E>(
        self,
        store: &Store<DB>,
        caller: impl StableKey,
        body: T,
        handler: impl FnOnce(Slot<DB>, Keyed<T>) -> Fut,
    ) -> Result<Response<Bytes>, E>
    where
        DB: Backend,
        Fut: Future<Output = Result<Reply<StoredResponse>, E>> + Send + 'static,
        E: Send + 'static,
    {
        let Some(key) = self.key else {
            return Ok(Problem::KeyMissing.response());
        };
        let request = Keyed::new(caller, key, body);
        let Some(owner) = request.key.key_text() else {
            let why = "the id given to `caller` is absent, blank or a placeholder such as 0, so callers could \
                       share responses; if that is a real id, pass it with a prefix, as in `user:0`";
            return Ok(Problem::internal(&why).response());
        };
        // With its owner in it, no caller gets another's response even from a handler keyed on something else.
        let slot = store
            .slot()
            .verifying(format!("{} {owner}", self.fingerprint));
        let work = transient::catch(handler(slot, request));
        Ok(match tokio::spawn(work.in_current_span()).await {
            Ok((Ok(Reply::Applied(response)), _)) => response.first(),
            Ok((Ok(Reply::Replayed(response)), _)) => response.replayed(),
            Ok((Ok(Reply::Forgotten), _)) => Problem::Forgotten.response(),
            Ok((Err(_), Some(transient))) => transient,
            Ok((Err(error), None)) => return Err(error),
            Err(panic) => Problem::internal(&panic).response(),
        })
    }
}

//! Settling a late redelivery by asking the provider, in place of an operator.

use super::key::Derived;
use super::{OutboundKey, Step};
use crate::flow::Use;
use crate::{Backend, Error, ErrorKind, Tx};

/// What to do about one outbound call. See [`Tx::reconcile`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Reconciled<T> {
    /// Make the call, with this key.
    Call(OutboundKey),
    /// An earlier delivery made it, with this result.
    Done(T),
}

impl<DB: Backend> Tx<DB> {
    /// Like [`outbound_key`](Self::outbound_key), for a provider that can be asked about a call
    /// whose key it has forgotten.
    ///
    /// Where `outbound_key` would refuse a late redelivery, this gives the key to `find`, which
    /// returns what the earlier call created, or `None` if it never took effect. Store the key with
    /// what you create, as a reference or as metadata, so that it can be found.
    ///
    /// ```
    /// # use idem_runtime::{Backend, Error, OutboundKey, Reconciled, Tx};
    /// # async fn find_charge(key: OutboundKey) -> Result<Option<u64>, Error> { Ok(None) }
    /// # async fn create_charge(key: OutboundKey) -> Result<u64, Error> { Ok(1) }
    /// # async fn example(tx: &mut Tx<impl Backend>) -> Result<(), Error> {
    /// let charge = match tx.reconcile("charge", find_charge).await? {
    ///     Reconciled::Call(key) => create_charge(key).await?,
    ///     Reconciled::Done(charge) => charge,
    /// };
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// The error of `find`, and those of `outbound_key` but for a late redelivery.
    pub async fn reconcile<T, E: From<Error>, F: Future<Output = Result<Option<T>, E>>>(
        &mut self,
        step: impl Step,
        find: impl FnOnce(OutboundKey) -> F,
    ) -> Result<Reconciled<T>, E> {
        let ambient = &self.ambient;
        let derived = Derived::new(ambient, &step)?;
        let is_late = match ambient
            .attempt()
            .permit(ambient.message(), derived.key.as_str())
        {
            Err(refusal) if refusal.kind() != ErrorKind::LateRedelivery => {
                return Err(refusal.into());
            }
            permitted => permitted.is_err(),
        };
        let key = derived.take(ambient, Use::Spent)?;
        let found = if is_late {
            find(key.clone()).await?
        } else {
            None
        };
        Ok(found.map_or(Reconciled::Call(key), Reconciled::Done))
    }
}

//! What a caller should do about an error.

/// The kinds of [`Error`](crate::Error).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The database or a connection to it was not there. A commit may or may not have happened;
    /// the next delivery finds out.
    Unavailable,
    /// Another transaction was in the way: a lock wait ran out, or a deadlock or a serialisation
    /// failure ended this one.
    Busy,
    /// The database refused a statement for another reason.
    Database,
    /// The body ignored an error that ended its transaction, or ended the transaction itself.
    TransactionLost,
    /// A key, entity, version, scope or step is absent, blank or a placeholder such as 0.
    InvalidKey,
    /// Two different messages carry one key or one version.
    KeyConflict,
    /// The provider may have forgotten this message's outbound keys, so a call could repeat its
    /// effect. An operator has to reconcile and release the message.
    LateRedelivery,
    /// The program used idem in a way that cannot be made safe.
    Misuse,
    /// idem's tables are missing, or are of a version that this build cannot use.
    Schema,
    /// The program's handlers would share claims, or lose those that are stored.
    Registration,
}

/// What a handler with `replay` returns. Every variant means that the message's effects have
/// committed, once, and that it is safe to acknowledge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reply<T> {
    /// The body ran and returned this value, which committed with its effects.
    Applied(T),
    /// An earlier delivery returned this value. The body did not run.
    Replayed(T),
    /// An earlier delivery committed, but its value is not to be had: it has been pruned, no longer
    /// decodes, was over 256 KiB, or answered other `verify` fields. The body did not run.
    Forgotten,
}

impl<T> Reply<T> {
    /// The value, whichever delivery made it.
    pub fn value(self) -> Option<T> {
        match self {
            Self::Applied(value) | Self::Replayed(value) => Some(value),
            Self::Forgotten => None,
        }
    }

    /// Transforms the value, keeping the variant.
    pub fn map<U>(self, transform: impl FnOnce(T) -> U) -> Reply<U> {
        match self {
            Self::Applied(value) => Reply::Applied(transform(value)),
            Self::Replayed(value) => Reply::Replayed(transform(value)),
            Self::Forgotten => Reply::Forgotten,
        }
    }
}

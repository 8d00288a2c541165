/// What became of a message. Every variant means that it is safe to acknowledge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome<T> {
    /// The body ran and returned this value, and its transaction committed.
    Applied(T),
    /// An earlier delivery of this message committed. The body did not run.
    Duplicate,
    /// The entity is already at a higher version. The body did not run.
    Stale,
}

impl<T> Outcome<T> {
    /// The body's value, if the body ran.
    pub fn applied(self) -> Option<T> {
        match self {
            Self::Applied(value) => Some(value),
            Self::Duplicate | Self::Stale => None,
        }
    }

    /// Transforms the body's value, keeping the outcome.
    pub fn map<U>(self, transform: impl FnOnce(T) -> U) -> Outcome<U> {
        match self {
            Self::Applied(value) => Outcome::Applied(transform(value)),
            Self::Duplicate => Outcome::Duplicate,
            Self::Stale => Outcome::Stale,
        }
    }
}

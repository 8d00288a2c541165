//! What identifies the messages of a handler, beside its name.

use super::change::Change;
use crate::identity::{Handler, Strategy};
use crate::tables::handlers::Stored;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aspect {
    Crate,
    Key,
    Entity,
    Version,
    Stream,
}

impl Aspect {
    pub(super) fn all_of(handler: &Handler) -> &'static [Self] {
        match handler.strategy {
            Strategy::Versioned => &[
                Self::Crate,
                Self::Key,
                Self::Entity,
                Self::Version,
                Self::Stream,
            ],
            Strategy::DedupTable | Strategy::Natural => &[Self::Crate, Self::Key],
        }
    }

    /// The stored spelling, which is also that of the option.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Crate => "crate",
            Self::Key => "key",
            Self::Entity => "entity",
            Self::Version => "version",
            Self::Stream => "stream",
        }
    }

    pub(super) fn of(self, handler: &Handler) -> &'static str {
        match self {
            Self::Crate => handler.crate_name(),
            Self::Key => handler.key,
            Self::Entity => handler.entity,
            Self::Version => handler.version,
            Self::Stream => handler.stream(),
        }
    }

    /// What `idem_handlers` says, for a handler that only programs on format 1 have registered.
    pub(super) fn in_format_1<'a>(self, known: &'a Stored, handler: &Handler) -> Option<&'a str> {
        match self {
            Self::Crate => Some(&known.crate_name),
            // Those paths say less, so where they agree the handler's own are adopted.
            Self::Key => Some(&*known.key_paths).filter(|paths| *paths != handler.key_paths),
            Self::Stream => Some(&known.stream),
            Self::Entity | Self::Version => None,
        }
    }

    pub(super) fn change(self, handler: &Handler, before: &str) -> Change {
        let (aspect, after) = (self.name(), self.of(handler));
        let warning = match self {
            Self::Crate => format!(
                "crate `{after}` defines it, but this database knows the name from crate `{before}`. If these are \
                 two services, each would ack with no effect the messages that the other handled, and those would \
                 be lost: give this one another `name`. If the handler only moved, nothing is at risk."
            ),
            _ => format!(
                "its {aspect} changed from {before:?} to {after:?}. {} Go back to `{aspect} = {before:?}`{}.",
                self.harm(handler.strategy),
                if self == Self::Stream {
                    ""
                } else {
                    ", unless every message has the same values there as before"
                },
            ),
        };
        Change {
            name: format!("{}: {aspect} {before} -> {after}", handler.name),
            reverse: format!("{}: {aspect} {after} -> {before}", handler.name),
            warning,
        }
    }

    fn harm(self, strategy: Strategy) -> &'static str {
        match (self, strategy) {
            (Self::Key, Strategy::DedupTable) => {
                "Messages that it already handled would apply again, and while both releases run, a message that \
                 reaches both would apply twice. One whose new key equals an old one would be lost."
            }
            (Self::Key, Strategy::Natural) => {
                "Messages would get new outbound keys, so calls that it already made would be made again, and while \
                 both releases run, a message that reaches both would call out twice."
            }
            (Self::Key, Strategy::Versioned) => {
                "A copy of an entity's newest message would fail as a `KeyConflict`, and outbound calls would be \
                 made again under new keys, also while both releases run."
            }
            (Self::Version, _) => {
                "New versions would be compared with stored ones that count something else, so newer messages would \
                 be lost as `Stale`, or old ones would apply again, also while both releases run. Where that is so, \
                 stop the old release and run `idem reset` first."
            }
            _ => {
                "It would not find the stored versions, so old messages would apply again over newer state, and \
                 while both releases run, a message that reaches both would apply twice."
            }
        }
    }
}

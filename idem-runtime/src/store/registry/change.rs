//! A change to what identifies messages, and the option that accepts it.

use crate::identity::Handler;
use crate::tables::identities::History;

/// The aspect under which the option's values are stored.
pub(super) const ACKNOWLEDGE: &str = "acknowledge";

const BETWEEN_CHANGES: &str = "; ";

pub(super) struct Change {
    /// What `acknowledge` has to say. It spells out both sides, so it fits no other change.
    pub(super) name: String,
    /// The name of the same change, as the release on its other side would see it.
    pub(super) reverse: String,
    /// What would be doubled or lost, and how to avoid it.
    pub(super) warning: String,
}

impl Change {
    /// That two handlers have something in common, whichever of them came first.
    pub(super) fn between(shared: &str, [one, other]: [&str; 2], warning: String) -> Self {
        let name = format!("{shared}: {} with {}", one.min(other), one.max(other));
        Self {
            reverse: name.clone(),
            name,
            warning,
        }
    }

    /// Accepting a change accepts its rollback too, whichever release reaches a database first.
    fn is_accepted(&self, handler: &Handler, history: &History) -> bool {
        let mut earlier = history
            .facts
            .iter()
            .filter(|fact| fact.aspect == ACKNOWLEDGE);
        lists(handler.acknowledge, &self.name)
            || earlier.any(|fact| lists(&fact.value, &self.reverse))
    }
}

/// A name may itself hold the separator, so the list is searched rather than split.
fn lists(acknowledge: &str, change: &str) -> bool {
    let delimited = |text| format!("{BETWEEN_CHANGES}{text}{BETWEEN_CHANGES}");
    delimited(acknowledge).contains(&delimited(change))
}

/// Why the handler may not start, unless all of its `changes` are accepted.
pub(super) fn refusal(handler: &Handler, changes: &[Change], history: &History) -> Option<String> {
    let open = changes
        .iter()
        .filter(|change| !change.is_accepted(handler, history));
    let warnings: Vec<_> = open.map(|change| &*change.warning).collect();
    let names: Vec<_> = changes.iter().map(|change| &*change.name).collect();
    (!warnings.is_empty()).then(|| {
        format!(
            "handler {:?}: {} To go ahead all the same, give it `acknowledge = {:?}`",
            handler.name,
            warnings.join(" "),
            names.join(BETWEEN_CHANGES)
        )
    })
}

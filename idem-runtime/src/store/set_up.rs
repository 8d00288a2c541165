//! The application's own statements, which start each of a store's transactions.

use std::fmt::Display;
use std::sync::Arc;

/// They are plain data, so that a batch can tell which calls may share a transaction.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct SetUp(Option<Arc<[Step]>>);

#[derive(Clone, PartialEq)]
pub(crate) struct Step {
    pub(crate) statement: &'static str,
    pub(crate) values: Vec<String>,
}

impl SetUp {
    pub(super) fn then(&self, statement: &'static str, values: &[&(dyn Display + Sync)]) -> Self {
        let values = values.iter().map(ToString::to_string).collect();
        let steps = self.steps().iter().cloned();
        Self(Some(steps.chain([Step { statement, values }]).collect()))
    }

    pub(crate) fn steps(&self) -> &[Step] {
        self.0.as_deref().unwrap_or_default()
    }
}

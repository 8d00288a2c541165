//! What the attribute's expansion names. Not public: the two crates' versions are locked together.

pub use inventory;

pub use crate::call::Call;
pub use crate::fields::private as fields;
pub use crate::flow::{Run, enter};
pub use crate::handler::{Handler, Registration, Strategy};
pub use crate::key::VersionPart;

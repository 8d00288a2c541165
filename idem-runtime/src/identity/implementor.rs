//! Keeps the implementors of a trait from sharing the claims of its default method.

use std::any::type_name;
use std::sync::OnceLock;

/// The type that a method was first called on.
#[derive(Default)]
pub struct Implementor(OnceLock<&'static str>);

impl Implementor {
    /// No type yet.
    #[must_use]
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// Both types' names, if `T` is not the first. A generic type is one type, whatever its arguments.
    pub(super) fn rivals<T: ?Sized>(&self) -> Option<[&'static str; 2]> {
        let name = type_name::<T>();
        let name = name.split_once('<').map_or(name, |(name, _)| name);
        let first = *self.0.get_or_init(|| name);
        (first != name).then_some([first, name])
    }
}

/// Any sized type, which `Self` is not known to be inside a trait.
#[diagnostic::on_unimplemented(
    message = "a trait's default method cannot be a handler",
    label = "every implementor would share this handler's claims",
    note = "once one implementor had handled a message, the others would skip it",
    note = "declare the method with a bare `#[idempotent]` and no body, and annotate each implementation under a `name` of its own"
)]
pub trait OneType {}

#[diagnostic::do_not_recommend]
impl<T> OneType for T {}

/// Compiles only where `T` is one type.
pub fn one_type<T: OneType + ?Sized>() {}

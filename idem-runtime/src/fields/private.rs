//! What the attribute's expansion uses to read fields and to have rustc word type errors.
//!
//! A field travels as `Option<&T>`, which is `None` once its path has met an empty `Option`.
//!
//! A macro cannot see types, so where the treatment depends on one, method lookup chooses: each wrapper
//! here has the method for some types only, and derefs to the wrapper that is to be tried next.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Deref;

use super::StableKey;
use crate::Error;
use crate::key::VersionPart;

/// The text of a part of a key or an entity.
#[must_use]
pub fn key<T: StableKey + ?Sized>(field: Option<&T>) -> Option<Cow<'_, str>> {
    field?.key_text()
}

/// The value of a part of a version.
#[must_use]
pub fn version<T: Version>(field: Option<&T>) -> Option<VersionPart> {
    field?.part()
}

/// An integer, perhaps optional or borrowed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an integer, so it cannot be a version",
    label = "not an integer",
    note = "text sorts \"10\" before \"9\", and times and floats tie, so a newer message would be dropped as stale",
    note = "name a counter that the producer raises with each change; reach into a newtype with `\"version.0\"`"
)]
pub trait Version {
    /// The number, or `None` if it is absent.
    fn part(&self) -> Option<VersionPart>;
}

#[diagnostic::do_not_recommend]
impl<T: Version> Version for Option<T> {
    fn part(&self) -> Option<VersionPart> {
        self.as_ref()?.part()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Version> Version for &T {
    fn part(&self) -> Option<VersionPart> {
        T::part(self)
    }
}

/// Declares a wrapper that falls back on `$next`.
macro_rules! falls_back {
    ($(#[$doc:meta])* $wrapper:ident => $next:ident) => {
        $(#[$doc])*
        pub struct $wrapper<'a, T: ?Sized>($next<'a, T>);

        impl<'a, T: ?Sized> Deref for $wrapper<'a, T> {
            type Target = $next<'a, T>;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    };
}

/// Starts a step along a path: `step(field).inside()` looks into the field if it is an `Option`.
#[must_use]
pub fn step<T: ?Sized>(field: Option<&T>) -> Optional<'_, T> {
    Optional(Field { field })
}

/// Starts to read a field of any type that has a text: `any(field).text()`.
#[must_use]
pub fn any<T: ?Sized>(field: Option<&T>) -> AsKey<'_, T> {
    AsKey(AsDisplay(Field { field }))
}

falls_back! {
    /// A field that may be an `Option`.
    Optional => Field
}

impl<'a, T> Optional<'a, Option<T>> {
    /// What the `Option` holds.
    #[must_use]
    pub fn inside(&self) -> Option<&'a T> {
        self.field?.as_ref()
    }
}

impl<'a, T> Optional<'a, &Option<T>> {
    /// What the borrowed `Option` holds.
    #[must_use]
    pub fn inside(&self) -> Option<&'a T> {
        self.field?.as_ref()
    }
}

falls_back! {
    /// A field that may be a [`StableKey`]. It is tried first, so that `assume_stable` changes no key.
    AsKey => AsDisplay
}

impl<'a, T: StableKey + ?Sized> AsKey<'a, T> {
    /// Its text as a key.
    #[must_use]
    pub fn text(&self) -> Option<Cow<'a, str>> {
        key(self.field)
    }
}

falls_back! {
    /// A field that may be `Display`.
    AsDisplay => Field
}

impl<'a, T: Display + ?Sized> AsDisplay<'a, T> {
    /// Its text as it is displayed.
    #[must_use]
    pub fn text(&self) -> Option<Cow<'a, str>> {
        Some(self.field?.to_string().into())
    }
}

/// The last resort of every lookup.
pub struct Field<'a, T: ?Sized> {
    field: Option<&'a T>,
}

impl<'a, T: ?Sized> Field<'a, T> {
    /// The field itself, which is no `Option`.
    #[must_use]
    pub fn inside(&self) -> Option<&'a T> {
        self.field
    }

    /// Its bytes in lower-case hex.
    #[must_use]
    pub fn text(&self) -> Option<Cow<'a, str>>
    where
        T: DisplayOrBytes,
    {
        Some(hex::encode(self.field?.bytes()).into())
    }
}

/// Bytes. A type that fails this bound has failed the other lookups too, hence the name and the wording.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no text that idem could compare between deliveries",
    label = "neither `Display` nor bytes",
    note = "name the fields inside it, as in `\"price.amount, price.currency\"`, or implement `Display` for it"
)]
pub trait DisplayOrBytes {
    /// The bytes.
    fn bytes(&self) -> &[u8];
}

#[diagnostic::do_not_recommend]
impl<T: AsRef<[u8]> + ?Sized> DisplayOrBytes for T {
    fn bytes(&self) -> &[u8] {
        self.as_ref()
    }
}

/// Takes an alias of `Result` apart.
#[diagnostic::on_unimplemented(
    message = "a handler must return a `Result`, and `{Self}` is not one",
    label = "not a `Result`",
    note = "the claim or the commit can fail, and a caller that is not told would ack a message that was never applied",
    note = "return `Result<{Self}, E>`, where `E` is `anyhow::Error`, `sqlx::Error` or any `From<idem_runtime::Error>`"
)]
pub trait HandlerResult {
    /// What it holds on success.
    type Value;
    /// What it holds on failure.
    type Error;
}

#[diagnostic::do_not_recommend]
impl<T, E> HandlerResult for Result<T, E> {
    type Value = T;
    type Error = E;
}

/// An error type that can hold idem's own errors.
#[diagnostic::on_unimplemented(
    message = "the handler's error type `{Self}` cannot hold an `idem_runtime::Error`",
    label = "its error type lacks `From<idem_runtime::Error>`",
    note = "the claim or the commit can fail, and a caller that is not told would ack a message that was never applied",
    note = "implement `From<idem_runtime::Error>` for it (with thiserror: `Idem(#[from] idem_runtime::Error)`), or return `anyhow::Error` or `sqlx::Error`"
)]
pub trait HandlerError {
    /// Wraps `error`.
    fn from_idem(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<Error>> HandlerError for E {
    fn from_idem(error: Error) -> Self {
        error.into()
    }
}

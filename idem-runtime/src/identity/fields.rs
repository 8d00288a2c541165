//! What the attribute's expansion uses to read fields.
//!
//! A field travels as `Option<&T>`, which is `None` once its path has met an empty `Option`.
//!
//! A macro cannot see types, so where the treatment depends on one, method lookup chooses: each wrapper
//! here has the method for some types only, and derefs to the wrapper that is to be tried next.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Deref;

pub use super::implementor::{Implementor, one_type};
use super::stable_key::VersionField;
use super::{StableKey, VersionPart};

/// The text of a part of a key or an entity.
#[must_use]
pub fn key<T: StableKey + ?Sized>(field: Option<&T>) -> Option<Cow<'_, str>> {
    field?.key_text()
}

/// The value of a part of a version.
#[must_use]
pub fn version<T: VersionField>(field: Option<&T>) -> Option<VersionPart> {
    field?.part()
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

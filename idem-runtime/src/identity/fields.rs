//! What the attribute's expansion uses to read fields.
//!
//! A field travels as `Option<&T>`, which is `None` once its path has met an empty `Option`.
//!
//! A macro cannot see types, so where the treatment depends on one, method lookup chooses: each wrapper
//! here has the method for some types only, and derefs to the wrapper that is to be tried next.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Deref;

use super::content::{Comparable, Content, Json};
pub use super::implementor::{Implementor, one_type};
pub use super::shared::Shared;
use super::time::{TimeField, plausible};
use super::version_field::{VersionField, VersionText};
use super::{StableKey, Version, VersionPart};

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

pub use self::version as unix_time;

/// The value of a part of a version that is written in decimal.
#[must_use]
pub fn digits<T: VersionText + ?Sized>(field: Option<&T>) -> Option<VersionPart> {
    field?.in_base(10)
}

/// The value of a part of a version that is written in hex.
#[must_use]
pub fn hex<T: VersionText + ?Sized>(field: Option<&T>) -> Option<VersionPart> {
    field?.in_base(16)
}

/// The value of a part of a version that is a time.
#[must_use]
pub fn time<T: TimeField + ?Sized>(field: Option<&T>) -> Option<VersionPart> {
    let nanos = field?.nanos()?.and_then(plausible);
    Some(VersionPart(nanos.map(|it| Version::integer(false, it))))
}

/// The field `NAME` of whichever variant an enum is.
#[must_use]
pub fn shared<const NAME: u64, T: Shared<NAME> + ?Sized>(field: Option<&T>) -> Option<&T::Field> {
    field?.field()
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

/// Starts to read a field of any type: `any(field).text()` for an id, `any(field).content()` for `verify`.
#[must_use]
pub fn any<T: ?Sized>(field: Option<&T>) -> AsKey<'_, T> {
    AsKey(AsJson(AsDisplay(AsBytes(Field { field }))))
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
    AsKey => AsJson
}

impl<'a, T: StableKey + ?Sized> AsKey<'a, T> {
    /// Its text as a key.
    #[must_use]
    pub fn text(&self) -> Option<Cow<'a, str>> {
        key(self.field)
    }

    /// The same.
    #[must_use]
    pub fn content(&self) -> Content<'a> {
        Content::Text(self.text())
    }
}

falls_back! {
    /// A field that may be a JSON value.
    AsJson => AsDisplay
}

impl<T: Json> AsJson<'_, T> {
    /// Its text with its maps sorted.
    #[must_use]
    pub fn content(&self) -> Content<'static> {
        Content::of_json(self.field.map(T::value))
    }
}

falls_back! {
    /// A field that may be `Display`.
    AsDisplay => AsBytes
}

impl<'a, T: Display + ?Sized> AsDisplay<'a, T> {
    /// Its text as it is displayed.
    #[must_use]
    pub fn text(&self) -> Option<Cow<'a, str>> {
        Some(self.field?.to_string().into())
    }

    /// The same.
    #[must_use]
    pub fn content(&self) -> Content<'a> {
        Content::Text(self.text())
    }
}

falls_back! {
    /// A field that may be bytes.
    AsBytes => Field
}

impl<'a, T: AsRef<[u8]> + ?Sized> AsBytes<'a, T> {
    /// Its bytes in lower-case hex.
    #[must_use]
    pub fn content(&self) -> Content<'a> {
        Content::Text(self.text())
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

    /// Its serialised form.
    #[must_use]
    pub fn content(&self) -> Content<'a>
    where
        T: Comparable,
    {
        self.field.map_or(Content::Text(None), T::content)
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

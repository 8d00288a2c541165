//! The types that may identify a message.

use std::borrow::Cow;
use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;

use uuid::Uuid;

use super::VersionPart;

/// A type made for ids: its values can be the `key` or the `entity` of a handler.
///
/// Strings, integers and [`Uuid`] implement it, and so do references, smart pointers and `Option`s of
/// them. Floats, booleans, bytes, times and JSON values do not, since none of them names a message.
///
/// Keys are compared as text, so `42u32`, `42i64` and `"42"` are one key, and a `Uuid` equals its
/// lower-case hyphenated form. A newtype derives the trait, and has the key of the value inside:
///
/// ```
/// use idem_runtime::StableKey;
///
/// #[derive(StableKey)]
/// struct OrderId(u64);
///
/// assert_eq!(OrderId(42).key_text(), "42".key_text());
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a type made for ids, so it cannot identify a message",
    label = "not a string, an integer or a `Uuid`",
    note = "digests, bytes, floats, bools, times, JSON values and whole messages can differ between two copies of a message, which then applies twice, or agree between two messages, of which one is lost",
    note = "name the id field that the producer set; for an id type of your own, add `#[derive(StableKey)]`; for one from another crate, add `assume_stable = \"why it is an id\"`"
)]
pub trait StableKey {
    /// The id as text, or `None` if it is absent, which fails the call.
    ///
    /// Stored claims are derived from this text. If it changes between releases of your program, every
    /// message that was handled before counts as new.
    fn key_text(&self) -> Option<Cow<'_, str>>;
}

#[diagnostic::do_not_recommend]
impl StableKey for str {
    fn key_text(&self) -> Option<Cow<'_, str>> {
        Some(Cow::Borrowed(self))
    }
}

#[diagnostic::do_not_recommend]
impl StableKey for String {
    fn key_text(&self) -> Option<Cow<'_, str>> {
        Some(Cow::Borrowed(self))
    }
}

#[diagnostic::do_not_recommend]
impl<T: StableKey> StableKey for Option<T> {
    fn key_text(&self) -> Option<Cow<'_, str>> {
        self.as_ref()?.key_text()
    }
}

#[diagnostic::do_not_recommend]
impl<T: StableKey + ToOwned + ?Sized> StableKey for Cow<'_, T> {
    fn key_text(&self) -> Option<Cow<'_, str>> {
        T::key_text(self)
    }
}

macro_rules! by_pointee {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: StableKey + ?Sized> StableKey for $pointer {
            fn key_text(&self) -> Option<Cow<'_, str>> {
                T::key_text(self)
            }
        }
    )*};
}

by_pointee!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

macro_rules! by_display {
    ($($id:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl StableKey for $id {
            fn key_text(&self) -> Option<Cow<'_, str>> {
                Some(Cow::Owned(self.to_string()))
            }
        }
    )*};
}

by_display!(Uuid);

/// An integer, perhaps optional or borrowed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an integer, so it cannot be a version",
    label = "not an integer",
    note = "text sorts \"10\" before \"9\", and times and floats tie, so a newer message would be dropped as stale",
    note = "name a counter that the producer raises with each change; reach into a newtype with `\"version.0\"`"
)]
pub trait VersionField {
    /// The number, or `None` if it is absent.
    fn part(&self) -> Option<VersionPart>;
}

#[diagnostic::do_not_recommend]
impl<T: VersionField> VersionField for Option<T> {
    fn part(&self) -> Option<VersionPart> {
        self.as_ref()?.part()
    }
}

#[diagnostic::do_not_recommend]
impl<T: VersionField> VersionField for &T {
    fn part(&self) -> Option<VersionPart> {
        T::part(self)
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        by_display!($integer, NonZero<$integer>);

        #[diagnostic::do_not_recommend]
        impl VersionField for $integer {
            fn part(&self) -> Option<VersionPart> {
                Some((*self).into())
            }
        }

        #[diagnostic::do_not_recommend]
        impl VersionField for NonZero<$integer> {
            fn part(&self) -> Option<VersionPart> {
                Some(self.get().into())
            }
        }
    )*};
}

integers!(
    u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize
);

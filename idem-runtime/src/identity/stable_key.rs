//! The types that may identify a message.

use std::borrow::Cow;
use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;

use uuid::Uuid;

/// A type made for ids: its values can be the `key` or the `entity` of a handler.
///
/// Strings, integers and [`Uuid`] implement it, and so do references, smart pointers and `Option`s of
/// them. The features `ulid`, `ksuid` and `bson` add those crates' ids.
/// Floats, booleans, bytes, times and JSON values do not, since none of them names a message.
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
    note = "name the id field that the producer set; for an id type of your own, add `#[derive(StableKey)]`; for a ULID, KSUID or ObjectId, turn on idem-runtime's feature `ulid`, `ksuid` or `bson`; for another foreign one, add `assume_stable = \"why it is an id\"`"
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

macro_rules! integers {
    ($($integer:ty),*) => {$(
        by_display!($integer, NonZero<$integer>);
    )*};
}

integers!(
    u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize
);

by_display!(Uuid);

// These had their `Display` text under `assume_stable`, so turning a feature on changes no key.
#[cfg(feature = "bson")]
by_display!(bson::oid::ObjectId);
#[cfg(feature = "ksuid")]
by_display!(svix_ksuid::Ksuid, svix_ksuid::KsuidMs);
#[cfg(feature = "ulid")]
by_display!(ulid::Ulid);

#[cfg(all(test, feature = "bson", feature = "ksuid", feature = "ulid"))]
mod tests {
    use std::fmt::Debug;
    use std::str::FromStr;

    use super::StableKey;
    use crate::identity::looks_unset;

    fn key<T: StableKey + FromStr<Err: Debug>>(text: &str) -> String {
        let id: T = text.parse().unwrap();
        id.key_text().unwrap().into_owned()
    }

    /// Stored claims depend on it, so a new release of one of these crates must not change it.
    #[test]
    fn the_text_of_foreign_ids_is_frozen() {
        let (ulid, object) = ("01ARZ3NDEKTSV4RRFFQ69G5FAV", "507f1f77bcf86cd799439011");
        assert_eq!(key::<ulid::Ulid>(&ulid.to_lowercase()), ulid);
        assert_eq!(key::<bson::oid::ObjectId>(&object.to_uppercase()), object);
        let ksuid = "0ujtsYcgvSTl8PAuAdqWYSMnLOv";
        assert_eq!(key::<svix_ksuid::Ksuid>(ksuid), ksuid);
        assert_eq!(key::<svix_ksuid::KsuidMs>(ksuid), ksuid);
        assert!(looks_unset(&ulid::Ulid::nil().key_text().unwrap()));
    }
}

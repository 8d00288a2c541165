//! The fields that can be a version, and how each is read as numbers.

use std::num::NonZero;

use super::{StableKey, Version};

/// What one path of `version` holds, or why that is no version.
pub struct VersionPart(pub(super) Result<Version, &'static str>);

/// An integer or an array of them, perhaps optional or borrowed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an integer, so it cannot be a version as it is",
    label = "not an integer",
    note = "text sorts \"10\" before \"9\", and floats round, so a newer message would be dropped as stale",
    note = "say how to read it, as in `version = \"sequence as digits\"`, `\"sequencer as hex\"` or `\"updated_at as time\"`; reach into a newtype with `\"version.0\"`"
)]
pub trait VersionField {
    /// The numbers, or `None` if they are absent.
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

/// Not of any integer, since an array of bytes is more likely a hash.
#[diagnostic::do_not_recommend]
impl<const N: usize> VersionField for [u64; N] {
    fn part(&self) -> Option<VersionPart> {
        let numbers = self.iter().map(|&it| Version::integer(false, it.into()));
        numbers.reduce(Version::then).map(Ok).map(VersionPart)
    }
}

macro_rules! integers {
    ($($integer:ty),* => |$value:ident| $version:expr) => {$(
        #[diagnostic::do_not_recommend]
        impl VersionField for $integer {
            #[allow(clippy::cast_lossless, clippy::unnecessary_cast, reason = "one cast for every width")]
            fn part(&self) -> Option<VersionPart> {
                let $value = *self;
                Some(VersionPart(Ok($version)))
            }
        }

        #[diagnostic::do_not_recommend]
        impl VersionField for NonZero<$integer> {
            fn part(&self) -> Option<VersionPart> {
                self.get().part()
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, u128, usize => |value| Version::integer(false, value as u128));
integers!(i8, i16, i32, i64, i128, isize => |value| Version::integer(value < 0, value.unsigned_abs() as u128));

/// A string, perhaps optional, borrowed or in a newtype.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a string, so it cannot be read as digits",
    label = "not a string",
    note = "name the string inside it, as in `\"sequence.0 as digits\"`"
)]
pub trait VersionText {
    /// Its value in base 10 or 16, or `None` if it is absent.
    fn in_base(&self, radix: u32) -> Option<VersionPart>;
}

#[diagnostic::do_not_recommend]
impl<T: StableKey + ?Sized> VersionText for T {
    fn in_base(&self, radix: u32) -> Option<VersionPart> {
        let text = self.key_text()?;
        let (digits, problem) = match (radix, text.trim()) {
            (16, text) => (
                Version::after_0x(text).unwrap_or(text),
                "is not 1 to 128 hex digits",
            ),
            (_, text) => (text, "is not 1 to 128 decimal digits"),
        };
        let version = Version::of_digits(false, digits, radix).filter(|_| digits.len() <= 128);
        Some(VersionPart(version.ok_or(problem)))
    }
}

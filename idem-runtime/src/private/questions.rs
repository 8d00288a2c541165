//! The checks that need types. As in `argument`, method lookup answers: the method that exists for the
//! refused types has a bound that never holds, and the others fall back on one without it.

#![allow(clippy::unused_self, reason = "the methods must be alike")]

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use crate::{Outcome, Reply, StableKey};

/// A type that derives `StableKey` and is named like something that is no id.
pub trait Suspect {}

impl<T: Suspect> Suspect for Option<T> {}
impl<T: Suspect + ?Sized> Suspect for &T {}
impl<T: Suspect + ?Sized> Suspect for &mut T {}
impl<T: Suspect + ?Sized> Suspect for Box<T> {}
impl<T: Suspect + ?Sized> Suspect for Rc<T> {}
impl<T: Suspect + ?Sized> Suspect for Arc<T> {}
impl<T: Suspect + ToOwned + ?Sized> Suspect for Cow<'_, T> {}

/// Nothing implements this. It exists for its message.
#[diagnostic::on_unimplemented(
    message = "this value's type is named like a hash, a payload, a time or a value of one delivery, so it is no id",
    label = "this is `{Self}`",
    note = "such a value can differ between two copies of a message, which then acts twice, or agree between two messages, of which one is lost",
    note = "use an id that the producer set; if this is the same on every copy and sound here, add `assume_stable = \"why\"`"
)]
pub trait NamedLikeAnId {}

/// A part of a key, an entity or a step, which is refused if it is [`Suspect`].
pub struct Vet<'a, T: ?Sized>(pub Sound<'a, T>);

/// A part that is not.
pub struct Sound<'a, T: ?Sized>(pub Option<&'a T>);

impl<'a, T: ?Sized> Deref for Vet<'a, T> {
    type Target = Sound<'a, T>;

    fn deref(&self) -> &Sound<'a, T> {
        &self.0
    }
}

impl<'a, T: Suspect + ?Sized> Vet<'a, T> {
    /// Never compiles.
    #[must_use]
    pub fn key_text(&self) -> Option<Cow<'a, str>>
    where
        T: NamedLikeAnId,
    {
        None
    }

    /// Never compiles.
    #[must_use]
    pub fn part(&self) -> &'a T
    where
        T: NamedLikeAnId,
    {
        self.0.part()
    }
}

impl<'a, T: ?Sized> Sound<'a, T> {
    /// Its text as a key.
    #[must_use]
    pub fn key_text(&self) -> Option<Cow<'a, str>>
    where
        T: StableKey,
    {
        self.0?.key_text()
    }

    /// The part itself.
    ///
    /// # Panics
    ///
    /// If it is absent, which only a field of the message can be.
    #[must_use]
    pub fn part(&self) -> &'a T {
        self.0.expect("a step's part is given as it is")
    }
}

/// Nothing implements this. It exists for its message.
#[diagnostic::on_unimplemented(
    message = "this handler would be keyed on a hash, a random value, the clock or a value of one delivery",
    label = "this may differ between two copies of the message",
    note = "a copy would then be applied again; and of two messages with one hash, one would be lost",
    note = "pass an id that the producer set; if this is sound, add `assume_safe = \"why\"` to the calling handler"
)]
pub trait SameOnEveryDelivery {}

/// What only a handler returns.
pub trait OfHandler {}

impl<T, E> OfHandler for Result<Outcome<T>, E> {}
impl<T, E> OfHandler for Result<Reply<T>, E> {}

/// Stands for the type that a call returned, which is asked about once the whole body has been inferred.
pub struct Returned<R>(PhantomData<fn() -> R>);

/// Answers for a call that is no handler's.
pub struct OfHelper;

impl<R> Returned<R> {
    /// For a type that [`by`](Self::by) is yet to show.
    #[must_use]
    pub fn unknown() -> Self {
        Self(PhantomData)
    }

    /// Gives `result` back.
    pub fn by(self, result: R) -> R {
        result
    }
}

impl<R> Clone for Returned<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Returned<R> {}

impl<R> Deref for Returned<R> {
    type Target = OfHelper;

    fn deref(&self) -> &OfHelper {
        &OfHelper
    }
}

impl<R: OfHandler> Returned<R> {
    /// Never compiles.
    pub fn unless_handler(&self)
    where
        R: SameOnEveryDelivery,
    {
    }
}

impl OfHelper {
    /// A helper may take anything.
    pub fn unless_handler(&self) {}
}

//! Keeping a handler's arguments, for a body that has to run again.
//!
//! A macro cannot see types, so method lookup finds out what each can do: `Probe` has a method
//! for some types only, and derefs to `Fallback`, which has it for all.

#![allow(
    clippy::unused_self,
    clippy::unnecessary_wraps,
    reason = "the methods must be alike"
)]

use std::fmt::Debug;
use std::marker::PhantomData;
use std::mem::needs_drop;
use std::ops::Deref;

use crate::flow::Repeat;

/// Asks what a value's type can do.
pub struct Probe<T>(Fallback<T>);

/// Answers for the types that cannot.
pub struct Fallback<T>(PhantomData<fn(T) -> T>);

/// A probe for the type of `_value`.
pub fn probe<T>(_value: &T) -> Probe<T> {
    probe_type()
}

/// A probe for `T`.
#[must_use]
pub fn probe_type<T>() -> Probe<T> {
    Probe(Fallback(PhantomData))
}

impl<T> Deref for Probe<T> {
    type Target = Fallback<T>;

    fn deref(&self) -> &Fallback<T> {
        &self.0
    }
}

impl<T: Clone> Probe<T> {
    /// How to copy it.
    #[must_use]
    pub fn cloner(&self) -> Option<fn(&T) -> T> {
        Some(T::clone)
    }
}

impl<T: PartialEq> Probe<T> {
    /// How to compare two.
    #[must_use]
    pub fn equals(&self) -> Option<fn(&T, &T) -> bool> {
        Some(T::eq)
    }
}

impl<T: Debug> Probe<T> {
    /// How to show it.
    #[must_use]
    pub fn shows(&self) -> Option<fn(&T) -> String> {
        Some(|value| format!("{value:#?}"))
    }
}

impl<T> Fallback<T> {
    /// It is not `PartialEq`.
    #[must_use]
    pub fn equals(&self) -> Option<fn(&T, &T) -> bool> {
        None
    }

    /// It is not `Debug`.
    #[must_use]
    pub fn shows(&self) -> Option<fn(&T) -> String> {
        None
    }

    /// It is not `Clone`.
    #[must_use]
    pub fn cloner(&self) -> Option<fn(&T) -> T> {
        None
    }
}

/// An argument that the body takes by value.
pub struct Argument<T> {
    value: Option<T>,
    cloner: Option<fn(&T) -> T>,
}

impl Repeat {
    /// Keeps one more argument, and counts what it takes to repeat.
    pub fn keep<T>(&mut self, cloner: Option<fn(&T) -> T>, value: T) -> Argument<T> {
        let own = match cloner {
            None => Self::Never,
            Some(_) if needs_drop::<T>() => Self::ByCloning,
            Some(_) => Self::Free,
        };
        *self = own.max(*self);
        Argument {
            value: Some(value),
            cloner,
        }
    }
}

impl<T> Argument<T> {
    /// The value, or a copy of it if the body `may_repeat`.
    ///
    /// # Panics
    ///
    /// If it was already given away.
    pub fn get(&mut self, may_repeat: bool) -> T {
        let value = match self.cloner.filter(|_| may_repeat) {
            Some(clone) => self.value.as_ref().map(clone),
            None => self.value.take(),
        };
        value.expect("a body runs again only with its arguments")
    }
}

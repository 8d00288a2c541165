//! What `verify` compares of one field.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use serde::Serialize;
use serde_json::{Value, json};

use super::canonical;

/// A field's value as text, which is `None` if the field is absent.
pub enum Content<'a> {
    /// The text that format 1 has, if it took the type at all.
    Text(Option<Cow<'a, str>>),
    /// JSON that format 1 printed in its order of arrival, so that its fingerprint says nothing about this one.
    Reordered(Option<String>),
    /// Its `Serialize` failed.
    Unreadable,
}

impl Content<'_> {
    pub(super) fn of_json(value: Option<&Value>) -> Self {
        // Any crate of the program can turn on serde_json's `preserve_order`.
        static KEEPS_ORDER: LazyLock<bool> =
            LazyLock::new(|| json!({"b": 0, "a": 0}).to_string().starts_with("{\"b"));
        if !*KEEPS_ORDER {
            return Self::Text(value.map(|value| value.to_string().into()));
        }
        Self::Reordered(value.cloned().map(|mut value| {
            value.sort_all_objects();
            value.to_string()
        }))
    }
}

/// A `Value`, which is `Display` but may print its maps in any order.
pub trait Json {
    /// The value.
    fn value(&self) -> &Value;
}

impl Json for Value {
    fn value(&self) -> &Value {
        self
    }
}

macro_rules! by_pointee {
    ($($pointer:ty),*) => {$(
        impl<T: Json> Json for $pointer {
            fn value(&self) -> &Value {
                T::value(self)
            }
        }
    )*};
}

by_pointee!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

/// `Serialize`. A type that fails this bound has failed the other lookups too, hence the name and the wording.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has nothing that idem could compare between deliveries",
    label = "neither `Serialize`, `Display` nor bytes",
    note = "add `#[derive(serde::Serialize)]` to it, or name the fields inside it, as in `\"price.amount, price.currency\"`"
)]
pub trait Comparable {
    /// Its canonical text.
    fn content(&self) -> Content<'static>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> Comparable for T {
    fn content(&self) -> Content<'static> {
        canonical::text(self).map_or(Content::Unreadable, |text| Content::Text(Some(text.into())))
    }
}

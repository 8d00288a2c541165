//! A staged row's values. They stay unencoded until the flush, since sqlx cannot join arguments.

use std::any::Any;
use std::hash::DefaultHasher;
use std::mem::needs_drop;

use sqlx::error::BoxDynError;
use sqlx::{Arguments, Encode, Type};

use crate::Backend;

/// Has rustc point at a value that is borrowed.
pub fn owned<T: Send + 'static>(value: T) -> T {
    value
}

/// A list of the form `(first, (second, ()))`.
#[diagnostic::on_unimplemented(
    message = "sqlx cannot bind one of these values on `{DB}`",
    note = "a staged value needs `sqlx::Encode` and `sqlx::Type`, as one given to `.bind(..)` does"
)]
pub trait Values<DB: Backend>: Any + Send {
    fn bind(&self, index: usize, arguments: &mut DB::Arguments) -> Result<(), BoxDynError>;
    fn hash(&self, index: usize, hasher: &mut DefaultHasher);
    /// About how many bytes they take.
    fn size(&self) -> usize;
}

#[diagnostic::do_not_recommend]
impl<DB: Backend> Values<DB> for () {
    fn bind(&self, _: usize, _: &mut DB::Arguments) -> Result<(), BoxDynError> {
        unreachable!("the macro counts the values")
    }

    fn hash(&self, _: usize, _: &mut DefaultHasher) {}

    fn size(&self) -> usize {
        0
    }
}

#[diagnostic::do_not_recommend]
impl<DB: Backend, T, Rest: Values<DB>> Values<DB> for (T, Rest)
where
    T: for<'q> Encode<'q, DB> + Type<DB> + Send + 'static,
{
    fn bind(&self, index: usize, arguments: &mut DB::Arguments) -> Result<(), BoxDynError> {
        match index.checked_sub(1) {
            Some(index) => self.1.bind(index, arguments),
            None => arguments.add(&self.0),
        }
    }

    fn hash(&self, index: usize, hasher: &mut DefaultHasher) {
        match index.checked_sub(1) {
            Some(index) => self.1.hash(index, hasher),
            None => DB::hash_value(&self.0, hasher),
        }
    }

    fn size(&self) -> usize {
        let held = if needs_drop::<T>() {
            DB::size_of_value(&self.0)
        } else {
            0
        };
        size_of::<T>() + held + self.1.size()
    }
}

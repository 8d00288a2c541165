//! Fields that the variants of an enum have in common.

use std::rc::Rc;
use std::sync::Arc;

/// An enum whose variants share a field. `NAME` is a number that the macros make of the field's name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say that its variants share the field after `*`",
    label = "not a shared field",
    note = "put `#[derive(idem_runtime::SharedFields)]` on the enum, and list the field with its type, as in `#[shared(event_id: String)]`"
)]
pub trait Shared<const NAME: u64> {
    /// The field's type.
    type Field: ?Sized;

    /// The field, or `None` for a variant that has no fields.
    fn field(&self) -> Option<&Self::Field>;
}

macro_rules! by_pointee {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<const NAME: u64, T: Shared<NAME> + ?Sized> Shared<NAME> for $pointer {
            type Field = T::Field;

            fn field(&self) -> Option<&T::Field> {
                T::field(self)
            }
        }
    )*};
}

by_pointee!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

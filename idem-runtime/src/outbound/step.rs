use std::borrow::Cow;

use crate::StableKey;

/// Which of a handler's outbound calls a key is for: a label, such as `"charge"`, or a tuple of up
/// to four labels and ids, such as `("refund", line.id)`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot name an outbound step",
    note = "a step must be the same on every delivery: use a label, or a tuple such as `(\"refund\", line.id)`"
)]
pub trait Step: Parts {}

impl<T: Parts + ?Sized> Step for T {}

pub trait Parts {
    fn parts(&self) -> Vec<Option<Cow<'_, str>>>;
}

impl Parts for str {
    fn parts(&self) -> Vec<Option<Cow<'_, str>>> {
        vec![Some(self.into())]
    }
}

impl Parts for String {
    fn parts(&self) -> Vec<Option<Cow<'_, str>>> {
        self.as_str().parts()
    }
}

impl<T: Parts + ?Sized> Parts for &T {
    fn parts(&self) -> Vec<Option<Cow<'_, str>>> {
        (**self).parts()
    }
}

macro_rules! tuple_steps {
    ($(($($part:ident . $index:tt),*))*) => {$(
        impl<$($part: StableKey),*> Parts for ($($part,)*) {
            fn parts(&self) -> Vec<Option<Cow<'_, str>>> {
                vec![$(self.$index.key_text()),*]
            }
        }
    )*};
}

tuple_steps!((A.0, B.1)(A.0, B.1, C.2)(A.0, B.1, C.2, D.3));

//! Gives positions and receipts their own compile error when they are used as keys.

/// Nothing implements this. It exists for its message.
#[diagnostic::on_unimplemented(
    message = "a broker's position or receipt cannot be an idempotency key",
    label = "this names one delivery, not the message",
    note = "a producer's resend, a redelivery or a redrive gets a new one, so the copy would be applied again",
    note = "use an id that the producer put in the message, such as `event_id`"
)]
pub trait SameOnEveryDelivery {}

/// Implements `StableKey` under a bound that never holds, so that rustc reports that bound.
macro_rules! never_a_key {
    ($type:ty) => {
        #[doc(hidden)]
        impl idem_runtime::StableKey for $type
        where
            // The lifetime keeps rustc from rejecting the bound here, at the definition.
            for<'a> &'a $type: $crate::not_a_key::SameOnEveryDelivery,
        {
            fn key_text(&self) -> Option<std::borrow::Cow<'_, str>> {
                None
            }
        }
    };
}

pub(crate) use never_a_key;

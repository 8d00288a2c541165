//! What the programs have in common. Their handlers are registered without being called.

/// Declares handlers that do nothing, as `function(MessageType): [options];`, and a `main` that starts
/// on the database at the URL it is given.
macro_rules! service {
    ($($function:ident($message:ident): [$($option:tt)*];)*) => {
        $(
            #[expect(dead_code)]
            struct $message { id: u8, source: u8, sku: u8, depot: u8, order_id: u8, epoch: u8, seq: u8 }

            #[expect(dead_code)]
            #[idem_runtime::idempotent($($option)*)]
            async fn $function(_tx: &mut idem_runtime::Tx<sqlx::Sqlite>, event: &$message) -> sqlx::Result<()> {
                Ok(())
            }
        )*

        fn main() -> anyhow::Result<()> {
            idem_support::database::open_and_prune(&std::env::args().nth(1).expect("a database URL"))
        }
    };
}

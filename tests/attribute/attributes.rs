//! The attribute among other attributes and macros.

use idem_runtime::Outcome::{Applied, Duplicate};
use idem_runtime::{Tx, idempotent};
use sqlx::Sqlite;

use crate::{Event, event, open, record};

fn current_span() -> Option<&'static str> {
    Some(tracing::Span::current().metadata()?.name())
}

#[tokio::test]
async fn instrument_works_above_and_below() {
    #[tracing::instrument(skip(tx), fields(id = %event.id), err)]
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn above(tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<Option<&'static str>> {
        record(tx, "above").await?;
        Ok(current_span())
    }
    #[idempotent(key = "id", strategy = "dedup_table")]
    #[tracing::instrument(skip(tx), fields(id = %event.id), ret, err)]
    async fn below(tx: &mut Tx<Sqlite>, event: Event) -> sqlx::Result<Option<&'static str>> {
        record(tx, "below").await?;
        Ok(current_span())
    }

    // Global, because another test's thread could otherwise cache idem's span as disabled.
    tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
    let (db, store) = open().await;
    assert_eq!(
        above(&store, &event("a")).await.unwrap(),
        Applied(Some("above"))
    );
    assert_eq!(
        below(&store, event("a")).await.unwrap(),
        Applied(Some("below"))
    );
    assert_eq!(above(&store, &event("a")).await.unwrap(), Duplicate);
    assert_eq!(below(&store, event("a")).await.unwrap(), Duplicate);
    assert_eq!(db.effects().await, ["above", "below"]);
}

#[tokio::test]
async fn instrument_needs_no_skip() {
    #[tracing::instrument]
    #[idempotent(key = "id", strategy = "natural")]
    async fn bare_above(tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<()> {
        record(tx, "bare").await
    }
    #[idempotent(key = "id", strategy = "natural")]
    #[tracing::instrument]
    async fn bare_below(tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<()> {
        record(tx, "bare").await
    }

    let (_db, store) = open().await;
    assert_eq!(bare_above(&store, &event("a")).await.unwrap(), Applied(()));
    assert_eq!(bare_below(&store, &event("a")).await.unwrap(), Applied(()));
}

#[tokio::test]
async fn lint_levels_reach_the_body() {
    #[idempotent(key = "id", strategy = "natural")]
    #[expect(unused_variables)]
    async fn outer(tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<()> {
        Ok(())
    }
    #[idempotent(key = "id", strategy = "natural")]
    async fn inner(_tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<i64> {
        #![expect(unused_mut)]
        const FEE: i64 = 1;
        let mut amount = event.amount;
        Ok(amount + FEE)
    }

    let (_db, store) = open().await;
    assert_eq!(outer(&store, &event("a")).await.unwrap(), Applied(()));
    assert_eq!(inner(&store, &event("a")).await.unwrap(), Applied(11));
}

#[tokio::test]
async fn a_macro_can_write_handlers() {
    macro_rules! handler {
        ($name:ident, $key:literal, $tx:ident: $tx_type:ty, $event:ident: $message:ty, $returns:ty, $body:block) => {
            #[idempotent(key = $key, strategy = "dedup_table")]
            async fn $name($tx: $tx_type, $event: $message) -> $returns $body
        };
    }
    handler!(generated, "id", tx: &mut Tx<Sqlite>, message: Event, sqlx::Result<()>, { record(tx, &message.id).await });

    let (db, store) = open().await;
    assert_eq!(generated(&store, event("a")).await.unwrap(), Applied(()));
    assert_eq!(generated(&store, event("a")).await.unwrap(), Duplicate);
    assert_eq!(db.effects().await, ["a"]);
}

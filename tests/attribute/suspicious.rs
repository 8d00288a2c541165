//! Handlers that resemble the mistakes in `tests/ui`, are sound, and must compile. Many more spellings
//! are tried in idem-macros' own tests, which need no compiler run.

use idem_runtime::Outcome::{Applied, Duplicate};
use idem_runtime::{StableKey, Tx, idempotent};
use sqlx::{Sqlite, SqlitePool};
use uuid::Uuid;

use crate::{Event, event, open};

#[derive(Default)]
struct Ids {
    id: u8,
    hashtag_id: u8,
    shard_id: u8,
    payload_id: u8,
    carbon_offset_id: u8,
    time_entry_id: u8,
    delivery_id: u8,
    receipt_id: u8,
    billing_date: u8,
    r#type: u8,
}

#[derive(Default)]
struct Wrapped {
    payload: Ids,
    body: Ids,
    digest: Ids,
    payload_hash: u8,
    created_at: u8,
}

#[tokio::test]
async fn names_are_judged_by_whole_words() {
    #[idempotent(
        key = "body.hashtag_id, body.shard_id, body.payload_id, body.carbon_offset_id, body.time_entry_id,
               body.delivery_id, body.receipt_id, body.billing_date, body.type, payload.id, digest.id",
        verify = "payload_hash, created_at",
        strategy = "dedup_table"
    )]
    async fn named(_: &mut Tx<Sqlite>, _: &Wrapped) -> sqlx::Result<()> {
        Ok(())
    }

    let (_db, store) = open().await;
    let mut message = Wrapped::default();
    message.payload.id = 1;
    assert_eq!(named(&store, &message).await.unwrap(), Applied(()));
    assert_eq!(named(&store, &message).await.unwrap(), Duplicate);
}

#[tokio::test]
async fn random_values_clocks_and_pools_have_sound_uses() {
    #[idempotent(key = "id", strategy = "natural")]
    async fn request(
        tx: &mut Tx<Sqlite>,
        event: &Event,
        pool: &SqlitePool,
    ) -> anyhow::Result<String> {
        let key = Uuid::new_v4().to_string();
        let request = reqwest::Client::new()
            .post("http://payments.invalid/")
            .header("X-Request-Id", key);
        let lines = [(event.amount, std::time::Instant::now())];
        let key = tx.outbound_key(("refund", lines[0].0))?;
        let request = request.header("Idempotency-Key", key.as_ref()).build()?;
        sqlx::query("SELECT replace('delete from', 'a', 'b')")
            .fetch_one(pool)
            .await?;
        Ok(request.headers()["Idempotency-Key"].to_str()?.to_owned())
    }

    let (_db, store) = open().await;
    let first = request(&store, &event("a"), store.pool()).await.unwrap();
    assert_eq!(
        request(&store, &event("a"), store.pool()).await.unwrap(),
        first
    );
}

#[tokio::test]
async fn a_helper_may_take_a_hash() {
    fn content_hash(text: &str) -> String {
        text.len().to_string()
    }

    /// Its type is only inferred after the call.
    async fn echo<T: std::str::FromStr>(tx: &mut Tx<Sqlite>, text: &str) -> sqlx::Result<T> {
        let query = sqlx::query_scalar("SELECT ?").bind(text);
        let text: String = query.fetch_one(tx).await?;
        text.parse().map_err(|_| sqlx::Error::RowNotFound)
    }

    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn hashing(tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<Vec<u8>> {
        let mut lengths = Vec::new();
        for text in ["a", &event.id] {
            lengths.push(echo(tx, &content_hash(text)).await?);
        }
        Ok(lengths)
    }

    let (_db, store) = open().await;
    let lengths = hashing(&store, &event("abc")).await.unwrap();
    assert_eq!(lengths, Applied(vec![1, 3]));
}

#[tokio::test]
async fn a_type_named_like_a_hash_can_be_vouched_for() {
    #[derive(StableKey)]
    struct TxHash(String);

    #[idempotent(key = "id", strategy = "dedup_table", assume_stable = "the chain's id")]
    async fn mined(tx: &mut Tx<Sqlite>, id: &TxHash) -> sqlx::Result<String> {
        Ok(tx.outbound_key_as("pay", id)?.into())
    }

    let (_db, store) = open().await;
    let id = TxHash("0xab".into());
    assert_eq!(mined(&store, &id).await.unwrap(), Applied("0xab".into()));
    assert_eq!(mined(&store, &id).await.unwrap(), Duplicate);
}

/// Each statement passes the check under `natural`, and the database confirms that it was right to.
macro_rules! repeatable {
    ($($name:ident: $sql:literal,)*) => {$(
        #[tokio::test]
        async fn $name() {
            #[idempotent(key = "id", strategy = "natural")]
            async fn $name(tx: &mut Tx<Sqlite>, id: u8) -> sqlx::Result<()> {
                sqlx::raw_sql($sql).execute(&mut *tx).await.map(drop)
            }

            let (db, store) = open().await;
            db.run("CREATE TABLE t (id INT UNIQUE, n INT, state TEXT)").await;
            db.run("INSERT INTO t VALUES (1, 1, 'open'), (2, 2, 'open')").await;
            let rows = || db.run("SELECT * FROM t ORDER BY id");
            let before = rows().await;
            $name(&store, 1).await.unwrap();
            let once = rows().await;
            $name(&store, 1).await.unwrap();
            assert_ne!(once, before);
            assert_eq!(rows().await, once);
        }
    )*};
}

repeatable! {
    setting_a_constant: "UPDATE t SET state = 'n = n + 1'",
    raising_to_a_maximum: "UPDATE t SET n = MAX(n, 4 + 1)",
    computing_from_other_columns: "UPDATE t SET n = id * 2 + 1",
    setting_a_bit: "UPDATE t SET n = n | 4",
    choosing_by_arithmetic: "UPDATE t SET n = CASE WHEN n + 1 < 9 THEN 9 ELSE n END",
    adding_to_another_row: "UPDATE t SET n = (SELECT n + 5 FROM t WHERE id = 2) WHERE id = 1",
    adding_under_a_guard: "UPDATE t SET n = n + 1, state = 'paid' WHERE state = 'open'",
    adding_under_a_version: "UPDATE t SET n = n + 1 WHERE n = 1",
    inserting_on_conflict: "INSERT INTO t VALUES (3, 0, '') ON CONFLICT DO NOTHING",
    upserting_a_sum: "INSERT INTO t VALUES (1, 5, '') ON CONFLICT (id) DO UPDATE SET n = excluded.n + 1",
    inserting_or_ignoring: "INSERT OR IGNORE INTO t VALUES (3, 0, '')",
    replacing: "REPLACE INTO t VALUES (3, 0, '')",
    inserting_where_not_exists: "INSERT INTO t SELECT 3, 0, '' WHERE NOT EXISTS (SELECT 1 FROM t WHERE id = 3)",
    deleting_then_inserting: "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 7, '')",
    deleting_by_id: "DELETE FROM t WHERE id = 1",
}

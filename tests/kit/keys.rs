//! Keys that two messages share, and keys that one message does not keep.

use std::collections::HashMap;

use idem_runtime::testing::Kit;
use idem_runtime::{Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::harness::{DEPOSITS, Deposit, assert_says, check, credit, kit};

database_tests!(
    an_account_taken_for_a_key_is_caught,
    an_id_generated_while_decoding_is_caught,
    a_hash_of_the_payload_is_caught,
    a_hash_of_canonical_json_is_caught,
    one_message_may_be_listed_twice,
    a_nested_handler_may_run_once_for_many_messages,
    strict_types_and_maps_are_not_accused,
    other_formats_are_checked_too,
);

async fn an_account_taken_for_a_key_is_caught<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "account", strategy = "dedup_table", verify = "amount")]
    async fn verified<DB: TestBackend>(tx: &mut Tx<DB>, deposit: &Deposit) -> sqlx::Result<()> {
        record(&mut *tx, &deposit.event_id).await
    }

    let shared = [
        "messages[0] and messages[2] differ",
        r#"gives both key "ann""#,
    ];
    assert_says(check(db, kit(DEPOSITS), once_per_account).await, &shared);
    assert_says(check(db, kit(DEPOSITS), verified).await, &shared);
}

#[idempotent(key = "account", strategy = "dedup_table")]
async fn once_per_account<DB: TestBackend>(tx: &mut Tx<DB>, deposit: &Deposit) -> sqlx::Result<()> {
    record(&mut *tx, &deposit.account).await
}

#[derive(Deserialize)]
struct Event {
    #[serde(default = "Uuid::new_v4")]
    id: Uuid,
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn note<DB: TestBackend>(tx: &mut Tx<DB>, id: &str) -> sqlx::Result<()> {
    record(&mut *tx, "noted").await
}

async fn an_id_generated_while_decoding_is_caught<DB: TestBackend>(db: &TestDb<DB>) {
    let verdict = check(db, kit(DEPOSITS), async |slot, event: &Event| {
        note(slot, &event.id.to_string()).await
    });
    assert_says(
        verdict.await,
        &["the key of messages[0] changes when it is decoded a second time"],
    );
}

fn hash(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

async fn a_hash_of_the_payload_is_caught<DB: TestBackend>(db: &TestDb<DB>) {
    let kit = Kit::with_decoder(DEPOSITS, |payload| anyhow::Ok(hash(payload)));
    let verdict = check(db, kit, async |slot, id| note(slot, id).await);
    assert_says(
        verdict.await,
        &["changes when it is written with its fields in another order"],
    );
}

async fn a_hash_of_canonical_json_is_caught<DB: TestBackend>(db: &TestDb<DB>) {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Envelope {
        data: std::collections::BTreeMap<String, Value>,
    }

    let messages = [json!({"data": {"account": "ann", "amount": 5}})];
    let verdict = check(db, kit(messages), async |slot, envelope: &Envelope| {
        note(slot, &hash(format!("{:?}", envelope.data))).await
    });
    assert_says(verdict.await, &["changes when it is given an extra field"]);
}

async fn one_message_may_be_listed_twice<DB: TestBackend>(db: &TestDb<DB>) {
    let respelt = r#"{"amount":5,"account":"ann","event_id":"\u0061"}"#;
    let messages = [DEPOSITS[0], DEPOSITS[1], DEPOSITS[0], respelt];
    check(db, kit(messages), credit).await.unwrap();
}

async fn a_nested_handler_may_run_once_for_many_messages<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "event_id", strategy = "dedup_table")]
    async fn welcome_and_credit<DB: TestBackend>(
        tx: &mut Tx<DB>,
        deposit: &Deposit,
    ) -> sqlx::Result<()> {
        once_per_account(&mut *tx, deposit).await?;
        record(&mut *tx, &deposit.event_id).await
    }

    check(db, kit(DEPOSITS).reordering(), welcome_and_credit)
        .await
        .unwrap();
}

async fn strict_types_and_maps_are_not_accused<DB: TestBackend>(db: &TestDb<DB>) {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    enum Message {
        Ordered {
            id: u128,
            lines: HashMap<String, String>,
        },
    }

    let messages = [
        r#"{"Ordered": {"id": 340282366920938463463374607431768211455, "lines": {"a": "1", "b": "2"}}}"#,
    ];
    let verdict = check(
        db,
        kit(messages),
        async |slot, Message::Ordered { id, lines }: &Message| {
            for line in lines.keys() {
                note(&slot, &format!("{id}/{line}")).await?;
            }
            anyhow::Ok(())
        },
    );
    verdict.await.unwrap();
}

async fn other_formats_are_checked_too<DB: TestBackend>(db: &TestDb<DB>) {
    let first_byte = |payload: &[u8]| payload.first().map(u8::to_string).ok_or("empty");
    let check = async |payloads: [[u8; 2]; 2]| {
        check(
            db,
            Kit::with_decoder(payloads, first_byte).schedules(2),
            async |slot, id| note(slot, id).await,
        )
        .await
    };
    check([[0xff, 1], [0xfe, 1]]).await.unwrap();
    assert_says(
        check([[0xff, 1], [0xff, 2]]).await,
        &[r#"gives both key "255""#],
    );
}

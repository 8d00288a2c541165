//! The stored format is frozen. These tests fail if a change would make old messages look new.

mod stored;
mod vectors;

use idem_runtime::{Backend, OutboundKey, Store, Tx, idempotent};
use serde::Deserialize;

/// One case of `vectors.json`, which `vectors.py` computes without the Rust code.
#[derive(Deserialize)]
struct Vector {
    scope: Vec<String>,
    message: Message,
    claim_row: Vec<String>,
    version_row: Vec<String>,
    outbound_keys: [String; 2],
}

#[derive(Clone, Deserialize)]
struct Message {
    source: String,
    id: String,
    epoch: i64,
    position: u64,
    amount: i32,
    note: Option<String>,
}

impl Vector {
    fn all() -> Vec<Self> {
        serde_json::from_str(include_str!("vectors.json")).unwrap()
    }

    async fn assert_applies_with_its_keys<DB: Backend>(&self, store: &Store<DB>) {
        let store = self.scoped(store);
        let keys = [
            charge(&store, &self.message).await,
            project(&store, &self.message).await,
        ];
        assert_eq!(
            keys.map(|key| key.unwrap().applied().unwrap().to_string()),
            self.outbound_keys
        );
    }

    fn scoped<DB: Backend>(&self, store: &Store<DB>) -> Store<DB> {
        self.scope
            .iter()
            .fold(store.clone(), |store, name| store.scoped(name))
    }
}

#[idempotent(
    name = "format.charge",
    key = "source, id",
    strategy = "dedup_table",
    verify = "note, amount"
)]
async fn charge<DB: Backend>(tx: &mut Tx<DB>, message: &Message) -> sqlx::Result<OutboundKey> {
    Ok(tx.outbound_key("charge")?)
}

#[idempotent(
    name = "format.project",
    key = "id",
    strategy = "versioned",
    entity = "source",
    version = "epoch, position",
    stream = "format.orders"
)]
async fn project<DB: Backend>(tx: &mut Tx<DB>, message: &Message) -> sqlx::Result<OutboundKey> {
    Ok(tx.outbound_key(("refund", 7))?)
}

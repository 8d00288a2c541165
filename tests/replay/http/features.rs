//! An endpoint with the rest of idem.

use anyhow::{Result, ensure};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use idem_axum::{Idempotent, Keyed, StoredResponse};
use idem_runtime::middleware::IdempotencyKeys;
use idem_runtime::testing::{Kit, published};
use idem_runtime::{Outgoing, Store, Tx, idempotent, stage};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record};
use idem_support::wait::PATIENCE;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use serde_json::{Value, json};
use sqlx::Sqlite;

use super::client::{ORDER, client};
use super::server::Server;
use crate::harness::new_label;

database_tests!(idems_own_client_orders_once_however_often_it_fails);

#[idempotent(key = "id", strategy = "dedup_table")]
async fn restock(
    tx: &mut Tx<Sqlite>,
    id: &str,
    client: &ClientWithMiddleware,
    url: &str,
    fails: bool,
) -> Result<()> {
    let request = client.post(url).header("x-caller", "warehouse");
    let response = request.json(&json!({ "sku": id })).send().await?;
    let order: Value = response.error_for_status()?.json().await?;
    record(&mut *tx, order["run"].as_str().unwrap()).await?;
    ensure!(!fails, "after the call");
    Ok(())
}

async fn idems_own_client_orders_once_however_often_it_fails<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    let url = format!("http://{}/orders", server.address);
    let warehouse = TestDb::<Sqlite>::create().await;
    let store = warehouse.store().await;
    let [bare, quoted] = [IdempotencyKeys::new(), IdempotencyKeys::new().quoted()]
        .map(|keys| ClientBuilder::new(client()).with(keys).build());

    for id in ["tea", "coffee"] {
        for client in [&bare, &quoted] {
            let failed = restock(&store, id, client, &url, true).await;
            assert_eq!(failed.unwrap_err().to_string(), "after the call");
        }
        restock(&store, id, &bare, &url, false).await.unwrap();
    }
    assert_eq!(server.runs(), 2);
    assert_eq!(warehouse.effects().await, db.effects().await);
}

#[idempotent(key = "key", strategy = "dedup_table", replay = "1h")]
async fn checkout(
    tx: &mut Tx<Sqlite>,
    request: Keyed<Json<Value>>,
) -> sqlx::Result<StoredResponse> {
    let charge = tx.outbound_key("charge")?.to_string();
    stage!(
        tx,
        "INSERT INTO effects (label) VALUES ($1)",
        charge.clone()
    );
    tx.publish(Outgoing::new("orders", charge.clone()))?;
    let response = StoredResponse::json(StatusCode::CREATED, &json!({ "run": charge }));
    Ok(response.with_header("set-cookie", new_label("session")))
}

#[tokio::test]
async fn an_endpoint_takes_outbound_keys_stages_rows_and_publishes() {
    let db = TestDb::<Sqlite>::create().await;
    let store = db.store().await;
    let endpoint = async |store: State<Store<Sqlite>>, request: Idempotent<_>| {
        request.caller("ann").run(&store, checkout).await
    };
    let router = Router::new().route("/orders", post(endpoint));
    let server = Server::of(router.with_state(store.clone())).await;

    let first = ORDER.to(&server).await.assert_first();
    ORDER.to(&server).await.assert_replays(&first);
    assert_eq!(db.effects().await, [first.run()]);
    let sent = published(&store).await;
    assert_eq!(sent.len(), 1, "{sent:?}");
    let handler = store
        .handler(concat!(module_path!(), "::checkout"))
        .await
        .unwrap();
    let key = handler
        .outbound_key(&["ann/k1"], None, &["charge"])
        .unwrap();
    assert_eq!(key.as_str(), first.run());
}

#[tokio::test]
async fn the_kit_proves_an_endpoints_handler() {
    let db = TestDb::<Sqlite>::create().await;
    let store = db.store().await;
    let fresh = async || {
        db.run("DELETE FROM effects; DELETE FROM idem_claims; DELETE FROM idem_outbox")
            .await;
        store.clone()
    };
    let requests = [json!(["k1", {"sku": "tea"}]), json!(["k2", {"sku": "tea"}])];
    let handler = async |slot, (key, body): &(String, Value)| {
        checkout(slot, Keyed::new("ann", key, Json(body.clone()))).await
    };
    let kit = Kit::json(requests).time_limit(PATIENCE).schedules(1);
    kit.check(fresh, handler, async |_| db.effects().await)
        .await
        .unwrap();
}

#[tokio::test]
async fn a_closure_carries_a_task_local_to_the_handlers_task() {
    tokio::task_local!(static TENANT: &'static str);

    #[idempotent(key = "key", strategy = "dedup_table", replay = "1h")]
    async fn whose(_tx: &mut Tx<Sqlite>, request: Keyed<String>) -> Result<StoredResponse> {
        Ok(StoredResponse::json(StatusCode::CREATED, &TENANT.get()))
    }

    let db = TestDb::<Sqlite>::create().await;
    let endpoint = async |store: State<Store<Sqlite>>, request: Idempotent<_>| {
        let handler = |slot, request| TENANT.scope(TENANT.get(), whose(slot, request));
        TENANT
            .scope("acme", request.caller("ann").run(&store, handler))
            .await
    };
    let router = Router::new().route("/orders", post(endpoint));
    let server = Server::of(router.with_state(db.store().await)).await;
    assert_eq!(ORDER.to(&server).await.assert_first().json(), "acme");
}

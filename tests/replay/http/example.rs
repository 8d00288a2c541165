//! The shop of `examples/orders_api`.

#[path = "../../../examples/orders_api/shop.rs"]
mod shop;

use idem_support::database::TestDb;
use serde_json::json;

use super::client::{Answer, ORDER, Order};
use super::server::Server;

#[tokio::test]
async fn each_customer_orders_once_and_sees_their_own() {
    let db = TestDb::<sqlx::Sqlite>::create().await;
    let store = shop::open(db.pool(4).await).await.unwrap();
    let server = Server::of(shop::router(store)).await;
    let send = async |name, order: Order<'_>| {
        let request = order.request(server.address).bearer_auth(name);
        Answer::to(request).await.unwrap()
    };

    let none = Order {
        body: r#"{"sku": "tea", "quantity": 0}"#,
        ..ORDER
    };
    assert_eq!(send("ann", none).await.status, 422);
    assert_eq!(ORDER.to(&server).await.status, 401);
    let first = send("ann", ORDER).await.assert_first();
    assert_eq!(first.json(), json!({"id": 1, "sku": "tea", "quantity": 2}));
    send("ann", ORDER).await.assert_replays(&first);
    assert_eq!(send("bob", ORDER).await.assert_first().json()["id"], 2);

    let list = Order {
        method: "GET",
        key: None,
        body: "",
        ..ORDER
    };
    assert_eq!(send("ann", list).await.json(), json!([first.json()]));
}

//! Arguments, return types and ways out of the body.

use std::cell::Cell;
use std::error::Error;
use std::fmt::Display;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::State;
use idem_runtime::Outcome::{Applied, Duplicate};
use idem_runtime::{Backend, Tx, idempotent};
use sqlx::Sqlite;

use crate::{Event, event, open, record};

#[tokio::test]
async fn borrowed_arguments_can_be_returned() {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn borrow<'a>(
        tx: &mut Tx<Sqlite>,
        event: &'a Event,
        seen: &mut Vec<i64>,
    ) -> sqlx::Result<&'a str> {
        record(tx, &event.id).await?;
        seen.push(event.amount);
        Ok(&event.id)
    }

    let (db, store) = open().await;
    let mut seen = Vec::new();
    assert_eq!(
        borrow(&store, &event("a"), &mut seen).await.unwrap(),
        Applied("a")
    );
    assert_eq!(
        borrow(&store, &event("a"), &mut seen).await.unwrap(),
        Duplicate
    );
    assert_eq!(seen, [10]);
    assert_eq!(db.effects().await, ["a"]);
}

#[tokio::test]
async fn the_body_may_change_or_consume_the_field_that_is_the_key() {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn consume(
        _: &mut Tx<Sqlite>,
        mut event: Event,
        suffix: impl Display,
    ) -> sqlx::Result<String> {
        event.id += &suffix.to_string();
        Ok(event.id)
    }

    let (_db, store) = open().await;
    assert_eq!(
        consume(&store, event("a"), 1).await.unwrap(),
        Applied("a1".to_owned())
    );
    assert_eq!(consume(&store, event("a"), 2).await.unwrap(), Duplicate);
}

#[tokio::test]
async fn parameters_may_be_patterns() {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn destructured(
        _tx: &mut Tx<Sqlite>,
        Event { id, amount }: &Event,
        (a, mut b): (i64, i64),
    ) -> sqlx::Result<i64> {
        b += a;
        Ok(amount + b)
    }
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn wrapped(_tx: &mut Tx<Sqlite>, Json(event): Json<Event>) -> sqlx::Result<i64> {
        Ok(event.amount)
    }
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn unnamed(
        _: &mut Tx<Sqlite>,
        _: Event,
        #[cfg(any())] absent: Absent,
    ) -> sqlx::Result<()> {
        Ok(())
    }

    let (_db, store) = open().await;
    for fresh in [true, false] {
        assert_eq!(
            destructured(&store, &event("a"), (1, 2)).await.unwrap() == Applied(13),
            fresh
        );
        assert_eq!(
            wrapped(&store, Json(event("a"))).await.unwrap() == Applied(10),
            fresh
        );
        assert_eq!(
            unnamed(&store, event("a")).await.unwrap() == Applied(()),
            fresh
        );
    }
}

#[tokio::test]
async fn aliases_stand_for_the_result_and_the_database() {
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct AppError(#[from] idem_runtime::Error);
    type Handled = Result<u8, AppError>;
    type Fallible<E> = Result<u8, E>;
    type Db = Sqlite;

    #[idempotent(key = "id", strategy = "natural")]
    async fn bare(_: &mut Tx<Db>, _event: &Event) -> Handled {
        Ok(1)
    }
    #[idempotent(key = "id", strategy = "natural")]
    async fn by_error(_: &mut Tx<Db>, _event: &Event) -> Fallible<anyhow::Error> {
        Ok(2)
    }
    #[idempotent(key = "id", strategy = "natural")]
    async fn opaque(_: &mut Tx<Db>, _event: &Event) -> anyhow::Result<impl Display> {
        Ok(3)
    }
    #[idempotent(key = "id", strategy = "natural")]
    async fn coerced(
        _: &mut Tx<Db>,
        event: &Event,
    ) -> Result<Box<dyn Display + Send>, Box<dyn Error>> {
        if event.amount > 0 {
            return Ok(Box::new(4));
        }
        Ok(Box::new("none"))
    }

    let (_db, store) = open().await;
    assert_eq!(bare(&store, &event("a")).await.unwrap(), Applied(1));
    assert_eq!(by_error(&store, &event("a")).await.unwrap(), Applied(2));
    assert!(
        matches!(opaque(&store, &event("a")).await, Ok(Applied(value)) if value.to_string() == "3")
    );
    assert!(
        matches!(coerced(&store, &event("a")).await, Ok(Applied(value)) if value.to_string() == "4")
    );
    assert!(bare(&store, &event("")).await.is_err());
}

#[tokio::test]
async fn every_way_out_commits_on_ok_and_only_then() {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn leave(tx: &mut Tx<Sqlite>, id: &str) -> anyhow::Result<()> {
        record(tx, id).await?;
        let Some(way) = id.strip_prefix("by ") else {
            return Ok(());
        };
        match way {
            "return" => return Ok(()),
            "question mark" => way.parse::<u8>().map(drop)?,
            "bail" => anyhow::bail!("refused"),
            _ => {}
        }
        Ok(())
    }

    let (db, store) = open().await;
    for id in ["by bail", "by question mark"] {
        assert!(leave(&store, id).await.is_err());
    }
    let committed = ["by return", "by the end", "let else"];
    for id in committed {
        assert_eq!(leave(&store, id).await.unwrap(), Applied(()));
    }
    assert_eq!(db.effects().await, committed);
}

#[tokio::test]
async fn a_handler_may_be_generic_over_the_database() {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn generic<DB>(_tx: &mut Tx<DB>, _event: &Event) -> sqlx::Result<&'static str>
    where
        DB: Backend,
    {
        Ok(DB::NAME)
    }

    let (_db, store) = open().await;
    assert_eq!(
        generic(&store, &event("a")).await.unwrap(),
        Applied("SQLite")
    );
    assert_eq!(
        generic::<Sqlite>(&store, &event("a")).await.unwrap(),
        Duplicate
    );
}

#[tokio::test]
async fn futures_are_send_though_the_error_is_not_and_an_argument_is_not_sync() {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn spawned(
        tx: &mut Tx<Sqlite>,
        event: &Event,
        count: Cell<u8>,
    ) -> Result<u8, Box<dyn Error>> {
        record(tx, &event.id).await?;
        Ok(count.get())
    }

    let (_db, store) = open().await;
    let task =
        tokio::spawn(async move { spawned(&store, &event("a"), Cell::new(7)).await.unwrap() });
    assert_eq!(task.await.unwrap(), Applied(7));
}

#[tokio::test]
async fn a_handler_runs_under_axum() {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn hook(tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
        Ok(record(tx, &event.id).await?)
    }
    async fn route(
        State(store): State<idem_runtime::Store<Sqlite>>,
        Json(event): Json<Event>,
    ) -> String {
        format!("{:?}", hook(&store, &event).await.unwrap())
    }

    let (db, store) = open().await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let app = axum::Router::new()
        .route("/", axum::routing::post(route))
        .with_state(store);
    tokio::spawn(axum::serve(listener, app).into_future());
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    for expected in ["Applied(())", "Duplicate"] {
        let request = client
            .post(&url)
            .json(&serde_json::json!({ "id": "a", "amount": 1 }));
        assert_eq!(
            request.send().await.unwrap().text().await.unwrap(),
            expected
        );
    }
    assert_eq!(db.effects().await, ["a"]);
}

#[tokio::test]
async fn arguments_drop_as_in_a_plain_function() {
    struct Noisy(&'static str, Arc<Mutex<Vec<&'static str>>>);
    impl Drop for Noisy {
        fn drop(&mut self) {
            self.1.lock().unwrap().push(self.0);
        }
    }
    #[idempotent(key = "id", strategy = "natural")]
    async fn annotated(
        _: &mut Tx<Sqlite>,
        id: u8,
        a: Noisy,
        _b: Noisy,
        c: Noisy,
        (d, _e): (Noisy, Noisy),
    ) -> sqlx::Result<usize> {
        let _local = Noisy("local", a.1.clone());
        Ok(d.0.len() + c.0.len())
    }
    async fn plain(a: Noisy, _b: Noisy, c: Noisy, (d, _e): (Noisy, Noisy)) -> usize {
        let _local = Noisy("local", a.1.clone());
        tokio::task::yield_now().await;
        d.0.len() + c.0.len()
    }

    let (_db, store) = open().await;
    let log = Arc::default();
    let noisy = |name| Noisy(name, Arc::clone(&log));
    plain(noisy("a"), noisy("b"), noisy("c"), (noisy("d"), noisy("e"))).await;
    let expected = std::mem::take(&mut *log.lock().unwrap());
    annotated(
        &store,
        1,
        noisy("a"),
        noisy("b"),
        noisy("c"),
        (noisy("d"), noisy("e")),
    )
    .await
    .unwrap();
    assert_eq!(*log.lock().unwrap(), expected);
}

/// No prelude, and the user's own things under the names that the expansion uses.
#[no_implicit_prelude]
#[expect(dead_code)]
mod shadowed {
    struct Ok;
    struct Err;
    struct Some;
    struct None;
    struct Result;
    struct Outcome;
    mod core {}
    mod idem_runtime {}
    const HANDLER: u8 = 4;

    #[::idem_runtime::idempotent(key = "on", strategy = "dedup_table")]
    pub async fn handle(
        _: &mut ::idem_runtime::Tx<::sqlx::Sqlite>,
        on: u8,
        __run: u8,
    ) -> ::sqlx::Result<u8> {
        ::core::result::Result::Ok(on + __run + HANDLER)
    }
}

#[tokio::test]
async fn the_users_names_are_left_alone() {
    let (_db, store) = open().await;
    assert_eq!(shadowed::handle(&store, 1, 2).await.unwrap(), Applied(7));
}

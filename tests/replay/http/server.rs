//! A server with one handler, which does what a request's body and the test say.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use idem_axum::{Idempotent, Keyed, StoredResponse};
use idem_runtime::{Store, Tx, idempotent};
use idem_support::sql::{TestBackend, record, run};
use idem_support::wait::within;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::harness::new_label;

/// What a run does after its write, in place of answering 201.
pub enum Then {
    /// Waits for the test first.
    Pause,
    Answer(StoredResponse),
    Decline,
    RunSql(&'static str),
    Panic,
}

#[derive(Default)]
pub struct Script {
    steps: Mutex<VecDeque<Then>>,
    runs: AtomicUsize,
    paused: Notify,
    resumed: Notify,
}

#[derive(Debug, thiserror::Error)]
pub enum ShopError {
    #[error("declined")]
    Declined,
    #[error(transparent)]
    Idem(#[from] idem_runtime::Error),
    #[error("the database failed")]
    Database(#[from] sqlx::Error),
}

impl IntoResponse for ShopError {
    fn into_response(self) -> Response {
        match self {
            Self::Declined => StatusCode::PAYMENT_REQUIRED.into_response(),
            Self::Idem(_) | Self::Database(_) => StatusCode::BAD_GATEWAY.into_response(),
        }
    }
}

#[idempotent(
    name = "http.order",
    key = "key",
    strategy = "dedup_table",
    replay = "1h"
)]
async fn order<DB: TestBackend>(
    tx: &mut Tx<DB>,
    request: Keyed<Json<Value>>,
    script: Arc<Script>,
) -> Result<StoredResponse, ShopError> {
    script.runs.fetch_add(1, SeqCst);
    let label = new_label(request.body["sku"].as_str().unwrap_or_default());
    record(&mut *tx, &label).await?;
    let step = script.steps.lock().unwrap().pop_front();
    match step {
        None => {}
        Some(Then::Pause) => {
            script.paused.notify_one();
            script.resumed.notified().await;
        }
        Some(Then::Answer(response)) => return Ok(response),
        Some(Then::Decline) => return Err(ShopError::Declined),
        Some(Then::RunSql(sql)) => drop(run(&mut *tx, sql).await?),
        Some(Then::Panic) => panic!("as the test asked"),
    }
    let body = json!({ "run": label, "caller": request.key.caller() });
    Ok(StoredResponse::json(StatusCode::CREATED, &body))
}

pub fn caller(headers: &HeaderMap) -> Option<String> {
    Some(headers.get("x-caller")?.to_str().ok()?.to_owned())
}

/// `/orders` and `/other` need a key, and `/optional` does not. `/opaque` returns `anyhow::Error`.
/// All of them are also under `/v2`.
pub fn router<DB: TestBackend>(store: Store<DB>, script: Arc<Script>) -> Router {
    type Shop<DB> = State<(Store<DB>, Arc<Script>)>;
    type Order = Idempotent<Json<Value>>;

    async fn required<DB: TestBackend>(
        shop: Shop<DB>,
        headers: HeaderMap,
        request: Order,
    ) -> Response {
        let (store, script) = shop.0;
        let handler = |slot, request| order(slot, request, script);
        request.caller(caller(&headers)).run(&store, handler).await
    }

    async fn opaque<DB: TestBackend>(
        shop: Shop<DB>,
        headers: HeaderMap,
        request: Order,
    ) -> Response {
        let (store, script) = shop.0;
        let handler = |slot, request| async { anyhow::Ok(order(slot, request, script).await?) };
        request.caller(caller(&headers)).run(&store, handler).await
    }

    let optional =
        |shop, headers, request: Order| required::<DB>(shop, headers, request.key_optional());
    let routes = Router::new()
        .route("/orders", any(required))
        .route("/other", any(required))
        .route("/optional", any(optional))
        .route("/opaque", any(opaque))
        .with_state((store, script));
    routes.clone().nest("/v2", routes)
}

pub struct Server {
    pub address: SocketAddr,
    script: Arc<Script>,
    task: JoinHandle<()>,
}

impl Server {
    pub async fn start<DB: TestBackend>(store: Store<DB>) -> Self {
        let script = Arc::<Script>::default();
        let mut server = Self::of(router(store, Arc::clone(&script))).await;
        server.script = script;
        server
    }

    pub async fn of(router: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self {
            address: listener.local_addr().unwrap(),
            script: Arc::default(),
            task: tokio::spawn(async { axum::serve(listener, router).await.unwrap() }),
        }
    }

    pub fn next_run(&self, then: Then) {
        self.script.steps.lock().unwrap().push_back(then);
    }

    pub fn runs(&self) -> usize {
        self.script.runs.load(SeqCst)
    }

    pub async fn paused(&self) {
        within("a run to pause", self.script.paused.notified()).await;
    }

    pub fn resume(&self) {
        self.script.resumed.notify_one();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

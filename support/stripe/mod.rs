//! A fake of Stripe's API, over real HTTP on loopback, that treats idempotency keys as Stripe does.
//!
//! `POST /v1/charges` (or `customers`, `transfers`, and so on) takes a form and creates an object.

mod account;

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::extract::{Form, Path, State};
use axum::http::HeaderMap;
use axum::{Router, routing::post};
use tokio::net::TcpListener;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};
use tokio::task::JoinHandle;

use account::{Account, Parameters, Reply};
pub use account::{DECLINED_CARD, Object, Request};

/// The running fake. Dropping it closes its port.
pub struct FakeStripe {
    url: String,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

#[derive(Default)]
struct Shared {
    account: Mutex<Account>,
    latency: Mutex<Duration>,
    gate: Arc<RwLock<()>>,
}

impl Shared {
    fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().expect("the account never panics")
    }
}

impl FakeStripe {
    /// Starts one with an empty account.
    pub async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .expect("a free port");
        let url = format!("http://{}", listener.local_addr().expect("a bound port"));
        let shared = Arc::<Shared>::default();
        let routes = Router::new()
            .route("/v1/{resource}", post(create))
            .with_state(shared.clone());
        let server = tokio::spawn(async {
            axum::serve(listener, routes).await.expect("serving");
        });
        Self {
            url,
            shared,
            server,
        }
    }

    /// Its base URL, such as `http://127.0.0.1:4242`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Every request that arrived, in order.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.account().requests.clone()
    }

    /// The objects that were really created under `resource`, such as `"charges"`.
    pub fn created(&self, resource: &str) -> Vec<Object> {
        let account = self.shared.account();
        let objects = account.objects.iter();
        objects
            .filter(|object| object.resource == resource)
            .cloned()
            .collect()
    }

    /// Moves its clock on. It forgets a key after 24 hours.
    pub fn advance(&self, time: Duration) {
        self.shared.account().clock += time;
    }

    /// Answers the next new request with a 500, which its key then replays.
    pub fn fail_next(&self) {
        self.shared.account().failing = true;
    }

    /// Keeps each new request in flight for this long.
    pub fn set_latency(&self, latency: Duration) {
        *self.shared.latency.lock().expect("never poisoned") = latency;
    }

    /// Keeps new requests in flight until the guard is dropped.
    pub async fn hold(&self) -> OwnedRwLockWriteGuard<()> {
        self.shared.gate.clone().write_owned().await
    }
}

impl Drop for FakeStripe {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// An HTTP client that goes straight to loopback, whatever proxy the environment names.
pub fn http_client() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy();
    builder.build().expect("an HTTP client")
}

async fn create(
    State(shared): State<Arc<Shared>>,
    Path(resource): Path<String>,
    headers: HeaderMap,
    Form(parameters): Form<Parameters>,
) -> Reply {
    let key = headers.get("idempotency-key");
    let request = Request {
        key: key.map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned()),
        resource,
        parameters,
    };
    if let Some(reply) = shared.account().begin(&request) {
        return reply;
    }
    // A task of its own, because a charge goes through even if the client hangs up.
    let work = tokio::spawn(async move {
        let latency = *shared.latency.lock().expect("never poisoned");
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        drop(shared.gate.read().await);
        shared.account().finish(request)
    });
    work.await.expect("the account never panics")
}

//! Seeded messages that say which handlers to call and how their bodies behave.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::FutureExt;
use idem_runtime::{ErrorKind, Outcome, RunOn, Slot, Tx, idempotent};
use idem_support::sql::{TestBackend, record, run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handler {
    Dedup,
    Versioned,
    Natural,
    /// A `natural` handler that calls the other two inside its transaction.
    Nesting,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    One(Handler),
    Two(Handler, Handler),
    AfterAnAwait(Handler),
    /// The call is made and dropped, and its body never ends.
    Dropped(Handler),
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    Succeeds,
    Fails,
    Panics,
    SwallowsAnError,
}

#[derive(Debug)]
pub struct Message {
    pub id: String,
    pub entity_id: u8,
    pub version: u8,
    pub amount: u8,
    pub route: Route,
    pub conduct: Conduct,
    pub runs: AtomicU32,
}

impl Message {
    pub fn plain(id: impl std::fmt::Display) -> Self {
        Self {
            id: id.to_string(),
            entity_id: 0,
            version: 0,
            amount: 0,
            route: Route::One(Handler::Dedup),
            conduct: Conduct::Succeeds,
            runs: AtomicU32::new(0),
        }
    }

    /// Few keys, entities and versions, so that they repeat and clash.
    pub fn script(seed: u64) -> Vec<Self> {
        use Handler::{Dedup, Natural, Nesting, Versioned};
        let mut rng = fastrand::Rng::with_seed(seed);
        let trouble = rng.u8(..25);
        let message = |rng: &mut fastrand::Rng| {
            let [first, second] = [(); 2].map(|()| {
                [Dedup, Dedup, Dedup, Versioned, Versioned, Natural, Nesting][rng.usize(..7)]
            });
            let routes = [
                Route::Two(first, second),
                Route::AfterAnAwait(first),
                Route::Dropped(first),
                Route::Nothing,
            ];
            let conducts = [Conduct::Fails, Conduct::Panics, Conduct::SwallowsAnError];
            Self {
                entity_id: rng.u8(..3),
                version: rng.u8(..10),
                amount: u8::from(rng.u8(..10) == 0),
                route: if rng.u8(..100) < trouble {
                    routes[rng.usize(..4)]
                } else {
                    Route::One(first)
                },
                conduct: if rng.u8(..100) < trouble {
                    conducts[rng.usize(..3)]
                } else {
                    Conduct::Succeeds
                },
                ..Self::plain(if rng.u8(..50) == 0 {
                    String::new()
                } else {
                    rng.u8(..20).to_string()
                })
            }
        };
        (0..30).map(|_| message(&mut rng)).collect()
    }
}

/// Returns how many effects it saw, so that outcomes show the order of the bodies.
async fn body<DB: TestBackend>(
    tx: &mut Tx<DB>,
    handler: Handler,
    message: &Message,
) -> sqlx::Result<String> {
    message.runs.fetch_add(1, SeqCst);
    let seen = run(&mut *tx, "SELECT count(*) FROM effects")
        .await?
        .remove(0)
        .remove(0);
    record(&mut *tx, &format!("{handler:?} {}", message.id)).await?;
    if matches!(message.route, Route::Dropped(_)) {
        std::future::pending::<()>().await;
    }
    match message.conduct {
        Conduct::Succeeds => {}
        Conduct::Fails => return Err(sqlx::Error::RowNotFound),
        Conduct::Panics => std::panic::resume_unwind(Box::new("as scripted")),
        Conduct::SwallowsAnError => drop(run(&mut *tx, "INSERT INTO effects VALUES (NULL)").await),
    }
    Ok(seen)
}

#[idempotent(
    key = "id",
    strategy = "dedup_table",
    assume_stable = "ids start at 0",
    verify = "amount"
)]
pub async fn dedup<DB: TestBackend>(tx: &mut Tx<DB>, message: &Message) -> sqlx::Result<String> {
    body(tx, Handler::Dedup, message).await
}

#[idempotent(key = "id", strategy = "versioned", assume_stable = "ids start at 0")]
async fn versioned<DB: TestBackend>(tx: &mut Tx<DB>, message: &Message) -> sqlx::Result<String> {
    body(tx, Handler::Versioned, message).await
}

#[idempotent(key = "id", strategy = "natural", assume_stable = "ids start at 0")]
async fn natural<DB: TestBackend>(tx: &mut Tx<DB>, message: &Message) -> sqlx::Result<String> {
    body(tx, Handler::Natural, message).await
}

#[idempotent(key = "id", strategy = "natural", assume_stable = "ids start at 0")]
async fn nesting<DB: TestBackend>(tx: &mut Tx<DB>, message: &Message) -> sqlx::Result<String> {
    let first = dedup(&mut *tx, message)
        .await
        .map_err(|error| ErrorKind::of(&error));
    Ok(format!(
        "{first:?} {:?}",
        versioned(&mut *tx, message).await?
    ))
}

#[derive(Debug, PartialEq)]
pub enum Seen {
    Outcome(Outcome<String>),
    Error(Option<ErrorKind>),
    Panic,
}

async fn call<DB: TestBackend>(on: impl RunOn<DB>, handler: Handler, message: &Message) -> Seen {
    let call = async {
        match handler {
            Handler::Dedup => dedup(on, message).await,
            Handler::Versioned => versioned(on, message).await,
            Handler::Natural => natural(on, message).await,
            Handler::Nesting => nesting(on, message).await,
        }
    };
    match AssertUnwindSafe(call).catch_unwind().await {
        Ok(Ok(outcome)) => Seen::Outcome(outcome),
        Ok(Err(error)) => Seen::Error(ErrorKind::of(&error)),
        Err(_) => Seen::Panic,
    }
}

/// The closure of every batch here.
pub async fn dispatch<DB: TestBackend>(slot: Slot<DB>, message: &Message) -> Vec<Seen> {
    match message.route {
        Route::One(handler) => vec![call(slot, handler, message).await],
        Route::Two(first, second) => vec![
            call(&slot, first, message).await,
            call(slot, second, message).await,
        ],
        Route::AfterAnAwait(handler) => {
            tokio::task::yield_now().await;
            vec![call(slot, handler, message).await]
        }
        Route::Dropped(handler) => {
            let _ = call(slot, handler, message).now_or_never();
            Vec::new()
        }
        Route::Nothing => Vec::new(),
    }
}

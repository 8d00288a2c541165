//! Runs a test again in a process of its own, which can be killed.

use std::env;
use std::process::Stdio;

use idem_runtime::Store;
use idem_support::wait::until;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{PgPool, Postgres};
use tokio::process::{Child, Command};

const SETUP: &str = "IDEM_CRASH_CHILD";

pub fn spawn(test: &str, setup: &impl Serialize) -> Child {
    Command::new(env::current_exe().unwrap())
        .args([test, "--exact", "--ignored", "--nocapture"])
        .env(SETUP, serde_json::to_string(setup).unwrap())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

/// What this process was spawned with, if it is a child.
pub fn setup<T: DeserializeOwned>() -> Option<T> {
    Some(serde_json::from_str(&env::var(SETUP).ok()?).unwrap())
}

/// A process that starts while the database is down waits for it, as under any supervisor.
pub async fn open(url: &str) -> Store<Postgres> {
    let mut store = None;
    until("the database", async || {
        store = Store::open(PgPool::connect_lazy(url).unwrap()).await.ok();
        store.is_some()
    })
    .await;
    store.unwrap()
}

//! Running the binary.

use std::process::Stdio;

use idem_support::database::TestDb;
use idem_support::sql::TestBackend;
use idem_support::wait::within;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub const FAILED: i32 = 1;
pub const USAGE: i32 = 2;
pub const NOT_FOUND: i32 = 3;
pub const DECLINED: i32 = 4;
pub const NEEDS_PERSON: i32 = 5;

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub bytes: Vec<u8>,
    /// Standard output, and then standard error.
    pub said: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.said);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.said.contains(text), "no {text:?} in:\n{}", self.said);
        self
    }

    #[track_caller]
    pub fn omits(self, text: &str) -> Self {
        assert!(!self.said.contains(text), "{text:?} is in:\n{}", self.said);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).expect(&self.said)
    }
}

/// Runs a command line whose arguments have no spaces.
pub async fn idem<DB: TestBackend>(db: &TestDb<DB>, line: &str) -> Ran {
    run(Some(db.url()), line, b"").await
}

pub async fn run(url: Option<&str>, line: &str, input: &[u8]) -> Ran {
    let mut child = Command::new(env!("CARGO_BIN_EXE_idem"))
        .args(line.split_whitespace())
        .env_remove("DATABASE_URL")
        .envs(url.map(|url| ("DATABASE_URL", url)))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    // It stops reading at the first fault.
    let _ = child.stdin.take().unwrap().write_all(input).await;
    let output = within(line, child.wait_with_output()).await.unwrap();
    Ran {
        code: output.status.code().unwrap(),
        said: String::from_utf8_lossy(&[&*output.stdout, &output.stderr].concat()).into_owned(),
        bytes: output.stdout,
    }
}

//! Requests, and what to expect of their answers.

use std::net::SocketAddr;

use axum::body::Bytes;
use idem_support::wait::{PATIENCE, within};
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::server::Server;

pub const TEA: &str = r#"{"sku": "tea", "quantity": 2}"#;

/// Ann's order of tea, with its parts for a test to change.
#[derive(Clone, Copy, Debug)]
pub struct Order<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub caller: Option<&'a str>,
    pub key: Option<&'a str>,
    pub body: &'a str,
}

pub const ORDER: Order = Order {
    method: "POST",
    path: "/orders",
    caller: Some("ann"),
    key: Some("k1"),
    body: TEA,
};

pub fn client() -> Client {
    Client::builder()
        .no_proxy()
        .timeout(PATIENCE)
        .build()
        .unwrap()
}

impl Order<'_> {
    pub fn request(&self, address: SocketAddr) -> RequestBuilder {
        let method = Method::from_bytes(self.method.as_bytes()).unwrap();
        let mut request = client().request(method, format!("http://{address}{}", self.path));
        for (name, value) in [
            ("content-type", Some("application/json")),
            ("x-caller", self.caller),
            ("idempotency-key", self.key),
        ] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        request.body(self.body.to_owned())
    }

    pub fn to(&self, server: &Server) -> impl Future<Output = Answer> + use<> {
        let request = self.request(server.address);
        async { Answer::to(request).await.unwrap() }
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        Ok(Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.bytes().await?,
        })
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The label of the run that made it.
    pub fn run(&self) -> String {
        self.json()["run"].as_str().unwrap().to_owned()
    }

    pub fn is_replay(&self) -> bool {
        self.headers
            .get("idempotent-replayed")
            .is_some_and(|value| value == "true")
    }

    #[track_caller]
    pub fn assert_first(self) -> Self {
        assert_eq!((self.status, self.is_replay()), (201, false), "{self:?}");
        self
    }

    #[track_caller]
    pub fn assert_replays(&self, first: &Self) {
        assert!(self.is_replay(), "{self:?}");
        assert_eq!((self.status, &self.body), (first.status, &first.body));
        assert_eq!(
            self.headers.get("content-type"),
            first.headers.get("content-type")
        );
    }

    #[track_caller]
    pub fn assert_problem(&self, status: u16, code: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem = self.json();
        assert_eq!(
            (&problem["status"], &problem["code"]),
            (&status.into(), &code.into())
        );
        assert_eq!(
            self.headers.contains_key("retry-after"),
            [409, 503].contains(&status)
        );
    }
}

/// Sends Ann's order with `framing` as its last header, and then `body`, however much of one that is.
pub async fn send_raw(server: &Server, framing: &str, body: &str) -> TcpStream {
    let mut socket = TcpStream::connect(server.address).await.unwrap();
    let request = format!(
        "POST /orders HTTP/1.1\r\nhost: shop\r\nx-caller: ann\r\nidempotency-key: k1\r\n\
         content-type: application/json\r\n{framing}\r\n\r\n{body}"
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    socket
}

pub async fn status_line(socket: TcpStream) -> String {
    let mut lines = BufReader::new(socket).lines();
    within("a response", lines.next_line())
        .await
        .unwrap()
        .unwrap()
}

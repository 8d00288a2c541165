//! One caller on one connection. It speaks only as much HTTP as it must, since it shares the
//! processors with the server.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use uuid::Uuid;

const ORDER: &str = r#"{"sku": "tea", "quantity": 2}"#;

pub struct Client {
    socket: BufReader<TcpStream>,
    /// The lines that say who is calling.
    credentials: String,
    /// Each key that it has sent, with the body that it got.
    pub orders: Vec<(Uuid, Vec<u8>)>,
}

impl Client {
    /// Connects, and takes a session from a server that gives them.
    pub async fn connect(address: &str) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let mut client = Self {
            socket: BufReader::new(socket),
            credentials: format!("authorization: {}\r\n", Uuid::new_v4()),
            orders: Vec::new(),
        };
        let (head, _) = client.post("/session", Uuid::new_v4(), "").await?;
        if let Some((cookie, _)) = header(&head, "set-cookie: ").and_then(|it| it.split_once(';')) {
            client.credentials = format!("cookie: {cookie}\r\n");
        }
        Ok(client)
    }

    /// Sends requests until `end`, and returns how many. Each is a repeat with the chance `repeats`.
    pub async fn send(&mut self, repeats: f64, end: Instant) -> Result<u32> {
        let mut count = 0;
        while Instant::now() < end {
            if fastrand::f64() < repeats {
                self.repeat().await?;
            } else {
                self.place().await?;
            }
            count += 1;
        }
        Ok(count)
    }

    async fn place(&mut self) -> Result<()> {
        let key = Uuid::new_v4();
        let (head, body) = self.post("/orders", key, ORDER).await?;
        ensure!(head.starts_with("HTTP/1.1 201"), "{head}");
        self.orders.push((key, body));
        Ok(())
    }

    async fn repeat(&mut self) -> Result<()> {
        let index = fastrand::usize(..self.orders.len());
        let (head, body) = self.post("/orders", self.orders[index].0, ORDER).await?;
        ensure!(body == self.orders[index].1, "not the first body: {head}");
        Ok(())
    }

    async fn post(&mut self, path: &str, key: Uuid, body: &str) -> Result<(String, Vec<u8>)> {
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: shop\r\n{}idempotency-key: {key}\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            self.credentials,
            body.len()
        );
        self.socket.write_all(request.as_bytes()).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(
                self.socket.read_line(&mut head).await? > 0,
                "the server hung up"
            );
        }
        let length = header(&head, "content-length: ").context("no length")?;
        let mut body = vec![0; length.parse()?];
        self.socket.read_exact(&mut body).await?;
        Ok((head, body))
    }
}

fn header<'a>(head: &'a str, prefix: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(prefix))
}

//! A loopback TCP proxy that plays a bad network between a client and its server.
//!
//! It runs on threads: a runtime's timer is too coarse for a delay of a millisecond.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use reqwest::Url;

/// Picks a request: the bytes that a client sends before it waits for a reply.
#[derive(Clone, Copy, Debug)]
pub enum Point {
    /// The next one that holds this whole word, such as `COMMIT`.
    Word(&'static str),
    /// The one that follows this many others, on any connection.
    After(u64),
}

/// Where a connection is cut.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// The server never gets the request.
    Request(Point),
    /// The server carries the request out, and the client never gets the reply.
    Reply(Point),
    /// From this request on nothing is carried, and neither side learns of it.
    Silence(Point),
}

/// The proxy. Dropping it cuts its connections and closes its port.
pub struct Proxy {
    url: String,
    address: SocketAddr,
    shared: Shared,
}

impl Proxy {
    /// Starts a proxy in front of the server at `url`, which must state its port.
    pub fn start(url: &str) -> Self {
        let mut url = Url::parse(url).expect("a valid server URL");
        let server = url.socket_addrs(|| None).expect("a host and a port");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
        let address = listener.local_addr().expect("a bound port");
        url.set_ip_host(address.ip()).expect("a URL with a host");
        url.set_port(Some(address.port()))
            .expect("a URL with a host");

        // The proxy has to read the requests.
        let plain = match url.scheme() {
            "postgres" | "postgresql" => Some(("sslmode", "disable")),
            "mysql" => Some(("ssl-mode", "disabled")),
            _ => None,
        };
        if let Some((option, value)) = plain {
            url.query_pairs_mut().append_pair(option, value);
        }

        let shared = Shared::default();
        let accepting = shared.clone();
        thread::spawn(move || accept(&listener, &server, &accepting));
        Self {
            url: url.into(),
            address,
            shared,
        }
    }

    /// The server's URL, with the proxy's address in it.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Cuts one connection, when it reaches `cut`. Replaces a cut that is still to come.
    pub fn cut(&self, cut: Cut) {
        self.shared.lock().planned = Some(cut);
    }

    /// Calls off the planned cut, and returns it if no connection reached it.
    pub fn cancel_cut(&self) -> Option<Cut> {
        self.shared.lock().planned.take()
    }

    /// Cuts every open connection now.
    pub fn cut_all(&self) {
        for link in self.shared.lock().links.values() {
            link.close();
        }
    }

    /// Begins an outage: cuts every connection, and hangs up on new ones.
    pub fn refuse(&self) {
        self.shared.lock().refusing = true;
        self.cut_all();
    }

    /// Ends an outage.
    pub fn admit(&self) {
        self.shared.lock().refusing = false;
    }

    /// Adds `delay` to every round trip.
    pub fn set_delay(&self, delay: Duration) {
        self.shared.lock().delay = delay;
    }

    /// How many requests all clients have begun so far.
    pub fn round_trips(&self) -> u64 {
        self.shared.lock().round_trips
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.lock().stopped = true;
        self.cut_all();
        // Wakes the accepting thread.
        let _ = TcpStream::connect(self.address);
    }
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no proxy thread panics")
    }
}

#[derive(Default)]
struct State {
    links: HashMap<usize, Arc<Link>>,
    planned: Option<Cut>,
    delay: Duration,
    round_trips: u64,
    refusing: bool,
    stopped: bool,
}

impl State {
    /// Counts bytes from a client, and returns the planned cut if they reach it.
    fn observe(&mut self, bytes: &[u8], begins_request: bool) -> Option<Cut> {
        self.round_trips += u64::from(begins_request);
        self.planned.take_if(
            |(Cut::Request(point) | Cut::Reply(point) | Cut::Silence(point))| match point {
                Point::Word(word) => bytes
                    .split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')
                    .any(|found| found == word.as_bytes()),
                Point::After(0) => begins_request,
                Point::After(others) => {
                    *others -= u64::from(begins_request);
                    false
                }
            },
        )
    }
}

fn accept(listener: &TcpListener, server: &[SocketAddr], shared: &Shared) {
    for (id, client) in listener.incoming().enumerate() {
        let mut state = shared.lock();
        if state.stopped {
            return;
        }
        if state.refusing {
            continue;
        }
        let Ok(link) = client.and_then(|client| Link::open(client, server)) else {
            continue;
        };
        state.links.insert(id, link.clone());

        let (replies, shared) = (link.clone(), shared.clone());
        thread::spawn(move || {
            let _ = replies.carry_replies();
            if !replies.silent.load(SeqCst) {
                replies.close();
            }
        });
        thread::spawn(move || {
            let _ = link.carry_requests(&shared);
            if !link.silent.load(SeqCst) {
                link.close();
                shared.lock().links.remove(&id);
            }
        });
    }
}

struct Link {
    client: TcpStream,
    server: TcpStream,
    answered: AtomicBool,
    losing_reply: AtomicBool,
    silent: AtomicBool,
}

impl Link {
    fn open(client: TcpStream, server: &[SocketAddr]) -> io::Result<Arc<Self>> {
        let server = TcpStream::connect(server)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        Ok(Arc::new(Self {
            client,
            server,
            answered: AtomicBool::new(true),
            losing_reply: AtomicBool::new(false),
            silent: AtomicBool::new(false),
        }))
    }

    fn carry_requests(&self, shared: &Shared) -> io::Result<()> {
        each_chunk(&self.client, |bytes| {
            let begins_request = self.answered.swap(false, SeqCst);
            let (cut, delay) = {
                let mut state = shared.lock();
                (state.observe(bytes, begins_request), state.delay)
            };
            match cut {
                Some(Cut::Request(_)) => return Err(io::ErrorKind::ConnectionAborted.into()),
                Some(Cut::Reply(_)) => self.losing_reply.store(true, SeqCst),
                Some(Cut::Silence(_)) => self.silent.store(true, SeqCst),
                None => {}
            }
            if self.silent.load(SeqCst) {
                return Ok(());
            }
            if begins_request {
                thread::sleep(delay);
            }
            (&self.server).write_all(bytes)
        })
    }

    fn carry_replies(&self) -> io::Result<()> {
        each_chunk(&self.server, |bytes| {
            if self.silent.load(SeqCst) {
                return Ok(());
            }
            if self.losing_reply.load(SeqCst) {
                // A reply can come in parts, one for each statement. The server hangs up in turn only
                // once it has run them all.
                let _ = self.server.shutdown(Shutdown::Write);
                return Ok(());
            }
            self.answered.store(true, SeqCst);
            (&self.client).write_all(bytes)
        })
    }

    fn close(&self) {
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }
}

fn each_chunk(
    mut source: &TcpStream,
    mut handle: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(()),
            length => handle(&buffer[..length])?,
        }
    }
}

//! A minimal HTTP server for the metrics endpoint. It answers one request on each connection.

use crate::daemon::clients::serve_all;
use crate::daemon::server::{Call, Request};
use crate::protocol::{Command, Reply};
use async_channel::Sender;
use async_executor::LocalExecutor;
use async_io::Async;
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use spillway::{Context, Error, Result};
use std::cell::Cell;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;

const MAX_REQUEST_LEN: usize = 8192;
/// The most episodes in one answer. Anyone who can reach the port may ask, so an answer must not
/// keep the control thread busy for long.
const MAX_EPISODES: usize = 2048;
const OK: &str = "200 OK";
const UNAVAILABLE: &str = "503 Service Unavailable";

pub(crate) struct Endpoint(Async<TcpListener>);

/// Answers the requests of all clients.
struct Handler {
    requests: Sender<Request>,
    /// The highest `reinjected` reported so far. That count falls when the kernel refuses a packet,
    /// and Prometheus would mistake a falling counter for a restart.
    most_reinjected: Cell<u64>,
}

impl Endpoint {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        // The exporter takes up to 200 ms to calibrate a clock on first use. Do that now, so that
        // no scrape waits for it.
        super::render(&Default::default());
        TcpListener::bind(address).and_then(Async::new).map(Self).map_err(|error| {
            Error::new(format!("cannot serve metrics on {address}: {error}"))
                .fix("pass --metrics with an address of this host, and a free port above 1023")
        })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        self.0.get_ref().local_addr().context("cannot tell where metrics are served")
    }

    /// Serves all clients. It runs until the future is dropped.
    pub async fn run(self, executor: &LocalExecutor<'static>, requests: Sender<Request>) {
        let handler = Rc::new(Handler { requests, most_reinjected: Cell::new(0) });
        let accept = async || Ok(self.0.accept().await?.0);
        serve_all(executor, accept, |client| serve(client, Rc::clone(&handler))).await;
    }
}

async fn serve(mut client: Async<TcpStream>, handler: Rc<Handler>) -> io::Result<()> {
    let (mut buffer, mut len) = (vec![0; MAX_REQUEST_LEN], 0);
    let (is_head, (code, body)) = loop {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&buffer[..len]).map(|it| it.is_complete()) {
            Ok(true) => {
                let (method, path) =
                    (request.method.unwrap_or_default(), request.path.unwrap_or_default());
                break (method == "HEAD", handler.answer(method, path).await?);
            }
            Ok(false) if len < MAX_REQUEST_LEN => match client.read(&mut buffer[len..]).await? {
                0 => return Ok(()),
                more => len += more,
            },
            Ok(false) => {
                break (
                    false,
                    ("431 Request Header Fields Too Large", "send under 8 KiB\n".into()),
                );
            }
            Err(error) => break (false, ("400 Bad Request", format!("{error}\n"))),
        }
    };
    let kind = match body.starts_with('{') {
        true => "application/json",
        false => "text/plain; version=0.0.4; charset=utf-8",
    };
    let head = format!(
        "HTTP/1.1 {code}\r\nContent-Type: {kind}\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.write_all((head + if is_head { "" } else { &body }).as_bytes()).await?;
    // Closing with input unread would reset the connection, and could lose the answer.
    client.get_ref().shutdown(Shutdown::Write)?;
    futures_lite::io::copy(client.take(1 << 16), futures_lite::io::sink()).await.map(drop)
}

impl Handler {
    async fn answer(&self, method: &str, target: &str) -> io::Result<(&'static str, String)> {
        let path = target.split('?').next().unwrap_or_default().trim_end_matches('/');
        if !matches!(method, "GET" | "HEAD") {
            return Ok(("405 Method Not Allowed", "use GET\n".into()));
        }
        let command = match path {
            "/metrics" | "/healthz" | "/status" => Command::Status,
            "/destinations" => Command::Destinations,
            "/episodes" => Command::Episodes,
            _ => {
                let paths = "there are /metrics, /healthz, /status, /destinations and /episodes\n";
                return Ok(("404 Not Found", paths.into()));
            }
        };
        Ok(match Call::Command(command).make(&self.requests).await? {
            Reply::Status(mut status) if path == "/metrics" => {
                status.reinjected = status.reinjected.max(self.most_reinjected.get());
                self.most_reinjected.set(status.reinjected);
                (OK, super::render(&status))
            }
            Reply::Status(status) if path == "/healthz" => match status.health_problem() {
                None => (OK, "ok\n".into()),
                Some(problem) => (UNAVAILABLE, format!("{problem}\n")),
            },
            Reply::Error(error) => (UNAVAILABLE, error + "\n"),
            mut reply => {
                if let Reply::Episodes(episodes) = &mut reply {
                    episodes.keep_last(MAX_EPISODES);
                }
                (OK, serde_json::to_string(&reply)? + "\n")
            }
        })
    }
}

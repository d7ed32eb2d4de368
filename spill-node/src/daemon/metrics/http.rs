//! The routes of the metrics endpoint. It answers one request on each connection.

use crate::daemon::clients::serve_all;
use crate::daemon::server::{Call, Request};
use crate::protocol::status::LOST_AFTER;
use crate::protocol::{Command, Reply};
use async_channel::Sender;
use async_executor::LocalExecutor;
use async_io::Async;
use futures_lite::AsyncReadExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use smol_hyper::rt::FuturesIo;
use spillway::{Context, Error, Result};
use std::cell::RefCell;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;

const MAX_REQUEST_LEN: usize = 8192;
/// The most episodes in one answer. Anyone who can reach the port may ask, so an answer must not
/// keep the control thread busy for long.
const MAX_EPISODES: usize = 2048;

pub(crate) struct Endpoint(Async<TcpListener>);

/// Answers the requests of all clients.
struct Handler {
    requests: Sender<Request>,
    highest: RefCell<super::Highest>,
}

impl Endpoint {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        // The exporter takes up to 200 ms to calibrate a clock on first use. Do that now, so that
        // no scrape waits for it.
        super::render(&Default::default(), &mut Default::default());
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
        let handler = Rc::new(Handler { requests, highest: RefCell::default() });
        let accept = async || Ok(self.0.accept().await?.0);
        serve_all(executor, accept, |client| serve(client, Rc::clone(&handler))).await;
    }
}

async fn serve(client: Async<TcpStream>, handler: Rc<Handler>) -> io::Result<()> {
    let service = service_fn(|request| {
        let (handler, (head, _body)) = (&handler, request.into_parts());
        async move { respond(handler.answer(head.method.as_str(), head.uri.path()).await?) }
    });
    let mut server = http1::Builder::new();
    server.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_LEN);
    // A bad request is an error here, but the client has been given its answer.
    let _ = server.serve_connection(FuturesIo::new(&client), service).await;
    // Closing with input unread would reset the connection, and could lose the answer.
    client.get_ref().shutdown(Shutdown::Write)?;
    futures_lite::io::copy(client.take(1 << 16), futures_lite::io::sink()).await.map(drop)
}

fn respond((code, body): (StatusCode, String)) -> io::Result<Response<String>> {
    let kind = match body.starts_with('{') {
        true => "application/json",
        false => "text/plain; version=0.0.4; charset=utf-8",
    };
    let response = Response::builder().status(code).header("Content-Type", kind);
    response.header("Allow", "GET, HEAD").body(body).map_err(io::Error::other)
}

impl Handler {
    async fn answer(&self, method: &str, path: &str) -> io::Result<(StatusCode, String)> {
        let path = path.trim_end_matches('/');
        if !matches!(method, "GET" | "HEAD") {
            return Ok((StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()));
        }
        let command = match path {
            "/metrics" | "/healthz" | "/status" => Command::Status,
            "/destinations" => Command::Destinations,
            "/episodes" => Command::Episodes,
            "/report" => Command::Report,
            _ => {
                let paths =
                    "there are /metrics, /healthz, /status, /destinations, /episodes and /report\n";
                return Ok((StatusCode::NOT_FOUND, paths.into()));
            }
        };
        Ok(match Call::Command(command).make(&self.requests).await? {
            Reply::Status(status) if path == "/metrics" => {
                (StatusCode::OK, super::render(&status, &mut self.highest.borrow_mut()))
            }
            Reply::Status(status) if path == "/healthz" => match status.health_problem() {
                None if status.warnings.iter().any(|it| it == LOST_AFTER) => {
                    (StatusCode::OK, format!("ok\nwarning: {LOST_AFTER}\n"))
                }
                None => (StatusCode::OK, "ok\n".into()),
                Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, format!("{problem}\n")),
            },
            Reply::Error(error) => (StatusCode::SERVICE_UNAVAILABLE, error + "\n"),
            mut reply => {
                if let Reply::Episodes(episodes) = &mut reply {
                    episodes.keep_last(MAX_EPISODES);
                }
                (StatusCode::OK, serde_json::to_string(&reply)? + "\n")
            }
        })
    }
}

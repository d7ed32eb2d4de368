//! Listens on the control socket, and passes each client's request to the control thread's loop.

use crate::daemon::clients::serve_all;
use crate::protocol::capture::CaptureOptions;
use crate::protocol::{ClientRequest, Command, ControlAddress, Reply};
use async_channel::Sender;
use async_executor::LocalExecutor;
use async_io::Async;
use futures_lite::io::BufReader;
use futures_lite::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use rustix::process::geteuid;
use spillway::{Error, Result};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

const MAX_REQUEST_LEN: u64 = 4096;

pub(crate) struct Server {
    listener: Async<UnixListener>,
    address: ControlAddress,
}

/// A call that waits for its answer.
pub(crate) struct Request {
    pub call: Call,
    pub caller: Caller,
}

pub(crate) enum Call {
    Command(Command),
    /// A capture is streamed straight to the client's socket. Only a refusal goes through
    /// [`Caller`].
    Capture(CaptureOptions, UnixStream),
    Plan(forwarder::plan::PlanRequest),
}

pub(crate) struct Caller(Sender<Reply>);

impl Caller {
    pub fn answer(self, reply: Result<Reply>) {
        let reply = reply.unwrap_or_else(|error| Reply::Error(error.to_string()));
        // The client may have given up.
        let _ = self.0.try_send(reply);
    }
}

impl Call {
    /// Sends this call on `requests`, and waits for the answer.
    pub async fn make(self, requests: &Sender<Request>) -> io::Result<Reply> {
        let (caller, reply) = async_channel::bounded(1);
        let request = Request { call: self, caller: Caller(caller) };
        requests.send(request).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        reply.recv().await.map_err(io::Error::other)
    }
}

impl Server {
    pub fn bind(address: &ControlAddress) -> Result<Self> {
        let bind = || -> io::Result<Self> {
            let listener = Async::new(UnixListener::bind_addr(&address.0)?)?;
            if let Some(path) = address.0.as_pathname() {
                fs::set_permissions(path, Permissions::from_mode(0o660))?;
            }
            Ok(Self { listener, address: address.clone() })
        };
        bind().map_err(|error| {
            Error::new(format!("cannot listen on {address}: {error}")).fix("pass another --control")
        })
    }

    /// Forwards every client's request to `requests`. It runs until the future is dropped.
    pub async fn run(self, executor: &LocalExecutor<'static>, requests: Sender<Request>) {
        let accept = async || Ok(self.listener.accept().await?.0);
        let serve = |client| serve(self.admits(&client), client, requests.clone());
        serve_all(executor, accept, serve).await;
    }

    /// File permissions protect a socket at a path. An abstract socket has none, so the peer must
    /// be root or the node's own user.
    fn admits(&self, client: &Async<UnixStream>) -> bool {
        self.address.0.as_pathname().is_some()
            || rustix::net::sockopt::socket_peercred(client)
                .is_ok_and(|peer| peer.uid.is_root() || peer.uid == geteuid())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // If this fails, the next node removes the stale file.
        let _ = self.address.0.as_pathname().map(fs::remove_file);
    }
}

async fn serve(
    is_admitted: bool,
    mut client: Async<UnixStream>,
    requests: Sender<Request>,
) -> io::Result<()> {
    if !is_admitted {
        return Ok(());
    }
    let mut line = Vec::new();
    BufReader::new((&client).take(MAX_REQUEST_LEN)).read_until(b'\n', &mut line).await?;
    let reply = match ClientRequest::parse(&line) {
        Ok(ClientRequest::Command(command)) => Call::Command(command).make(&requests).await?,
        Ok(ClientRequest::Capture(options)) => {
            Call::Capture(options, client.get_ref().try_clone()?).make(&requests).await?
        }
        Ok(ClientRequest::Plan(order)) => Call::Plan(order).make(&requests).await?,
        Err(error) => Reply::Error(format!("not a request that this node knows: {error}")),
    };
    client.write_all(format!("{}\n", serde_json::to_string(&reply)?).as_bytes()).await
}

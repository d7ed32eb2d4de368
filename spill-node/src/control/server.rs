//! Listening on the control socket. Each client has a task and a deadline of its own, so a slow one
//! holds up no other.

use super::{Command, ControlAddress, Reply};
use async_channel::Sender;
use async_executor::LocalExecutor;
use async_io::{Async, Timer};
use futures_lite::io::BufReader;
use futures_lite::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, FutureExt, Stream};
use rustix::process::geteuid;
use spillway::{Error, Result};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

const MAX_REQUEST_LEN: u64 = 4096;
const CLIENT_DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct Server {
    listener: Async<UnixListener>,
    address: ControlAddress,
}

/// A command that waits for its answer.
pub(crate) struct Request {
    pub command: Command,
    reply_to: Sender<Reply>,
}

impl Request {
    pub fn answer(self, reply: Result<Reply>) {
        let reply = reply.unwrap_or_else(|error| Reply::Error(error.to_string()));
        // The client may have given up.
        let _ = self.reply_to.try_send(reply);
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

    /// The requests of all clients, for as long as `executor` runs and the stream is kept.
    pub fn requests<'a>(
        self,
        executor: &'a LocalExecutor<'static>,
    ) -> impl Stream<Item = Request> + Unpin + 'a {
        let (sender, receiver) = async_channel::bounded(1);
        let state = (self, sender, receiver);
        Box::pin(futures_lite::stream::unfold(state, move |state| async move {
            let (server, sender, receiver) = &state;
            let request = receiver.recv().or(server.accept_all(executor, sender)).await.ok()?;
            Some((request, state))
        }))
    }

    async fn accept_all<T>(
        &self,
        executor: &LocalExecutor<'static>,
        requests: &Sender<Request>,
    ) -> T {
        loop {
            match self.listener.accept().await {
                Ok((client, _)) if self.admits(&client) => {
                    let give_up = async {
                        Timer::after(CLIENT_DEADLINE).await;
                        Err(io::ErrorKind::TimedOut.into())
                    };
                    executor.spawn(serve(client, requests.clone()).or(give_up)).detach();
                }
                Ok(_) => {}
                // Out of descriptors, most likely. Clients' deadlines will free some.
                Err(_) => drop(Timer::after(Duration::from_millis(100)).await),
            }
        }
    }

    /// A path has its permissions. An abstract socket has none, so ask who is calling.
    fn admits(&self, client: &Async<UnixStream>) -> bool {
        self.address.0.as_pathname().is_some()
            || rustix::net::sockopt::socket_peercred(client)
                .is_ok_and(|peer| peer.uid.is_root() || peer.uid == geteuid())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // The next node clears away a file that is left.
        let _ = self.address.0.as_pathname().map(fs::remove_file);
    }
}

async fn serve(mut client: Async<UnixStream>, requests: Sender<Request>) -> io::Result<()> {
    let mut line = Vec::new();
    BufReader::new((&client).take(MAX_REQUEST_LEN)).read_until(b'\n', &mut line).await?;
    let reply = match serde_json::from_slice(&line) {
        Err(error) => Reply::Error(format!("not a request that this node knows: {error}")),
        Ok(command) => {
            let (reply_to, reply) = async_channel::bounded(1);
            requests
                .send(Request { command, reply_to })
                .await
                .map_err(|_| io::ErrorKind::BrokenPipe)?;
            reply.recv().await.map_err(io::Error::other)?
        }
    };
    client.write_all(format!("{}\n", serde_json::to_string(&reply)?).as_bytes()).await
}

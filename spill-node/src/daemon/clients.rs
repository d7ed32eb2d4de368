//! Serves clients concurrently. Each has its own task and deadline, so none can hold up another.

use async_executor::{LocalExecutor, Task};
use async_io::Timer;
use futures_lite::{FutureExt, future};
use std::collections::VecDeque;
use std::io;
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(5);
/// Beyond this number the oldest client is dropped, so that idle clients cannot lock others out.
const MAX_CLIENTS: usize = 128;

/// Runs `serve` for each client that `accept` gives. Dropping the future drops the clients.
pub(crate) async fn serve_all<C, F: Future<Output = io::Result<()>> + 'static>(
    executor: &LocalExecutor<'static>,
    accept: impl AsyncFn() -> io::Result<C>,
    serve: impl Fn(C) -> F,
) {
    let mut clients = VecDeque::<Task<_>>::new();
    loop {
        match accept().await {
            Ok(client) => {
                clients.retain(|task| !task.is_finished());
                clients.drain(..clients.len().saturating_sub(MAX_CLIENTS - 1));
                clients.push_back(executor.spawn(within(DEADLINE, serve(client))));
                future::yield_now().await;
            }
            // The process is probably out of file descriptors. Some will be freed as clients time
            // out.
            Err(_) => drop(Timer::after(Duration::from_millis(100)).await),
        }
    }
}

pub(crate) async fn within<T>(
    time: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let give_up = async {
        Timer::after(time).await;
        Err(io::ErrorKind::TimedOut.into())
    };
    work.or(give_up).await
}

//! Serving clients so that none can hold up another: each has a task and a deadline of its own.

use async_executor::{LocalExecutor, Task};
use async_io::Timer;
use futures_lite::{FutureExt, future};
use std::collections::VecDeque;
use std::io;
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(5);
/// With more, the one that has been there longest is dropped. So idle ones cannot lock others out.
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
            // Out of descriptors, most likely. Clients' deadlines will free some.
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

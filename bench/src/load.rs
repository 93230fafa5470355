//! The one load generator, which drives Berth and its peers alike from a single thread.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::runtime::{Builder, Runtime};

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(runtime);
    RUNTIME.block_on(work)
}

/// Makes `calls` calls in all, each client waiting for one answer before it asks again. Returns the calls a second.
pub fn rate<C>(clients: &mut [C], calls: usize, call: impl AsyncFn(&mut C)) -> f64 {
    let (left, began) = (Cell::new(calls), Instant::now());
    let keep_calling = async |client: &mut C| {
        while let Some(fewer) = left.get().checked_sub(1) {
            left.set(fewer);
            call(client).await;
        }
    };
    // Otherwise tokio's budget is spent by a few clients, and all the others are polled in vain.
    let all = clients.iter_mut().map(keep_calling).collect::<FuturesUnordered<_>>();
    block_on(tokio::task::unconstrained(all.count()));
    calls as f64 / began.elapsed().as_secs_f64()
}

pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

/// A random idempotency key, as long as those of Berth's own client.
pub fn new_key() -> String {
    format!("{:036x}", fastrand::u128(..))
}

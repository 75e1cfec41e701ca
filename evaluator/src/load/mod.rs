//! The load generator: streams completions from a server that may be hostile, and notes when each
//! token came.
//!
//! It has one thread of its own and speaks HTTP/1.1 itself. That keeps the node's other work off
//! its clock, and leaves nothing between a socket and a timestamp.

pub(crate) mod bench;
mod connection;
mod event;
mod flood;
mod forward;
mod lag;
mod request;
mod response;
mod shape;
pub(crate) mod stream;
mod target;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use connection::Connection;
pub(crate) use event::error_message;
use futures::future::join_all;
use lag::Tick;
pub(crate) use request::completion_request;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use scrutineer_report::{Failure, Reason};
use stream::{Completion, Expected, Reply};
pub(crate) use target::{Target, base_path};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::OrHostFault;

/// Connections are opened before the clock starts, a few at a time so that the server's backlog
/// never overflows.
const OPENED_AT_ONCE: usize = 32;
const PAUSE_AFTER_OPENING: Duration = Duration::from_millis(10);
/// Those that are not open by then are opened when they are needed.
const OPENING_TIME: Duration = Duration::from_secs(1);
/// Open files that the process may have besides the connections.
const OTHER_OPEN_FILES: u64 = 1024;

/// When a request may be sent. It also needs a free connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    /// A closed loop, in which one request goes out as soon as another ends.
    AtOnce,
    /// This long after the batch began.
    At(Duration),
    /// Once the request before it has been answered: it is the next turn of that conversation.
    AfterPrevious,
}

impl Release {
    /// For the request at this place of a schedule, which is empty in a closed loop.
    pub fn in_schedule(schedule: &[Duration], place: usize) -> Self {
        schedule.get(place).copied().map_or(Self::AtOnce, Self::At)
    }
}

/// All that the generator knows of a request, but for its body.
#[derive(Clone, Copy)]
pub(crate) struct RequestTerms {
    pub release: Release,
    pub expected: Expected,
}

/// A batch of requests, and how to send them.
pub(crate) struct Load {
    pub target: Target,
    pub requests: Vec<RequestTerms>,
    /// The JSON of the request with this index.
    pub body: Box<dyn Fn(usize) -> Vec<u8> + Send + Sync>,
    pub concurrency: usize,
    pub request_limit: Duration,
    /// The first failure of a request is then that of the whole load.
    pub stops_at_a_failure: bool,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub elapsed: Duration,
    /// In the order of the requests.
    pub replies: Vec<Result<Reply, Failure>>,
    /// For how long the generator's own thread was kept from running.
    pub lag: Duration,
}

/// A load under way, which its workers share.
struct Run {
    load: Load,
    next_request: AtomicUsize,
}

/// What came of the request with this index.
struct IndexedReply {
    index: usize,
    reply: Result<Reply, Failure>,
}

impl Load {
    /// Dropping the future stops the load.
    pub async fn run(self) -> Result<Outcome, Failure> {
        allow_open_files(self.concurrency as u64 + OTHER_OPEN_FILES);

        let (sender, outcome) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .on_thread_park(flood::pause_if_flooded)
            .build()
            .or_host_fault("start the load generator")?;
        std::thread::Builder::new()
            .name("load".into())
            .spawn(move || self.run_on_this_thread(&runtime, sender))
            .or_host_fault("start the load generator")?;

        outcome.await.or_host_fault("finish the load")?
    }

    /// Stops early if nobody waits for the outcome any more.
    fn run_on_this_thread(
        self,
        runtime: &Runtime,
        mut sender: oneshot::Sender<Result<Outcome, Failure>>,
    ) {
        let finished = runtime.block_on(async {
            tokio::select! {
                outcome = self.drive() => Some(outcome),
                () = sender.closed() => None,
            }
        });
        if let Some(outcome) = finished {
            let _ = sender.send(outcome);
        }
    }

    /// One for each worker; `None` where it could not be opened in time.
    async fn open_connections(&self) -> Vec<Option<Connection>> {
        let wanted = self.concurrency.min(self.requests.len());
        let deadline = Instant::now() + OPENING_TIME;

        let mut connections = Vec::new();
        while connections.len() < wanted && Instant::now() < deadline {
            let attempts = (connections.len()..wanted)
                .take(OPENED_AT_ONCE)
                .map(|_| timeout_at(deadline, Connection::open(&self.target)));
            let group = join_all(attempts).await;
            connections.extend(group.into_iter().map(|opened| opened.ok()?.ok()));
            sleep(PAUSE_AFTER_OPENING).await;
        }
        connections.resize_with(wanted, || None);
        connections
    }

    /// Starts the workers, and adds up this thread's lag until they have all finished.
    async fn drive(self) -> Result<Outcome, Failure> {
        let connections = self.open_connections().await;
        let run = Arc::new(Run {
            load: self,
            next_request: AtomicUsize::new(0),
        });

        let began = Instant::now();
        let mut workers = JoinSet::new();
        for connection in connections {
            workers.spawn(run.clone().work(connection, began));
        }

        let mut replies: Vec<IndexedReply> = Vec::new();
        let mut lag = Duration::ZERO;
        let mut tick = Tick::next();
        loop {
            tokio::select! {
                done = workers.join_next() => match done {
                    Some(done) => replies.extend(done.or_host_fault("finish the load")??),
                    None => break,
                },
                () = sleep_until(tick.due) => {
                    lag += tick.lag();
                    tick = Tick::next();
                }
            }
        }
        let elapsed = began.elapsed();
        lag += tick.lag();

        replies.sort_by_key(|indexed| indexed.index);
        Ok(Outcome {
            elapsed,
            replies: replies.into_iter().map(|indexed| indexed.reply).collect(),
            lag,
        })
    }
}

impl Run {
    /// Takes requests one after another until none is left.
    async fn work(
        self: Arc<Self>,
        mut connection: Option<Connection>,
        began: Instant,
    ) -> Result<Vec<IndexedReply>, Failure> {
        let load = &self.load;
        let mut replies = Vec::new();
        let mut previous = None;
        let mut last_token_at = None;
        while let Some(index) = self.take_request(previous) {
            previous = Some(index);
            let request = load.target.request(&(load.body)(index));
            let RequestTerms { release, expected } = load.requests[index];

            let sent = wait_until_due(release, began, last_token_at).await;
            let exchange = self.exchange(&mut connection, &request, expected, sent);
            let reply = timeout(load.request_limit, exchange)
                .await
                .unwrap_or_else(|_| Err(too_slow(load.request_limit)));
            last_token_at = reply
                .as_ref()
                .ok()
                .and_then(|reply| last_arrival(reply, sent));

            match reply {
                Err(failure) if load.stops_at_a_failure => return Err(failure),
                reply => replies.push(IndexedReply { index, reply }),
            }
        }
        Ok(replies)
    }

    /// The next request for a worker that has just finished `previous`. A conversation stays with
    /// the worker that opened it, so no turn is sent before the last one has been answered.
    fn take_request(&self, previous: Option<usize>) -> Option<usize> {
        if let Some(previous) = previous
            && self.is_a_later_turn(previous + 1)
        {
            return Some(previous + 1);
        }
        loop {
            let index = self.next_request.fetch_add(1, Ordering::Relaxed);
            if !self.is_a_later_turn(index) {
                return (index < self.load.requests.len()).then_some(index);
            }
        }
    }

    fn is_a_later_turn(&self, index: usize) -> bool {
        let request = self.load.requests.get(index);
        request.is_some_and(|request| request.release == Release::AfterPrevious)
    }

    /// Sends a request on the `kept` connection or on a new one, and reads the reply. Afterwards
    /// `kept` holds the connection if it can carry another request.
    async fn exchange(
        &self,
        kept: &mut Option<Connection>,
        request: &[u8],
        expected: Expected,
        sent: Instant,
    ) -> Result<Reply, Failure> {
        loop {
            let mut connection = match kept.take().filter(Connection::is_fresh) {
                Some(connection) => connection,
                None => Connection::open(&self.load.target).await?,
            };
            let mut completion = Completion::new(expected, request.len());
            let result = connection
                .exchange(request, sent.into_std(), &mut completion)
                .await;

            // The server closed a connection that it had kept, just as this request went out on it.
            if result.is_err() && connection.was_dropped_while_idle() {
                continue;
            }
            let can_be_kept = result?;
            *kept = can_be_kept.then_some(connection);
            return completion.finish();
        }
    }
}

fn last_arrival(reply: &Reply, sent: Instant) -> Option<Instant> {
    let arrival = reply.arrivals.last()?;
    Some(sent + Duration::from_micros(arrival.micros))
}

/// Returns the moment from which the request is timed. `last_token_at` is of the worker's request
/// before it.
async fn wait_until_due(
    release: Release,
    began: Instant,
    last_token_at: Option<Instant>,
) -> Instant {
    let after = match release {
        Release::AtOnce => return Instant::now(),
        // Otherwise a server could hold a stream open after its last token, and so put the next
        // turn off at no cost.
        Release::AfterPrevious => return last_token_at.unwrap_or_else(Instant::now),
        Release::At(after) => after,
    };
    let due = began + after;

    // A request that has to wait for a free connection is late by the server's doing, so its clock
    // runs.
    let is_overdue = due < Instant::now();
    sleep_until(due).await;
    if is_overdue { due } else { Instant::now() }
}

fn too_slow(limit: Duration) -> Failure {
    Failure::new(Reason::RequestTimeout, format!("the limit is {limit:?}"))
}

/// Many systems start a process with room for only 1,024. If this fails, the connections say why.
fn allow_open_files(wanted: u64) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < wanted) {
        let raised = Rlimit {
            current: Some(maximum.unwrap_or(wanted).min(wanted)),
            maximum,
        };
        let _ = setrlimit(Resource::Nofile, raised);
    }
}

/// Poisson arrivals, from uniform draws in [0, 1). Through libm, so that every machine has the same
/// schedule.
pub(crate) fn poisson_schedule(per_second: f64, draws: impl Iterator<Item = f64>) -> Vec<Duration> {
    let arrivals = draws.scan(0.0, |seconds, draw| {
        *seconds -= libm::log(1.0 - draw) / per_second;
        Some(Duration::from_micros((*seconds * 1e6) as u64))
    });
    arrivals.collect()
}

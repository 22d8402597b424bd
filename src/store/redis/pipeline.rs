//! Many callers' commands on one wire. Those that come together share a write, and Redis answers them in order.
//!
//! A command fails when the connection has been silent for its timeout. While replies keep coming, one that waits is only
//! behind others, so this node's own queue is not taken for a fault of Redis.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use super::fault::Fault;
use super::outgoing::Outgoing;
use super::reply::Frame;
use super::transport;
use super::wire::{self, Wire};
use super::word::{Words, write_command};
use crate::store::linger;

/// Callers awaiting a reply from one shard. A further one fails at once.
pub(super) const MAX_IN_FLIGHT: usize = 32_768;

/// It also counts the commands whose callers have gone. One more ends the connection.
const MAX_UNANSWERED: usize = 2 * MAX_IN_FLIGHT;

/// The timeouts that a command may wait in all, however steadily those before it are answered.
const MOST_TIMEOUTS: u32 = 20;

/// In each, the runtime looks at its sockets. A large command or reply takes several.
const CATCH_UP_ROUNDS: usize = 4;

pub(super) struct Pipeline {
    /// `None` once the connection has ended.
    outbox: Mutex<Option<Outbox>>,
    filled: Notify,
}

/// The commands that the pump has yet to see.
#[derive(Default)]
struct Outbox {
    commands: Outgoing,
    callers: Vec<Caller>,
}

struct Caller {
    reply: oneshot::Sender<Result<Frame, Fault>>,
    timeout: Duration,
}

/// A command that Redis has yet to answer.
struct Unanswered {
    /// `None` once it has timed out.
    caller: Option<Caller>,
    /// It counts from when the pump took the command, since any delay before that is this node's own.
    sent: Instant,
}

/// Moves the bytes. Dropping it closes the socket and fails the commands under way, even if Redis is frozen.
pub(super) struct Pump {
    pipeline: Arc<Pipeline>,
    wire: Wire,
    unanswered: VecDeque<Unanswered>,
    last_reply: Instant,
    /// The last write had several commands, so the node is busy.
    was_shared: bool,
    /// No command times out before this.
    alarm: Option<Instant>,
}

impl Pipeline {
    pub(super) fn over(wire: Wire) -> (Arc<Self>, Pump) {
        let pipeline = Arc::new(Self { outbox: Mutex::new(Some(Outbox::default())), filled: Notify::new() });
        let pump = Pump {
            pipeline: Arc::clone(&pipeline),
            wire,
            unanswered: VecDeque::new(),
            last_reply: Instant::now(),
            was_shared: false,
            alarm: None,
        };
        (pipeline, pump)
    }

    /// The command is sent even if the future is dropped.
    pub(super) fn send(
        &self,
        command: &[&Words],
        timeout: Duration,
    ) -> impl Future<Output = Result<Frame, Fault>> + use<> {
        let (reply, replied) = oneshot::channel();
        if let Some(outbox) = &mut *self.outbox.lock() {
            write_command(command, &mut outbox.commands);
            outbox.callers.push(Caller { reply, timeout });
            if outbox.callers.len() == 1 {
                self.filled.notify_one();
            }
        }
        async { replied.await.unwrap_or_else(|_| Err(transport::closed())) }
    }

    fn waiting(&self) -> usize {
        self.outbox.lock().as_ref().map_or(0, |outbox| outbox.callers.len())
    }
}

impl Pump {
    /// Ends with the connection.
    pub(super) async fn run(mut self) -> Fault {
        let Err(fault) = self.pump().await;
        for caller in self.unanswered.drain(..).filter_map(|command| command.caller) {
            let _ = caller.reply.send(Err(fault.clone()));
        }
        fault
    }

    async fn pump(&mut self) -> Result<Infallible, Fault> {
        let pipeline = Arc::clone(&self.pipeline);
        let mut timer = pin!(sleep_until(Instant::now()));
        loop {
            let alarm = self.alarm;
            if let Some(alarm) = alarm.filter(|alarm| *alarm != timer.deadline()) {
                timer.as_mut().reset(alarm);
            }
            tokio::select! {
                biased;
                fault = poll_fn(|cx| self.poll_wire(cx)) => return Err(fault),
                () = &mut timer, if alarm.is_some() => {
                    let now = Instant::now();
                    let is_overdue = |it: &Unanswered| it.deadline(self.last_reply).is_some_and(|end| end <= now);
                    if self.unanswered.iter().any(is_overdue) {
                        self.while_pumping(let_runtime_catch_up()).await?;
                    }
                    self.time_out(now);
                }
                () = pipeline.filled.notified() => {
                    if self.was_shared || !self.unanswered.is_empty() {
                        self.while_pumping(linger(|| pipeline.waiting())).await?;
                    }
                    self.take_commands();
                    if self.unanswered.len() > MAX_UNANSWERED {
                        return Err(Fault::too_slow());
                    }
                }
            }
        }
    }

    async fn while_pumping(&mut self, pause: impl Future<Output = ()>) -> Result<(), Fault> {
        tokio::select! {
            biased;
            fault = poll_fn(|cx| self.poll_wire(cx)) => Err(fault),
            () = pause => Ok(()),
        }
    }

    fn take_commands(&mut self) {
        let sent = Instant::now();
        let Some(outbox) = &mut *self.pipeline.outbox.lock() else { return };
        self.wire.queue(&mut outbox.commands);
        self.was_shared = outbox.callers.len() > 1;
        let shortest = outbox.callers.iter().map(|caller| caller.timeout).min();
        self.alarm = self.alarm.into_iter().chain(shortest.and_then(|it| sent.checked_add(it))).min();
        self.unanswered.extend(outbox.callers.drain(..).map(|it| Unanswered { caller: Some(it), sent }));
    }

    /// It is ready only when the connection has ended.
    fn poll_wire(&mut self, cx: &mut Context<'_>) -> Poll<Fault> {
        let written = self.wire.poll_write(cx);
        let unanswered = self.unanswered.len();
        while let Poll::Ready(frame) = self.wire.poll_frame(cx) {
            let reply = match frame {
                Ok(frame) => Fault::or_reply(frame),
                Err(fault) => return Poll::Ready(fault),
            };
            let Some(command) = self.unanswered.pop_front() else { return Poll::Ready(wire::not_redis()) };
            if let Some(caller) = command.caller {
                let _ = caller.reply.send(reply);
            }
        }
        if self.unanswered.len() < unanswered {
            self.last_reply = Instant::now();
        }
        if let Poll::Ready(Err(fault)) = written { Poll::Ready(fault) } else { Poll::Pending }
    }

    /// Fails the commands whose time was up at `moment`. They keep their places, since Redis may yet answer.
    fn time_out(&mut self, moment: Instant) {
        self.alarm = None;
        for command in &mut self.unanswered {
            let Some(deadline) = command.deadline(self.last_reply) else { continue };
            match command.caller.take_if(|_| deadline <= moment) {
                Some(caller) => drop(caller.reply.send(Err(Fault::too_slow()))),
                None => self.alarm = Some(self.alarm.map_or(deadline, |alarm| alarm.min(deadline))),
            }
        }
    }
}

/// On a busy node the silence may be its own, with bytes that wait for the socket or in it. On an idle one this takes no time.
async fn let_runtime_catch_up() {
    for _ in 0..CATCH_UP_ROUNDS {
        yield_now().await;
    }
}

impl Unanswered {
    fn deadline(&self, last_reply: Instant) -> Option<Instant> {
        let timeout = self.caller.as_ref()?.timeout;
        let waited = last_reply.saturating_duration_since(self.sent);
        self.sent.checked_add(waited.saturating_add(timeout).min(timeout.saturating_mul(MOST_TIMEOUTS)))
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.pipeline.outbox.lock().take();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio::task::JoinHandle;
    use tokio::time::sleep;

    use super::*;
    use crate::store::redis::fault::Kind;
    use crate::store::redis::word::words;

    const TIMEOUT: Duration = Duration::from_millis(100);

    fn connect(room: usize) -> (Arc<Pipeline>, DuplexStream, JoinHandle<Fault>) {
        let (client, server) = duplex(room);
        let (pipeline, pump) = Pipeline::over(Wire::new(Box::pin(client)));
        (pipeline, server, tokio::spawn(pump.run()))
    }

    fn ping(pipeline: &Pipeline) -> impl Future<Output = Result<Frame, Fault>> + use<> {
        pipeline.send(&[&words!["PING"]], TIMEOUT)
    }

    #[tokio::test(start_paused = true)]
    async fn replies_find_their_callers_past_those_who_left_or_timed_out() {
        let (pipeline, mut server, _) = connect(1024);
        drop(ping(&pipeline));
        assert_eq!(ping(&pipeline).await.unwrap_err().kind, Kind::Unavailable);
        let last = ping(&pipeline);
        sleep(TIMEOUT / 2).await;
        server.write_all(b":1\r\n:2\r\n:3\r\n").await.unwrap();
        assert_eq!(last.await.unwrap(), Frame::Integer(3));
    }

    #[tokio::test(start_paused = true)]
    async fn a_command_waits_behind_steady_replies_but_not_for_ever() {
        let (pipeline, mut server, _) = connect(4096);
        let began = Instant::now();
        let replies: Vec<_> = (0..50).map(|_| ping(&pipeline)).collect();
        tokio::spawn(async move {
            loop {
                sleep(TIMEOUT * 9 / 10).await;
                server.write_all(b"+PONG\r\n").await.unwrap();
            }
        });
        let replies = futures_util::future::join_all(replies).await;
        assert_eq!(replies.iter().take_while(|reply| reply.is_ok()).count(), 22);
        assert_eq!(began.elapsed(), TIMEOUT * MOST_TIMEOUTS);
    }

    #[tokio::test(start_paused = true)]
    async fn each_command_has_its_own_timeout_even_if_the_socket_takes_nothing() {
        let (pipeline, _server, _) = connect(1);
        let began = Instant::now();
        let mut patient = pin!(pipeline.send(&[&words!["PING"]], TIMEOUT * 5));
        sleep(TIMEOUT).await;
        assert!(ping(&pipeline).await.is_err());
        assert_eq!(began.elapsed(), TIMEOUT * 2);
        assert!(patient.as_mut().now_or_never().is_none());
        assert!(patient.await.is_err());
        assert_eq!(began.elapsed(), TIMEOUT * 5);
    }

    #[tokio::test(start_paused = true)]
    async fn commands_arrive_whole_and_in_order_through_a_narrow_socket() {
        let (pipeline, mut server, _) = connect(7);
        let mut expected = Vec::new();
        let mut received = Vec::new();
        for number in 0..200_u64 {
            let digits = number.to_string().len();
            expected.extend(format!("*2\r\n$3\r\nGET\r\n${digits}\r\n{number}\r\n").bytes());
            drop(pipeline.send(&[&words!["GET"], &words![number]], TIMEOUT));
            // Each command is queued behind another share of those before it.
            let wanted = (expected.len() - received.len()).saturating_sub(number as usize % 40);
            (&mut server).take(wanted as u64).read_to_end(&mut received).await.unwrap();
        }
        server.take((expected.len() - received.len()) as u64).read_to_end(&mut received).await.unwrap();
        assert_eq!(received, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_ends_fails_its_callers_at_once() {
        for last_words in [&b""[..], b"HTTP/1.1 400 Bad Request\r\n", b"$5\r\nab"] {
            let (pipeline, mut server, pump) = connect(1024);
            let began = Instant::now();
            let reply = ping(&pipeline);
            server.read_u8().await.unwrap();
            server.write_all(last_words).await.unwrap();
            drop(server);
            assert_eq!(reply.await.unwrap_err().kind, Kind::Lost);
            assert_eq!(pump.await.unwrap().kind, Kind::Lost);
            assert_eq!(ping(&pipeline).await.unwrap_err().kind, Kind::Lost);
            assert_eq!(began.elapsed(), Duration::ZERO);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_to_no_command_ends_the_connection() {
        let (_pipeline, mut server, pump) = connect(1024);
        server.write_all(b"+OK\r\n").await.unwrap();
        assert_eq!(pump.await.unwrap().kind, Kind::Lost);
    }
}

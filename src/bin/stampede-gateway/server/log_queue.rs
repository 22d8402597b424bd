//! Holds log lines for the thread that writes them, so that a reader who stalls holds up no request.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// The writer may hold as much again.
const MAX_QUEUED: usize = 4 << 20;
/// A pipe takes a write of this size whole, so another process's lines do not land inside ours.
const PIPE_BUF: usize = 4096;
/// Under load, lines gather for this long, so that a request does not pay for waking the writer.
const PAUSE: Duration = Duration::from_millis(1);
/// At the exit, a reader that takes nothing for this long has stalled.
const STALL: Duration = Duration::from_secs(1);
const MAX_FLUSH: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct LogQueue {
    state: Mutex<State>,
    has_lines: Condvar,
    is_flushed: Condvar,
    /// Counts the writes that have ended, which shows whether the reader is moving.
    writes: AtomicU64,
    dropped: AtomicU64,
}

#[derive(Debug)]
struct State {
    lines: Vec<u8>,
    is_writing: bool,
}

impl LogQueue {
    pub const fn new() -> Self {
        Self {
            state: Mutex::new(State { lines: Vec::new(), is_writing: false }),
            has_lines: Condvar::new(),
            is_flushed: Condvar::new(),
            writes: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
        }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// Writes lines for ever. Once the sink takes lines again, `report` is told how many were dropped.
    pub fn write_to(&self, mut sink: impl Write, report: impl Fn(u64)) -> ! {
        let mut reported = 0;
        loop {
            self.wait_for_lines();
            let mut is_well = self.deliver(&mut sink, &self.take());
            while is_well && self.dropped() > reported {
                // The report is a line too, so the queue is emptied to make room for it.
                let earlier = self.take();
                let dropped = self.dropped();
                report(dropped - reported);
                reported = dropped;
                is_well = self.deliver(&mut sink, &earlier);
            }
            sleep(PAUSE);
        }
    }

    /// Waits until every line is written, unless the reader has stalled or is too slow.
    pub fn wait_until_written(&self) {
        let deadline = Instant::now() + MAX_FLUSH;
        let mut state = self.state.lock();
        while (state.is_writing || !state.lines.is_empty()) && Instant::now() < deadline {
            let writes = self.writes.load(Relaxed);
            let waited = self.is_flushed.wait_until(&mut state, deadline.min(Instant::now() + STALL));
            if waited.timed_out() && self.writes.load(Relaxed) == writes {
                return;
            }
        }
    }

    fn wait_for_lines(&self) {
        let mut state = self.state.lock();
        while state.lines.is_empty() {
            state.is_writing = false;
            self.is_flushed.notify_all();
            self.has_lines.wait(&mut state);
        }
        state.is_writing = true;
    }

    fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.state.lock().lines)
    }

    /// Whether the sink took all the lines. If it fails, as a full disk does, the rest count as dropped.
    fn deliver(&self, sink: &mut impl Write, mut lines: &[u8]) -> bool {
        while !lines.is_empty() {
            match sink.write(next_piece(lines)) {
                Ok(written @ 1..) => {
                    lines = lines.get(written..).unwrap_or_default();
                    self.writes.fetch_add(1, Relaxed);
                }
                // A parent process may have made the pipe non-blocking.
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                {
                    sleep(PAUSE);
                }
                Ok(0) | Err(_) => {
                    self.dropped
                        .fetch_add(lines.iter().filter(|&&byte| byte == b'\n').count() as u64, Relaxed);
                    return false;
                }
            }
        }
        true
    }
}

/// As many whole lines as one write to a pipe keeps together, or the start of a longer line.
fn next_piece(lines: &[u8]) -> &[u8] {
    let most = lines.get(..PIPE_BUF).unwrap_or(lines);
    most.iter().rposition(|&byte| byte == b'\n').and_then(|end| most.get(..=end)).unwrap_or(most)
}

/// Each write is one line, which is queued or dropped whole.
impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        if state.lines.len() + line.len() > MAX_QUEUED {
            self.dropped.fetch_add(1, Relaxed);
        } else {
            state.lines.extend_from_slice(line);
            self.has_lines.notify_one();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

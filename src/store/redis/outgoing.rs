//! Bytes on their way to Redis.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;

/// A longer record goes to the socket from where it lies. No budget would count a copy of it.
const LONGEST_COPY: usize = 4 << 10;

/// Most commands fit, so that their bytes are never moved.
const USUAL_LEN: usize = 256;

const PIECES_IN_A_WRITE: usize = 64;

#[derive(Default)]
pub(super) struct Outgoing {
    /// None is empty.
    pieces: VecDeque<Bytes>,
    /// It follows the pieces.
    tail: Vec<u8>,
}

impl Outgoing {
    pub(super) fn copy(&mut self, bytes: &[u8]) {
        if self.tail.is_empty() {
            self.tail.reserve(bytes.len() + USUAL_LEN);
        }
        self.tail.extend_from_slice(bytes);
    }

    pub(super) fn share(&mut self, bytes: &Bytes) {
        if bytes.len() <= LONGEST_COPY {
            return self.copy(bytes);
        }
        self.seal();
        self.pieces.push_back(bytes.clone());
    }

    pub(super) fn extend(&mut self, more: &Self) {
        more.pieces.iter().for_each(|piece| self.share(piece));
        self.copy(&more.tail);
    }

    /// Leaves `more` empty.
    pub(super) fn append(&mut self, more: &mut Self) {
        self.seal();
        more.seal();
        self.pieces.append(&mut more.pieces);
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.pieces.push_back(std::mem::take(&mut self.tail).into());
        }
    }

    /// It is ready once the socket has sent everything.
    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        mut socket: Pin<&mut (impl AsyncWrite + ?Sized)>,
    ) -> Poll<io::Result<()>> {
        self.seal();
        while !self.pieces.is_empty() {
            let slices: Vec<_> =
                self.pieces.iter().take(PIECES_IN_A_WRITE).map(|it| IoSlice::new(it)).collect();
            match ready!(socket.as_mut().poll_write_vectored(cx, &slices))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.advance(written),
            }
        }
        socket.poll_flush(cx)
    }

    fn advance(&mut self, mut written: usize) {
        while let Some(piece) = self.pieces.front_mut() {
            if written < piece.len() {
                return piece.advance(written);
            }
            written -= piece.len();
            self.pieces.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::{AsyncReadExt, duplex};

    use super::*;
    use crate::model::chunk::CHUNK_LEN;
    use crate::store::redis::word::{words, write_command};

    #[test]
    fn a_chunk_is_never_copied_on_its_way_to_the_socket() {
        let chunk = Bytes::from(vec![7; CHUNK_LEN]);
        let (mut outbox, mut wire) = (Outgoing::default(), Outgoing::default());
        write_command(&[&words!["SET", "key"], &words![chunk, "PX", "15000"]], &mut outbox);
        wire.append(&mut outbox);
        assert!(wire.pieces.iter().any(|piece| piece.as_ptr_range() == chunk.as_ptr_range()));
    }

    #[tokio::test]
    async fn shared_and_copied_bytes_arrive_in_order_through_any_socket() {
        let mut random = fastrand::Rng::with_seed(1);
        for room in [100, LONGEST_COPY + 1, 1 << 20] {
            let (mut outgoing, mut expected) = (Outgoing::default(), Vec::new());
            for _ in 0..PIECES_IN_A_WRITE {
                let mut more = Outgoing::default();
                for _ in 0..random.usize(..4) {
                    let length = [0, 1, LONGEST_COPY, LONGEST_COPY + 1][random.usize(..4)];
                    let record: Bytes = (0..length).map(|_| random.u8(..)).collect();
                    more.share(&record);
                    expected.extend(record);
                }
                if random.bool() { outgoing.extend(&more) } else { outgoing.append(&mut more) }
            }
            let ((mut client, mut server), mut received) = (duplex(room), Vec::new());
            let writing = poll_fn(move |cx| outgoing.poll_write(cx, Pin::new(&mut client)));
            let writing = tokio::spawn(writing);
            server.read_to_end(&mut received).await.unwrap();
            writing.await.unwrap().unwrap();
            assert!(received == expected, "with room for {room} bytes");
        }
    }
}

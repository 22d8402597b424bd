//! Writes a small message from one buffer. Copying it costs less than the kernel's way to a socket for `writev`.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use smallvec::SmallVec;
use tokio::io::AsyncWrite;

const SMALL: usize = 2048;

pub fn poll_write<W: AsyncWrite + ?Sized>(
    socket: Pin<&mut W>,
    cx: &mut Context<'_>,
    pieces: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    match pieces {
        [whole] => socket.poll_write(cx, whole),
        _ if pieces.iter().map(|piece| piece.len()).sum::<usize>() <= SMALL => {
            let mut whole = SmallVec::<[u8; SMALL]>::new();
            for piece in pieces {
                whole.extend_from_slice(piece);
            }
            socket.poll_write(cx, &whole)
        }
        _ => socket.poll_write_vectored(cx, pieces),
    }
}

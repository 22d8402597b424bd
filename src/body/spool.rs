//! A body in transit on this node: an append-only run of chunks, with a cursor for each reader.
//!
//! A chunk stays in memory only while the budget allows. A reader that comes for it later reads it from the
//! near cache or the store, so a slow reader holds up nobody.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use futures_util::future::{BoxFuture, Shared};
use http::HeaderMap;

use super::memory::Reservation;
use crate::error::BodyError;

pub(super) type Download = Shared<BoxFuture<'static, Option<Bytes>>>;

pub(super) struct Slot {
    pub(super) bytes: Range<u64>,
    pub(super) data: Option<Bytes>,
    pub(super) reservation: Option<Reservation>,
    pub(super) in_store: bool,
    pub(super) download: Option<Download>,
}

impl Slot {
    pub(super) fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// Keeps the data if there is a reservation for it.
    pub(super) fn hold(&mut self, data: Option<Bytes>, reservation: Option<Reservation>) {
        (self.data, self.reservation) = data.zip(reservation).unzip();
    }
}

pub(super) enum End {
    Whole {
        trailers: Option<HeaderMap>,
    },
    /// The first reader to get here takes the origin's error.
    Cut(Option<BodyError>),
    /// The rest cannot be had from the store.
    Lost,
}

#[derive(Default)]
pub(super) struct Spool {
    /// As the origin declared it.
    pub(super) length: Option<u64>,
    /// The index of the first slot. A reader that is further back has lost its place.
    first: u32,
    slots: VecDeque<Slot>,
    sealed: u64,
    /// What has come since the last chunk was sealed.
    pub(super) tail: Vec<u8>,
    pub(super) end: Option<End>,
    cursors: HashMap<u64, u64>,
    readers_so_far: u64,
}

/// The indexes of the chunks that a body's readers are at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Demand {
    pub(super) slowest: u32,
    pub(super) fastest: u32,
}

impl Demand {
    pub(super) fn and(self, other: Self) -> Self {
        Self { slowest: self.slowest.min(other.slowest), fastest: self.fastest.max(other.fastest) }
    }
}

/// Any body that can still take a new reader has fewer chunks. No reader is kept further behind than this.
pub(super) const MOST_SLOTS: u32 = 8192;

/// What a reader finds at its cursor.
pub(super) enum Piece {
    Data(Bytes),
    /// It is in the chunk with this index, which is not in memory.
    Elsewhere {
        index: u32,
        bytes: Range<u64>,
    },
    Trailers(Option<HeaderMap>),
    Cut(Option<BodyError>),
    /// The body may be whole, but not for this reader.
    Lost,
    NotYet,
}

impl Spool {
    pub(super) fn new(length: Option<u64>) -> Self {
        Self { length, ..Self::default() }
    }

    pub(super) fn total(&self) -> u64 {
        self.sealed + self.tail.len() as u64
    }

    pub(super) fn has_declared_length(&self) -> bool {
        self.length.is_none_or(|length| length == self.total())
    }

    /// The last byte of a declared length waits for the end. With it, a cut body could pass for a whole one.
    fn readable(&self) -> u64 {
        match (self.length, &self.end) {
            (Some(length), None | Some(End::Cut(_) | End::Lost)) => {
                self.total().min(length.saturating_sub(1))
            }
            _ => self.total(),
        }
    }

    pub(super) fn indexes(&self) -> Range<u32> {
        self.first..self.first.saturating_add(self.slots.len() as u32)
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter()
    }

    pub(super) fn slot(&mut self, index: u32) -> Option<&mut Slot> {
        self.slots.get_mut(index.checked_sub(self.first)? as usize)
    }

    /// Adds a chunk that is not in memory yet, and returns its index.
    pub(super) fn push(&mut self, length: u64, in_store: bool) -> u32 {
        let (index, bytes) = (self.indexes().end, self.sealed..self.sealed + length);
        self.sealed = bytes.end;
        self.slots.push_back(Slot { bytes, data: None, reservation: None, in_store, download: None });
        index
    }

    /// The index of the chunk that has, or will have, the byte at `offset`.
    pub(super) fn index_of(&self, offset: u64) -> u32 {
        self.first.saturating_add(self.slots.partition_point(|slot| slot.bytes.end <= offset) as u32)
    }

    pub(super) fn read(&mut self, wanted: Range<u64>) -> Piece {
        let (offset, end, index) =
            (wanted.start, wanted.end.min(self.readable()), self.index_of(wanted.start));
        if offset >= end {
            return match &mut self.end {
                None => Piece::NotYet,
                Some(End::Whole { trailers }) => Piece::Trailers(trailers.clone()),
                Some(End::Cut(error)) => Piece::Cut(error.take()),
                Some(End::Lost) => Piece::Lost,
            };
        }
        let sealed = self.sealed;
        match self.slot(index) {
            Some(slot) if offset < slot.bytes.start => Piece::Lost,
            Some(Slot { bytes, data: Some(data), .. }) => Piece::Data(part(data, bytes, offset..end)),
            Some(slot) => Piece::Elsewhere { index, bytes: slot.bytes.clone() },
            None => {
                let fresh = offset
                    .checked_sub(sealed)
                    .and_then(|at| self.tail.get(at as usize..(end - sealed) as usize));
                fresh.map_or(Piece::Lost, |fresh| Piece::Data(Bytes::copy_from_slice(fresh)))
            }
        }
    }

    /// As much of `wanted` as may be read from a chunk that has come from elsewhere.
    pub(super) fn read_from(&self, data: &Bytes, bytes: &Range<u64>, wanted: Range<u64>) -> Bytes {
        part(data, bytes, wanted.start..wanted.end.min(self.readable()))
    }

    pub(super) fn add_reader(&mut self, offset: u64) -> u64 {
        self.readers_so_far += 1;
        self.cursors.insert(self.readers_so_far, offset);
        self.readers_so_far
    }

    pub(super) fn move_reader(&mut self, reader: u64, offset: Option<u64>) {
        match offset {
            Some(offset) => self.cursors.insert(reader, offset),
            None => self.cursors.remove(&reader),
        };
    }

    pub(super) fn readers(&self) -> usize {
        self.cursors.len()
    }

    fn slowest(&self) -> Option<u64> {
        self.cursors.values().copied().min()
    }

    /// `None` if it has no reader.
    pub(super) fn demand(&self) -> Option<Demand> {
        let fastest = self.cursors.values().copied().max()?;
        Some(Demand { slowest: self.index_of(self.slowest()?), fastest: self.index_of(fastest) })
    }

    /// The index of the chunk that lies `bytes` before the one with this index.
    pub(super) fn index_before(&self, index: u32, bytes: u64) -> u32 {
        let slot = self.slots.get(index.saturating_sub(self.first) as usize);
        self.index_of(slot.map_or(self.sealed, |slot| slot.bytes.start).saturating_sub(bytes))
    }

    /// Whether every reader, present or to come, can finish with no help from the store.
    pub(super) fn is_all_in_memory(&self) -> bool {
        let is_held = |slot: &Slot| slot.data.is_some() && slot.in_store;
        // A tail may still become a chunk for a late follower, and then leave memory.
        let is_sealed = matches!(self.end, Some(End::Whole { .. })) && self.tail.is_empty();
        is_sealed && self.first == 0 && self.slots.iter().all(is_held)
    }

    pub(super) fn has_waiting_reader(&self) -> bool {
        self.cursors.values().any(|offset| *offset >= self.readable())
    }

    /// Forgets the chunks before `index`.
    pub(super) fn drop_before(&mut self, index: u32) {
        while self.first < index && self.slots.pop_front().is_some() {
            self.first += 1;
        }
    }

    /// Frees the memory of the chunks that every reader has passed.
    pub(super) fn free_passed(&mut self) {
        let slowest = self.slowest().unwrap_or(u64::MAX);
        self.slots
            .iter_mut()
            .take_while(|slot| slot.bytes.end <= slowest)
            .for_each(|slot| slot.hold(None, None));
    }
}

/// `data` is the `bytes` of the body, and `wanted` starts within them.
fn part(data: &Bytes, bytes: &Range<u64>, wanted: Range<u64>) -> Bytes {
    data.slice((wanted.start - bytes.start) as usize..(wanted.end.min(bytes.end) - bytes.start) as usize)
}

//! Addresses that move with the tile.
//!
//! A kernel has a cursor for each of its stores, and then one for each value that reads memory or the loop's position.

use crate::kernel::{Access, BufferId, Instr, Kernel};
use crate::view::{Ints, View};
use smallvec::SmallVec;

pub(super) type Addresses = SmallVec<[usize; 16]>;

pub(super) struct Cursor {
    /// Without a buffer, the address is a plain position.
    buffer: Option<BufferId>,
    offset: i64,
    byte_strides: Ints,
}

impl Cursor {
    fn new(buffer: Option<BufferId>, size: usize, view: &View) -> Cursor {
        let size = size as i64;
        Cursor {
            buffer,
            offset: view.offset() * size,
            byte_strides: view.strides().iter().map(|stride| stride * size).collect(),
        }
    }

    pub fn of_access(access: &Access) -> Cursor {
        Cursor::new(Some(access.buffer), access.size, &access.view)
    }

    pub fn of_value(instr: &Instr) -> Option<Cursor> {
        match instr {
            Instr::Load(access) | Instr::Gather { access, .. } => Some(Cursor::of_access(access)),
            Instr::Index(view) => Some(Cursor::new(None, 1, view)),
            // It holds the place of the load that an epilogue has there.
            Instr::Product(..) => Some(Cursor::new(None, 0, &View::uniform(&[]))),
            _ => None,
        }
    }

    pub fn all(kernel: &Kernel) -> Vec<Cursor> {
        let stores = kernel.stores.iter().map(|store| Cursor::of_access(&store.access));
        stores.chain(kernel.values.iter().filter_map(|value| Cursor::of_value(&value.instr))).collect()
    }

    /// For each value, the number of its cursor. It means nothing for a value that has none.
    pub fn numbers(kernel: &Kernel) -> Vec<usize> {
        let (mut numbers, mut next) = (Vec::new(), kernel.stores.len());
        for value in &kernel.values {
            numbers.push(next);
            next += usize::from(Cursor::of_value(&value.instr).is_some());
        }
        numbers
    }

    /// The stores and the loads, each with the number of its cursor.
    pub fn accesses(kernel: &Kernel) -> impl Iterator<Item = (usize, &Access)> {
        let loads = kernel.values.iter().zip(Cursor::numbers(kernel)).filter_map(|(value, number)| {
            if let Instr::Load(access) = &value.instr { Some((number, access)) } else { None }
        });
        kernel.stores.iter().map(|store| &store.access).enumerate().chain(loads)
    }

    /// Its address at the first index.
    #[inline]
    pub fn start(&self, buffers: &[usize]) -> usize {
        self.buffer.map_or(0, |id| buffers[id]).wrapping_add_signed(self.offset as isize)
    }

    pub fn starts(cursors: &[Cursor], buffers: &[usize]) -> Addresses {
        cursors.iter().map(|cursor| cursor.start(buffers)).collect()
    }

    #[inline]
    pub fn at(&self, start: usize, origin: &[i64]) -> usize {
        let bytes: i64 = self.byte_strides.iter().zip(origin).map(|(stride, at)| stride * at).sum();
        start.wrapping_add_signed(bytes as isize)
    }
}

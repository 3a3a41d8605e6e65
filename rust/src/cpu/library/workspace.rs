//! The matrices that `faer` reads, works in and fills.

use super::Operand;
use crate::error::Result;
use crate::storage::HostMemory;
use faer::dyn_stack::{MemStack, StackReq};
use faer::traits::ComplexField;
use faer::{MatMut, MatRef, Par, c64};
use std::cell::{Cell, RefCell};
use std::ops::{Add, Div, Mul};

const CACHE_LINE: usize = 64;
const SMALLEST_BLOCK: usize = 1 << 14;

/// A matrix's element, which is real or complex.
pub(super) trait Number:
    ComplexField<Real = f64, Canonical = Self>
    + Copy
    + Add<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + 'static
{
    fn from_complex(number: c64) -> Self;
    fn complex(self) -> c64;

    fn of(real: f64) -> Self {
        Self::from_complex(real.into())
    }

    fn conjugate(self) -> Self {
        Self::from_complex(self.complex().conj())
    }

    fn size(self) -> f64 {
        if Self::IS_REAL { self.complex().re.abs() } else { self.complex().norm() }
    }

    fn times(self, factor: f64) -> Self {
        Self::from_complex(self.complex().scale(factor))
    }

    fn over(self, divisor: f64) -> Self {
        Self::from_complex(self.complex().unscale(divisor))
    }
}

impl Number for f64 {
    fn from_complex(number: c64) -> f64 {
        number.re
    }

    fn complex(self) -> c64 {
        self.into()
    }
}

impl Number for c64 {
    fn from_complex(number: c64) -> c64 {
        number
    }

    fn complex(self) -> c64 {
        self
    }
}

/// One matrix, vector or number of a batch, in row-major order.
pub(super) struct Item {
    address: usize,
    element_bytes: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Item {
    /// # Safety
    ///
    /// The operand must have an item `at`, which nothing else writes while this lives.
    pub unsafe fn of(operand: &Operand, batch_axes: usize, at: usize) -> Item {
        let [rows, columns] = [0, 1].map(|axis| operand.sizes.get(batch_axes + axis).map_or(1, |&size| size as usize));
        let element_bytes = operand.dtype.size();
        Item { address: operand.address + at * rows * columns * element_bytes, element_bytes, rows, columns }
    }

    pub fn matrix<T>(&self) -> MatRef<'_, T> {
        faer::reborrow::IntoConst::into_const(self.matrix_mut())
    }

    /// Only one may be in use at a time.
    pub fn matrix_mut<T>(&self) -> MatMut<'_, T> {
        assert_eq!(size_of::<T>(), self.element_bytes);
        // SAFETY: the promise that was made for it.
        unsafe { MatMut::from_raw_parts_mut(self.address as *mut T, self.rows, self.columns, self.columns as isize, 1) }
    }

    pub fn fill<T>(&self, element: impl Fn(usize, usize) -> T) {
        fill(self.matrix_mut(), element)
    }

    pub fn fill_with_nan(&self) {
        match self.element_bytes {
            8 => self.fill(|_, _| f64::NAN),
            _ => self.fill(|_, _| c64::new(f64::NAN, f64::NAN)),
        }
    }
}

/// In squares, since the elements often come from a matrix in the other order.
#[inline(always)]
fn fill<T>(matrix: MatMut<T>, element: impl Fn(usize, usize) -> T) {
    const SIDE: usize = 32;
    let ((rows, columns), start) = (matrix.shape(), matrix.as_ptr_mut());
    let (down, across) = (matrix.row_stride(), matrix.col_stride());
    for top in (0..rows).step_by(SIDE) {
        for left in (0..columns).step_by(SIDE) {
            for row in top..rows.min(top + SIDE) {
                for column in left..columns.min(left + SIDE) {
                    // SAFETY: both are in range.
                    unsafe { start.offset(row as isize * down + column as isize * across).write(element(row, column)) };
                }
            }
        }
    }
}

/// Memory from the pool, so that a large matrix costs no page faults, and running out is an error.
pub(super) struct Workspace {
    pub threads: Par,
    blocks: RefCell<Vec<HostMemory>>,
    /// The addresses in the last block that have not been given out.
    free: Cell<(usize, usize)>,
}

#[expect(clippy::mut_from_ref, reason = "no part is given out twice")]
impl Workspace {
    pub fn new(threads: Par) -> Workspace {
        Workspace { threads, blocks: RefCell::default(), free: Cell::default() }
    }

    pub fn cleared(&mut self) -> &Workspace {
        let blocks = self.blocks.get_mut();
        blocks.drain(..blocks.len().saturating_sub(1));
        self.free.get_mut().0 = blocks.last().map_or(0, |last| last.as_ptr() as usize);
        self
    }

    fn take<T>(&self, count: usize) -> Result<*mut T> {
        let bytes = (count.max(1) * size_of::<T>()).next_multiple_of(CACHE_LINE);
        if self.free.get().1 - self.free.get().0 < bytes {
            let block = HostMemory::new(bytes.max(SMALLEST_BLOCK))?;
            self.free.set((block.as_ptr() as usize, block.as_ptr() as usize + bytes.max(SMALLEST_BLOCK)));
            self.blocks.borrow_mut().push(block);
        }
        let (start, end) = self.free.get();
        self.free.set((start + bytes, end));
        Ok(start as *mut T)
    }

    pub fn numbers<T: bytemuck::Pod>(&self, count: usize) -> Result<&mut [T]> {
        // SAFETY: the part is new and aligned, and any bytes are such a number.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.take(count)?, count) })
    }

    pub fn stack(&self, needed: StackReq) -> Result<&mut MemStack> {
        let bytes = needed.unaligned_bytes_required();
        // SAFETY: the part is new.
        Ok(MemStack::new(unsafe { std::slice::from_raw_parts_mut(self.take(bytes)?, bytes) }))
    }

    /// In column-major order.
    pub fn matrix<T>(
        &self,
        (rows, columns): (usize, usize),
        element: impl Fn(usize, usize) -> T,
    ) -> Result<MatMut<'_, T>> {
        // An odd number of cache lines keeps the elements of a row in different cache sets.
        let line = CACHE_LINE / size_of::<T>();
        let pitch = if rows < 2 * line { rows } else { (rows.div_ceil(line) | 1) * line };
        let start = self.take(pitch * columns)?;
        // SAFETY: the part is new, and is filled before it is read.
        let matrix = || unsafe { MatMut::from_raw_parts_mut(start, rows, columns, 1, pitch as isize) };
        fill(matrix().transpose_mut(), |column, row| element(row, column));
        Ok(matrix())
    }

    pub fn copy<T: Copy>(&self, matrix: MatRef<T>) -> Result<MatMut<'_, T>> {
        self.matrix(matrix.shape(), |row, column| matrix[(row, column)])
    }

    pub fn zeros<T: Number>(&self, shape: (usize, usize)) -> Result<MatMut<'_, T>> {
        self.matrix(shape, |_, _| T::of(0.0))
    }
}

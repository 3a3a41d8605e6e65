//! An array: strided elements of a store, which is plain memory until a graph needs it as a tensor.

use super::declining::attempt;
use super::sizes::{Sizes, count_of, strides_for};
use crate::cpu::direct::{self, Strided};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{MAX_RANK, UOp, fixed_shape};
use crate::python::detached::detached;
use crate::runtime;
use crate::storage::{Buffer, Device, HostMemory};
use crate::tensor::{History, Hosted, Tensor};
use crate::view::View;
use pyo3::prelude::*;
use smallvec::SmallVec;
use std::cell::{Cell, OnceCell, UnsafeCell};
use std::mem::MaybeUninit;
use std::rc::Rc;

/// Elementwise work on up to this many elements ends before fusing it would have paid.
pub const SMALL: i64 = 1 << 16;
/// Work that has nothing to fuse with runs at once up to this many elements, from which a plan's threads pay.
pub const MIDDLING: i64 = 1 << 18;
/// An array is computed before it is built on, once the chain of operations beneath it is this long.
const MAX_BACKLOG: u32 = 64;
const INLINE_WORDS: usize = 8;
/// Larger stores come from the pool, which aligns them for vectors.
const MAX_HEAP_BYTES: usize = 1000;

/// The elements that an array and its views share. The interpreter's lock guards it.
struct Store {
    /// Of the memory that it has until it has a tensor.
    address: Cell<usize>,
    inline: UnsafeCell<MaybeUninit<[u64; INLINE_WORDS]>>,
    heap: Box<[MaybeUninit<u64>]>,
    buffer: Cell<Option<Buffer>>,
    count: i64,
    tensor: OnceCell<Tensor>,
}

impl Store {
    #[inline]
    fn empty(count: i64) -> Store {
        let (address, inline) = (0.into(), MaybeUninit::uninit().into());
        Store { address, inline, heap: Box::default(), buffer: None.into(), count, tensor: OnceCell::new() }
    }
}

/// A clone shares the layout until either is changed.
#[derive(Clone)]
pub struct Array(Rc<Layout>);

/// Strides and the offset count elements.
#[derive(Clone)]
pub struct Layout {
    store: Rc<Store>,
    pub dtype: DType,
    pub sizes: Sizes,
    pub strides: Sizes,
    pub offset: i64,
    pub is_read_only: bool,
}

impl std::ops::Deref for Array {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.0
    }
}

impl std::ops::DerefMut for Array {
    fn deref_mut(&mut self) -> &mut Layout {
        Rc::make_mut(&mut self.0)
    }
}

/// An array's memory. It stays valid while no Python code runs and the interpreter's lock is held.
pub struct Access<'a> {
    pub elements: Strided<'a>,
    buffer: Option<Buffer>,
}

impl<'a> Access<'a> {
    /// The elements. The buffer that keeps them valid goes into `holder`.
    #[inline]
    pub fn held_in(self, holder: &mut Option<Buffer>) -> Strided<'a> {
        *holder = self.buffer;
        self.elements
    }
}

/// # Safety
///
/// The elements must be in row-major order and of this type, and nothing may write them meanwhile.
#[inline]
pub unsafe fn slice_of<'a, T>(elements: &Strided) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(elements.address as *const T, count_of(elements.sizes) as usize) }
}

/// # Safety
///
/// As for [`slice_of`], and nothing else may read them either.
#[inline]
pub unsafe fn mut_slice_of<'a, T>(elements: &Strided) -> &'a mut [T] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(elements.address as *mut T, count_of(elements.sizes) as usize) }
}

fn address_of(buffer: &Buffer) -> usize {
    buffer.memory::<HostMemory>().as_ptr() as usize
}

impl Array {
    /// Row-major, with elements that are yet to be written.
    pub fn new(dtype: DType, sizes: Sizes) -> Result<Array> {
        ensure!(sizes.len() <= MAX_RANK, Value, "{} axes are more than the {MAX_RANK} allowed", sizes.len());
        let count = count_of(&sizes);
        let (bytes, mut store) = ((count as usize).saturating_mul(dtype.size()), Store::empty(count));
        if bytes > MAX_HEAP_BYTES {
            return Ok(Array::over(Buffer::new(Device::CPU, bytes, HostMemory::new(bytes)?), dtype, sizes));
        }
        if bytes > 8 * INLINE_WORDS {
            store.heap = Box::new_uninit_slice(bytes.div_ceil(8));
        }
        let (heap, store) = ((!store.heap.is_empty()).then_some(store.heap.as_mut_ptr()), Rc::new(store));
        store.address.set(heap.map_or(store.inline.get() as usize, |heap| heap as usize));
        Ok(Array::whole(store, dtype, sizes))
    }

    /// The buffer must be this array's alone.
    pub fn over(buffer: Buffer, dtype: DType, sizes: Sizes) -> Array {
        let store = Store {
            address: address_of(&buffer).into(),
            buffer: Some(buffer).into(),
            ..Store::empty(count_of(&sizes))
        };
        Array::whole(store.into(), dtype, sizes)
    }

    #[inline]
    fn whole(store: Rc<Store>, dtype: DType, sizes: Sizes) -> Array {
        Array(Layout { store, dtype, strides: strides_for(&sizes), sizes, offset: 0, is_read_only: false }.into())
    }

    pub fn of_tensor(tensor: &Tensor) -> Result<Option<Array>> {
        let Some((owner, layout, is_read_only)) = tensor.located()? else { return Ok(None) };
        let node = owner.uop()?;
        let store = Store { tensor: owner.into(), ..Store::empty(node.numel().value()?) }.into();
        let (sizes, mut strides) = (Sizes::from_slice(layout.shape()), Sizes::from_slice(layout.strides()));
        if layout.is_contiguous() {
            strides = strides_for(&sizes);
        }
        Ok(Some(Array(
            Layout { store, dtype: node.dtype(), sizes, strides, offset: layout.offset(), is_read_only }.into(),
        )))
    }

    /// For a value that is yet to be computed.
    pub fn pending(node: UOp) -> Result<Array> {
        let (dtype, sizes) = (node.dtype(), Sizes::from_slice(&node.sizes()?));
        let tensor = Tensor::computed(node, &[], History::Kept);
        tensor.note_pending();
        Ok(Array::whole(Store { tensor: tensor.into(), ..Store::empty(count_of(&sizes)) }.into(), dtype, sizes))
    }

    /// The layout must stay within the store.
    #[inline]
    pub fn with_layout(&self, sizes: Sizes, strides: Sizes, offset: i64) -> Array {
        Array(Layout { store: self.store.clone(), sizes, strides, offset, ..*self.0 }.into())
    }

    pub fn count(&self) -> i64 {
        count_of(&self.sizes)
    }

    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    pub fn store_count(&self) -> i64 {
        self.store.count
    }

    /// Equal for arrays that share writes.
    pub fn store_id(&self) -> usize {
        self.store.tensor.get().map_or(Rc::as_ptr(&self.store) as usize, Tensor::id)
    }

    pub fn shares_store(&self, other: &Array) -> bool {
        self.store_id() == other.store_id()
    }

    pub fn byte_strides(&self) -> impl Iterator<Item = isize> {
        // An axis of one element may have any stride, and other libraries look for the usual one.
        let strides = if self.is_row_major() { strides_for(&self.sizes) } else { self.strides.clone() };
        strides.into_iter().map(|stride| stride as isize * self.dtype.size() as isize)
    }

    pub fn is_row_major(&self) -> bool {
        let mut axes = self.sizes.iter().zip(&self.strides).rev().filter(|axis| *axis.0 != 1);
        axes.try_fold(1, |next, (size, &stride)| (stride == next).then_some(next * size)).is_some() || self.count() == 0
    }

    pub fn is_whole(&self) -> bool {
        self.count() == self.store.count && self.is_row_major()
    }

    pub fn is_same(&self, other: &Array) -> bool {
        Rc::ptr_eq(&self.store, &other.store)
            && (self.offset, &self.sizes, &self.strides) == (other.offset, &other.sizes, &other.strides)
    }

    pub fn permuted(&self, order: impl Iterator<Item = usize> + Clone) -> Array {
        let [sizes, strides] = [&self.sizes, &self.strides].map(|own| order.clone().map(|axis| own[axis]).collect());
        self.with_layout(sizes, strides, self.offset)
    }

    /// A view with as many elements, if strides can describe it.
    pub fn reshaped(&self, sizes: Sizes) -> Option<Array> {
        if self.is_row_major() {
            let strides = strides_for(&sizes);
            return Some(self.with_layout(sizes, strides, self.offset));
        }
        let view = self.view().reshape(&sizes).ok()??;
        Some(self.with_layout(sizes, view.strides().into(), view.offset()))
    }

    /// Leading axes of size 1 may go.
    pub fn broadcast_to(&self, sizes: &[i64]) -> Option<Array> {
        let (mut strides, extra) = (Sizes::from_elem(0, sizes.len()), self.rank().saturating_sub(sizes.len()));
        for ((stride, size), axis) in strides.iter_mut().zip(sizes).rev().zip((0..self.rank()).rev()) {
            *stride =
                if self.sizes[axis] == *size { self.strides[axis] } else { (self.sizes[axis] == 1).then_some(0)? };
        }
        self.sizes[..extra].iter().all(|&size| size == 1).then(|| self.with_layout(sizes.into(), strides, self.offset))
    }

    fn view(&self) -> View {
        View::new(self.sizes[..].into(), self.strides[..].into(), self.offset, None)
    }

    #[inline(always)]
    fn access(&self, start: usize, buffer: Option<Buffer>) -> Access<'_> {
        let address = start.wrapping_add_signed(self.offset as isize * self.dtype.size() as isize);
        Access { elements: Strided { address, dtype: self.dtype, sizes: &self.sizes, strides: &self.strides }, buffer }
    }

    /// The elements of an array that has just been made.
    pub fn fresh(&self) -> Strided<'_> {
        assert!(self.store.tensor.get().is_none());
        self.access(self.store.address.get(), None).elements
    }

    /// `None` unless it is ready.
    #[inline(always)]
    pub fn try_read(&self) -> Option<Access<'_>> {
        match self.store.tensor.get().map(|tensor| tensor.hosted(self.dtype)) {
            None => Some(self.access(self.store.address.get(), None)),
            Some(Hosted::Ready(buffer)) => Some(self.access(address_of(&buffer), Some(buffer))),
            Some(_) => None,
        }
    }

    /// It must be asked for before any read of the same store.
    #[inline(always)]
    pub fn try_write(&self) -> Option<Access<'_>> {
        match self.store.tensor.get() {
            _ if self.is_read_only => None,
            None => Some(self.access(self.store.address.get(), None)),
            Some(tensor) => tensor.writable(self.dtype).map(|buffer| self.access(address_of(&buffer), Some(buffer))),
        }
    }

    fn hosted(&self) -> Option<Hosted> {
        self.store.tensor.get().map(|tensor| tensor.hosted(self.dtype))
    }

    /// Whether it is ready, or would be once it was computed.
    pub fn is_hosted(&self) -> bool {
        !matches!(self.hosted(), Some(Hosted::Graph))
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.hosted(), Some(Hosted::Pending))
    }

    pub fn is_pinned(&self) -> bool {
        self.store.tensor.get().is_some_and(Tensor::is_pinned)
    }

    /// Whether the target is part of a store that this reads. A plan that wrote it would have to copy all of that.
    pub fn reads_around(&self, target: &Array) -> bool {
        let reads = |buffer| self.store.tensor.get().is_some_and(|tensor| tensor.reads(&buffer));
        !target.is_whole()
            && (self.shares_store(target)
                || matches!(target.hosted(), Some(Hosted::Ready(buffer)) if reads(buffer.clone())))
    }

    /// Whether work on it that has nothing to fuse with is better done at once.
    pub fn is_middling(&self) -> bool {
        match self.count() {
            ..=SMALL => true,
            count => (count <= MIDDLING && !self.is_pending()) || self.is_pinned(),
        }
    }

    pub fn make_ready(&self, py: Python) -> PyResult<()> {
        match self.store.tensor.get() {
            Some(tensor) if self.is_pending() => attempt(py, |settings| tensor.make_ready(settings)),
            _ => Ok(()),
        }
    }

    pub fn make_writable(&self, py: Python, keeps_foreign: bool) -> PyResult<()> {
        match self.store.tensor.get() {
            Some(tensor) if self.is_hosted() && tensor.writable(self.dtype).is_none() => {
                attempt(py, |settings| tensor.make_writable(keeps_foreign, settings))
            }
            _ => Ok(()),
        }
    }

    /// Computes it if need be.
    #[inline]
    pub fn read(&self, py: Python) -> PyResult<Option<Access<'_>>> {
        if let Some(access) = self.try_read() {
            return Ok(Some(access));
        }
        self.make_ready(py)?;
        Ok(self.try_read())
    }

    /// A row-major copy of what is ready.
    pub fn copied(&self) -> Result<Option<Array>> {
        let Some(source) = self.try_read() else { return Ok(None) };
        let copy = Array::new(self.dtype, Sizes::from_slice(&self.sizes))?;
        // SAFETY: the copy is new.
        unsafe { direct::copy(&copy.fresh(), &source.elements) };
        Ok(Some(copy))
    }

    /// Itself or a copy, computed.
    pub fn row_major(self, py: Python) -> PyResult<Option<Array>> {
        self.make_ready(py)?;
        Ok(if self.is_row_major() { Some(self) } else { self.copied()? })
    }

    /// The tensor that holds its store.
    pub fn owner(&self) -> Result<&Tensor> {
        if let Some(tensor) = self.store.tensor.get() {
            return Ok(tensor);
        }
        let (store, bytes) = (&self.store, self.store.count as usize * self.dtype.size());
        // SAFETY: the store has this many bytes.
        let small =
            || runtime::upload(unsafe { std::slice::from_raw_parts(store.address.get() as _, bytes) }, Device::CPU);
        let shape = fixed_shape(if self.is_whole() { &self.sizes } else { std::slice::from_ref(&store.count) });
        let own = store.buffer.take();
        let node = UOp::from_buffer(own.clone().map_or_else(small, Ok)?, self.dtype, &shape);
        // Without a tensor, the store goes on using its address.
        let node = node.inspect_err(|_| store.buffer.set(own))?;
        Ok(store.tensor.get_or_init(|| Tensor::for_old_data(node)))
    }

    /// Its elements, from a node that has its store's.
    pub fn picked_from(&self, store: &UOp) -> Result<UOp> {
        if !self.is_row_major() || self.count() == 0 {
            return store.view(self.view());
        }
        // A plan takes a run of elements by its address, wherever that starts.
        let part = match self.is_whole() {
            true => store.clone(),
            false => {
                store.reshape(&[store.numel()])?.narrow(0, self.offset.into(), (self.offset + self.count()).into())?
            }
        };
        part.reshape(&fixed_shape(&self.sizes))
    }

    /// A tensor that shares its writes.
    pub fn tensor(&self) -> Result<Tensor> {
        let owner = self.owner()?;
        if self.is_whole() && !self.is_read_only && owner.uop()?.sizes()?[..] == self.sizes[..] {
            return Ok(owner.clone());
        }
        owner.old_view(self.view(), self.is_read_only, |store| self.picked_from(store))
    }

    /// Its value, for an operation to build on.
    pub fn node(&self, py: Python) -> PyResult<UOp> {
        let owner = self.owner()?;
        if owner.is_overdue(MAX_BACKLOG)? {
            detached(py, "CPU", |settings| owner.make_ready(settings))?;
        }
        Ok(self.picked_from(&owner.uop()?)?)
    }
}

/// Computes those that need it, and only then takes the memory of all.
pub fn read_all<'a>(py: Python, arrays: &'a [Array]) -> PyResult<Option<SmallVec<[Access<'a>; 3]>>> {
    let all = || arrays.iter().map(Array::try_read).collect::<Option<_>>();
    if let Some(ready) = all() {
        return Ok(Some(ready));
    }
    if arrays.iter().all(Array::is_hosted) {
        arrays.iter().try_for_each(|array| array.make_ready(py))?;
    }
    Ok(all())
}

//! A fused kernel: a loop nest, and straight-line code for one point of it.

use super::BufferId;
use crate::dtype::DType;
use crate::scalar::{BinaryOp, Lane, UnaryOp};
use crate::view::{Ints, View};
use smallvec::{SmallVec, smallvec};

pub type ValueId = usize;

/// A buffer's elements, as a view over the kernel's loop axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub buffer: BufferId,
    /// Bytes in an element. Loads zero-extend to the lane, and stores truncate.
    pub size: usize,
    pub view: View,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "a kernel has few values, and they are built once")]
pub enum Instr {
    /// Lane bits.
    Const(u64),
    /// A constant that is given anew on each run.
    Scalar(usize),
    /// The position that an unmasked view gives.
    Index(View),
    /// 1 inside a view's mask, and 0 outside.
    Valid(View),
    /// 0 outside the view's mask.
    Load(Access),
    /// The element that is `position` strides past where an unmasked view points, or 0 unless `0 <= position < len`.
    Gather {
        access: Access,
        stride: i64,
        len: i64,
        position: ValueId,
    },
    Unary(UnaryOp, ValueId),
    Binary(BinaryOp, ValueId, ValueId),
    Select(ValueId, ValueId, ValueId),
    /// The nearest value in another lane. Integers wrap; floats saturate, and NaN becomes 0.
    Convert(ValueId),
    /// The same bits in another lane of the same size.
    Reinterpret(ValueId),
    /// See [`pack`](crate::scalar::pack).
    Pack(DType, ValueId),
    Unpack(DType, ValueId),
    /// Combines a value over all of the inner axes.
    Reduce(BinaryOp, ValueId),
    /// The sum of a product over the inner axes. Nothing else in its kernel depends on those axes, or has a mask.
    /// The factors have these dtypes, and are widened to the lane.
    Product([Access; 2], [DType; 2]),
}

impl Instr {
    pub fn operands(&self) -> SmallVec<[ValueId; 3]> {
        use Instr::*;
        match *self {
            Const(_) | Scalar(_) | Index(_) | Valid(_) | Load(_) | Product(..) => smallvec![],
            Gather { position: x, .. }
            | Unary(_, x)
            | Convert(x)
            | Reinterpret(x)
            | Pack(_, x)
            | Unpack(_, x)
            | Reduce(_, x) => smallvec![x],
            Binary(_, a, b) => smallvec![a, b],
            Select(condition, a, b) => smallvec![condition, a, b],
        }
    }

    pub fn operands_mut(&mut self) -> SmallVec<[&mut ValueId; 3]> {
        use Instr::*;
        match self {
            Const(_) | Scalar(_) | Index(_) | Valid(_) | Load(_) | Product(..) => smallvec![],
            Gather { position: x, .. }
            | Unary(_, x)
            | Convert(x)
            | Reinterpret(x)
            | Pack(_, x)
            | Unpack(_, x)
            | Reduce(_, x) => smallvec![x],
            Binary(_, a, b) => smallvec![a, b],
            Select(condition, a, b) => smallvec![condition, a, b],
        }
    }

    /// The view through which it reads the loop's position, if it does.
    pub fn view(&self) -> Option<&View> {
        match self {
            Instr::Index(view) | Instr::Valid(view) | Instr::Load(Access { view, .. }) => Some(view),
            Instr::Gather { access, .. } => Some(&access.view),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub instr: Instr,
    pub lane: Lane,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    /// Never masked.
    pub access: Access,
    pub value: ValueId,
    /// Adds to what is there. The view may then reach one place many times.
    pub accumulate: bool,
}

/// The first `outer` axes are independent of each other, and reductions run over the rest, the inner axes. A value that
/// depends on the inner axes exists once for each element; any other exists once for each row. Element values may use
/// row values, so softmax and layer norm are one kernel each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub shape: Ints,
    pub outer: usize,
    /// Each after its operands.
    pub values: Vec<Value>,
    /// The first is the value that the kernel was built for.
    pub stores: Vec<Store>,
}

/// A product's outer axes, by which of its operands moves along them.
pub struct ProductAxes {
    pub batch: Vec<usize>,
    /// Those of the first operand alone, and of the second alone.
    pub own: [Vec<usize>; 2],
}

impl ProductAxes {
    pub fn of(views: [&View; 2], outer: usize) -> ProductAxes {
        let with =
            |first, second| (0..outer).filter(move |&axis| views.map(|view| view.varies(axis)) == [first, second]);
        let mut own: [Vec<_>; 2] = [with(true, false).collect(), with(false, true).collect()];
        let size = |axes: &[usize]| axes.iter().map(|&axis| views[0].shape()[axis]).product::<i64>();
        // An axis that neither uses helps most on the smaller side.
        own[usize::from(size(&own[1]) < size(&own[0]))].extend(with(false, false));
        ProductAxes { batch: with(true, true).collect(), own }
    }
}

impl Kernel {
    pub fn rows(&self) -> i64 {
        self.shape[..self.outer].iter().product()
    }

    pub fn row_len(&self) -> i64 {
        self.shape[self.outer..].iter().product()
    }

    /// The product's value and operands, if this is a contraction.
    pub fn product(&self) -> Option<(ValueId, &[Access; 2])> {
        self.values.iter().enumerate().find_map(|(id, value)| match &value.instr {
            Instr::Product(operands, _) => Some((id, operands)),
            _ => None,
        })
    }

    pub fn varies_within_rows(&self, view: &View) -> bool {
        (self.outer..self.shape.len()).any(|axis| view.varies(axis))
    }

    /// For each value, whether it exists once for each element.
    pub fn per_element(&self) -> Vec<bool> {
        let mut flags = Vec::with_capacity(self.values.len());
        for Value { instr, .. } in &self.values {
            let inherits =
                !matches!(instr, Instr::Reduce(..)) && instr.operands().iter().any(|&operand| flags[operand]);
            flags.push(inherits || instr.view().is_some_and(|view| self.varies_within_rows(view)));
        }
        flags
    }

    /// For each value, how many passes over a row must end before it is known.
    pub fn passes_before(&self) -> Vec<usize> {
        let mut passes = Vec::with_capacity(self.values.len());
        for Value { instr, .. } in &self.values {
            let latest = instr.operands().iter().map(|&operand| passes[operand]).max().unwrap_or(0);
            passes.push(latest + usize::from(matches!(instr, Instr::Reduce(..))));
        }
        passes
    }

    /// In order, the values that `roots` are computed from, going no further back than where `follow` holds.
    pub fn needed_for(
        &self,
        roots: impl IntoIterator<Item = ValueId>,
        follow: impl Fn(ValueId) -> bool,
    ) -> Vec<ValueId> {
        let mut needed = vec![false; self.values.len()];
        roots.into_iter().for_each(|root| needed[root] = true);
        for id in (0..needed.len()).rev() {
            needed[id] &= follow(id);
            if needed[id] {
                self.values[id].instr.operands().iter().for_each(|&operand| needed[operand] = true);
            }
        }
        (0..needed.len()).filter(|&id| needed[id]).collect()
    }

    /// The stores and loads, a product's apart.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        let loads = self
            .values
            .iter()
            .filter_map(|value| if let Instr::Load(access) = &value.instr { Some(access) } else { None });
        self.stores.iter().map(|store| &store.access).chain(loads)
    }

    /// Whether this store goes where the kernel loads from.
    pub fn overwrites(&self, store: &Store) -> bool {
        self.values.iter().any(|value| matches!(&value.instr, Instr::Load(access) if *access == store.access))
    }

    /// The view of the access that touches the most memory. Of equals, the first store's.
    pub fn heaviest(&self) -> &View {
        let touched = |view: &&View| {
            (0..view.rank()).filter(|&axis| view.strides()[axis] != 0).map(|axis| view.shape()[axis]).product::<i64>()
        };
        self.accesses().map(|access| &access.view).min_by_key(|view| -touched(view)).expect("a kernel has a store")
    }

    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        let read = self.values.iter_mut().flat_map(|value| -> SmallVec<[&mut View; 2]> {
            match &mut value.instr {
                Instr::Index(view) | Instr::Valid(view) | Instr::Load(Access { view, .. }) => smallvec![view],
                Instr::Gather { access, .. } => smallvec![&mut access.view],
                Instr::Product([a, b], _) => smallvec![&mut a.view, &mut b.view],
                _ => smallvec![],
            }
        });
        read.chain(self.stores.iter_mut().map(|store| &mut store.access.view))
    }

    /// The stores, and then all that it reads. Each comes with whether it is written.
    pub fn memory_mut(&mut self) -> Vec<(&mut Access, bool)> {
        let reads = self.values.iter_mut().flat_map(|value| match &mut value.instr {
            Instr::Load(access) | Instr::Gather { access, .. } => std::slice::from_mut(access),
            Instr::Product(operands, _) => operands,
            _ => &mut [],
        });
        self.stores
            .iter_mut()
            .map(|store| (&mut store.access, true))
            .chain(reads.map(|access| (access, false)))
            .collect()
    }

    pub fn for_each_buffer(&mut self, mut visit: impl FnMut(&mut BufferId)) {
        self.memory_mut().into_iter().for_each(|(access, _)| visit(&mut access.buffer));
    }

    /// The same kernel with its axes in these orders. Axes of size 1 go, and neighbours that every view walks with one
    /// stride become one.
    pub fn arranged(mut self, outer: &[usize], inner: &[usize]) -> Kernel {
        let (old, mut shape, mut order) = (self.shape.clone(), Ints::new(), Vec::new());
        for (group, axes) in [outer, inner].into_iter().enumerate() {
            let mut previous = None;
            for &axis in axes.iter().filter(|&&axis| old[axis] != 1) {
                let continues = |view: &mut View, before: usize| {
                    let unmasked = |axis| view.valid(axis) == (0, old[axis]);
                    view.strides()[before] == old[axis] * view.strides()[axis] && unmasked(axis)
                };
                match shape.last_mut() {
                    Some(size)
                        if previous.is_some_and(|before| self.views_mut().all(|view| continues(view, before))) =>
                    {
                        *size *= old[axis]
                    }
                    _ => shape.push(old[axis]),
                }
                order.push(axis);
                previous = Some(axis);
            }
            if group == 0 {
                self.outer = shape.len();
            }
        }
        let merged = View::contiguous(&shape);
        for view in self.views_mut() {
            *view = view.select(&order).compose(&merged).expect("only axes that one stride walks are merged");
        }
        Kernel { shape, ..self }
    }
}

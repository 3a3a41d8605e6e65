//! What a node does, with its argument.

use super::{Routine, UOp, UserShader};
use crate::dtype::DType;
use crate::error::Result;
use crate::scalar::{BinaryOp, Encoding, Scalar, UnaryOp};
use crate::storage::{Buffer, Placement};
use crate::sym::{Dim, Variable};
use crate::view::View;
use smallvec::SmallVec;
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The size of each axis.
pub type Shape = SmallVec<[Dim; 4]>;
/// Numbers of axes.
pub type Axes = SmallVec<[usize; 4]>;

pub(crate) fn fixed_shape(sizes: &[i64]) -> Shape {
    sizes.iter().map(|&size| size.into()).collect()
}

/// An operation. Elementwise sources have the result's shape or no axes at all.
#[derive(Clone, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Op {
    /// Data that exists.
    Buffer(Arc<ParamArg>),
    /// Storage with no value yet. It reads as zeros.
    Alloc(Arc<ParamArg>),
    /// An input of a plan, a loop body or a traced function.
    Param(Arc<ParamArg>),
    Const(Scalar),
    Variable(Variable),
    /// `0, 1, ..., n - 1`.
    Arange(Dim, DType),

    Unary(UnaryOp),
    Binary(BinaryOp),
    /// Sources: condition, value where true, value where false.
    Where,
    Cast(DType),
    /// Between dtypes of one size.
    Bitcast(DType),

    Reshape(Shape),
    Permute(Axes),
    Expand(Shape),
    /// Zeros before and after each axis.
    Pad(Vec<(Dim, Dim)>),
    /// A start and an end for each axis.
    Shrink(Vec<(Dim, Dim)>),
    Flip(Axes),
    /// Each windowed axis becomes the window's position, and the offsets within windows follow as new last axes.
    Window(Vec<Window>),
    /// Any view of the source's row-major elements.
    View(Arc<View>),

    /// The adjoint of `Window`: adds overlapping windows into an array of this shape.
    Fold(Vec<Window>, Shape),
    Concat(usize),
    /// Combines along the axes, which are sorted, and drops them.
    Reduce(BinaryOp, Axes),
    /// A sum of products, as the scheduler sees it.
    Contract(Arc<Contraction>),
    /// Rows of float32 weights, from rows of bytes. It is never kept, and a product reads the bytes themselves.
    Dequantize(Encoding),
    /// Such a product, as the scheduler sees it. Sources: a matrix of float32 factors, and one of bytes.
    PackedProduct(Arc<PackedProduct>),
    /// Sources: a table, then indices of one shape for its leading axes. An index out of range reads zeros.
    Gather,
    /// Sources: a table, a vector of indices into its first axis, and a row for each. Rows are combined with the
    /// table's, or replace them with the last one winning. An index out of range is dropped.
    Scatter(Option<BinaryOp>),
    /// Sources: a table, and values to replace what this view, which reads no element twice, reads from it.
    Update(Arc<View>),
    /// The inclusive prefix combination along the last axis.
    Scan(BinaryOp),
    /// The stable order of the last axis, NaN counting as greatest.
    Argsort {
        descending: bool,
    },
    /// The last axis in that order.
    Sort {
        descending: bool,
    },
    /// Sources: queries, keys, values and perhaps a mask, alike in all but their last two axes. Each query mixes the
    /// values by the softmax of its products with the keys, over the root of their width. A float mask is added to
    /// those scores. Keys are left out where the mask is false or -inf, and if causal, where they come after the query.
    Attention {
        is_causal: bool,
    },
    /// What attention's gradients are made of. Sources: attention's own. A gradient also takes that of the result, and
    /// then each query's softmax with the sum of the result times that gradient as a third column.
    AttentionPart {
        is_causal: bool,
        part: AttentionPart,
    },

    /// Sources: an `Alloc` and its value. This is how a computed value gets an identity.
    Store,
    /// Its source, which the scheduler must store.
    Contiguous,
    /// Its source, with no gradient.
    Detach,
    Copy(Placement),
    /// What a function on the host makes of its source's elements. It has no gradient.
    HostCall(Arc<HostCall>),
    /// Its first source, with gradients that the rule sends to the other sources instead.
    CustomGradient(Arc<dyn GradientRule>),
    /// Sources: the carried values' starts, arrays of which each trip reads a row, and values that every trip reads.
    /// `Result` picks the last carried values, and then the stacked ones.
    Loop(Arc<LoopBody>),
    /// One of the results of a loop, a shader or a library's routine.
    Result(usize),
    /// Holds several nodes as one root.
    Sink,
    /// Sources: its inputs. `Result` picks each of its outputs. It has no gradient.
    Shader(Arc<UserShader>),
    /// Runs only on the CPU. `Result` picks each of its results. It has no gradient.
    Library(Routine),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum AttentionPart {
    /// The gradient for each source, in order.
    Queries,
    Keys,
    Values,
    /// For each query, its greatest score and the reciprocal of the total of its weights, which are relative to that.
    Softmaxes,
}

impl AttentionPart {
    pub const GRADIENTS: [AttentionPart; 3] = [AttentionPart::Queries, AttentionPart::Keys, AttentionPart::Values];

    /// Attention's own sources, and those that follow.
    pub fn split<T>(self, src: &[T]) -> (&[T], &[T]) {
        src.split_at(src.len() - if self == AttentionPart::Softmaxes { 0 } else { 2 })
    }
}

/// The argument of a leaf that stands for storage.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ParamArg {
    /// Tells apart leaves that are otherwise alike.
    pub slot: u64,
    pub dtype: DType,
    pub shape: Shape,
    pub placement: Placement,
    pub buffer: Option<Buffer>,
}

impl ParamArg {
    /// Set in the slot of a `Param` that stands for a traced function's input.
    pub(super) const TRACED: u64 = 1 << 63;

    /// With a slot that no other leaf has had.
    pub(crate) fn unique(dtype: DType, shape: Shape, placement: Placement, buffer: Option<Buffer>) -> Arc<ParamArg> {
        static NEXT_SLOT: AtomicU64 = AtomicU64::new(1);
        Arc::new(ParamArg { slot: NEXT_SLOT.fetch_add(1, Relaxed), dtype, shape, placement, buffer })
    }
}

/// Windows of `size` elements, `dilation` apart, that start every `stride` elements of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub axis: usize,
    pub size: i64,
    pub stride: i64,
    pub dilation: i64,
}

impl Window {
    /// The distance from a window's first element to just past its last.
    pub fn reach(&self) -> i64 {
        (self.size - 1).saturating_mul(self.dilation).saturating_add(1)
    }
}

/// Multiplies two sources, read through unmasked views of one shape, and sums the last `summed` axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contraction {
    pub views: [View; 2],
    pub summed: usize,
}

/// Multiplies each row of factors by some rows of quantised weights, spare ones included.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PackedProduct {
    pub encoding: Encoding,
    pub rows: std::ops::Range<i64>,
    /// Whether there is a factor for each row, which scales it. If not, each row has a dot product with the factors.
    pub sums_rows: bool,
}

impl PackedProduct {
    /// The length of a row of factors, and of a row of results.
    pub(crate) fn lens(&self) -> [i64; 2] {
        let (rows, width) = (self.rows.end - self.rows.start, self.encoding.full_width() as i64);
        if self.sums_rows { [rows, width] } else { [width, rows] }
    }
}

/// A closed graph from `Param` leaves, whose slots number the loop's sources, to the next carried values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LoopBody {
    pub carried: Vec<UOp>,
    /// What each trip adds, as a row, to the later results.
    pub stacked: Vec<UOp>,
    /// How many sources are read a row at a time.
    pub sliced: usize,
    /// Whether rows are read and stacked from the last to the first.
    pub reverse: bool,
    /// A bool with no axes. The loop ends after the first trip on which it is false.
    pub proceed: Option<UOp>,
    pub max_trips: u64,
    /// Whether the first carried value is of bools, and a trip runs only if one of those is true.
    pub(crate) is_guarded: bool,
}

impl LoopBody {
    /// All that a trip computes.
    pub fn roots(&self) -> impl Iterator<Item = &UOp> {
        self.carried.iter().chain(&self.stacked).chain(&self.proceed)
    }

    /// The same loop, with these in place of its [`roots`](LoopBody::roots).
    pub(crate) fn with_roots(&self, mut carried: Vec<UOp>) -> LoopBody {
        let proceed = self.proceed.as_ref().and_then(|_| carried.pop());
        LoopBody { stacked: carried.split_off(self.carried.len()), carried, proceed, ..*self }
    }

    /// Whether each trip reads just a row of this source.
    pub(crate) fn is_sliced(&self, slot: usize) -> bool {
        (self.carried.len()..self.carried.len() + self.sliced).contains(&slot)
    }

    /// The leaves that stand for these sources.
    pub(crate) fn params(&self, sources: &[UOp]) -> Result<Vec<UOp>> {
        let param = |(slot, source): (usize, &UOp)| {
            UOp::param(slot, source.dtype(), source.shape().iter().skip(self.is_sliced(slot).into()).cloned().collect())
        };
        sources.iter().enumerate().map(param).collect()
    }
}

/// The gradient of an [`Op::CustomGradient`].
pub trait GradientRule: Any + std::fmt::Debug + Send + Sync {
    /// The same for rules that compute the same thing, so that their nodes are shared.
    fn id(&self) -> usize;
    /// One gradient for each input, given the value and the gradient that reached it.
    fn gradients(&self, gradient: &UOp, value: &UOp, inputs: &[UOp]) -> Result<Vec<Option<UOp>>>;
}

impl PartialEq for dyn GradientRule {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for dyn GradientRule {}

impl std::hash::Hash for dyn GradientRule {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

/// A function on the host, and the shape of what it gives. It equals only itself, so that each call has its own node.
pub struct HostCall {
    pub shape: Shape,
    /// Given the source's buffer on the CPU, fills the result's.
    #[expect(clippy::type_complexity, reason = "it is named only here")]
    pub(crate) run: Arc<dyn Fn(&Buffer, &Buffer) -> Result<()> + Send + Sync>,
}

impl std::fmt::Debug for HostCall {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("<host function>")
    }
}

impl PartialEq for HostCall {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for HostCall {}

impl std::hash::Hash for HostCall {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl Op {
    /// The name that patterns match and messages show.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            _ => self.into(),
        }
    }

    /// Whether each element depends only on its sources' elements at that index.
    pub fn is_elementwise(&self) -> bool {
        matches!(self, Op::Unary(_) | Op::Binary(_) | Op::Where | Op::Cast(_) | Op::Bitcast(_))
    }

    /// Whether it only rearranges or pads its source's elements.
    pub fn is_movement(&self) -> bool {
        use Op::*;
        matches!(self, Reshape(_) | Permute(_) | Expand(_) | Pad(_) | Shrink(_) | Flip(_) | Window(_) | View(_))
    }

    /// How many values `Result` can pick from it, if it has none of its own.
    pub(crate) fn result_count(&self) -> Option<usize> {
        match self {
            Op::Loop(body) => Some(body.carried.len() + body.stacked.len()),
            Op::Shader(shader) => Some(shader.results.len()),
            Op::Library(routine) => Some(routine.result_count()),
            _ => None,
        }
    }

    /// The source whose value this node has, if it exists only to say something about identity or gradients.
    pub(crate) fn annotated_source(&self) -> Option<usize> {
        match self {
            Op::Store => Some(1),
            Op::Detach | Op::CustomGradient(_) => Some(0),
            _ => None,
        }
    }

    /// The same operation with each size at its bound value.
    pub(crate) fn bound(&self) -> Result<Op> {
        self.with_dims(&mut |dim| dim.value().map(Dim::Fixed))
    }

    /// The same operation with each size and offset in its argument changed.
    pub(crate) fn with_dims(&self, change: &mut dyn FnMut(&Dim) -> Result<Dim>) -> Result<Op> {
        let mut shape = |shape: &[Dim]| shape.iter().map(&mut *change).collect::<Result<Shape>>();
        let mut pair =
            |(a, b): &(Dim, Dim)| shape(&[a.clone(), b.clone()]).map(|ends| (ends[0].clone(), ends[1].clone()));
        Ok(match self {
            Op::Pad(widths) => Op::Pad(widths.iter().map(&mut pair).collect::<Result<_>>()?),
            Op::Shrink(ranges) => Op::Shrink(ranges.iter().map(&mut pair).collect::<Result<_>>()?),
            Op::Alloc(param) => Op::Alloc(ParamArg { shape: shape(&param.shape)?, ..ParamArg::clone(param) }.into()),
            Op::Param(param) => Op::Param(ParamArg { shape: shape(&param.shape)?, ..ParamArg::clone(param) }.into()),
            Op::Reshape(sizes) => Op::Reshape(shape(sizes)?),
            Op::Expand(sizes) => Op::Expand(shape(sizes)?),
            Op::Fold(windows, sizes) => Op::Fold(windows.clone(), shape(sizes)?),
            Op::Arange(size, dtype) => Op::Arange(change(size)?, *dtype),
            other => other.clone(),
        })
    }
}

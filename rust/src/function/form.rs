//! A function, and the way to build one.

use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, Routine, Shape, UOp, UserShader, fixed_shape};
use crate::storage::Device;
use crate::view::Ints;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

pub type EntryId = u32;

/// A device, or with `None`, the one that the function is compiled for.
pub type Place = Option<Device>;

/// A row-major array that each run is given.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Input {
    pub dtype: DType,
    pub sizes: Ints,
    pub place: Place,
    /// Whether it may be just some of its buffer's bytes.
    pub is_part: bool,
}

impl Input {
    pub fn whole(dtype: DType, sizes: Ints) -> Input {
        Input { dtype, sizes, place: None, is_part: false }
    }

    pub fn bytes(&self) -> usize {
        self.sizes.iter().product::<i64>() as usize * self.dtype.size()
    }

    pub fn shape(&self) -> Shape {
        fixed_shape(&self.sizes)
    }
}

/// One value of a function, made from earlier ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Entry {
    Input(usize),
    Scalar(usize),
    /// Work for kernels, with fixed sizes. It is done on the device that wants it.
    Node(Op, SmallVec<[EntryId; 4]>),
    Copy {
        source: EntryId,
        from: Place,
        to: Place,
    },
    /// The host call that each run is given under this number, which makes such an array.
    Call {
        source: EntryId,
        number: usize,
        result: Box<Input>,
    },
    /// It has no value of its own: `Result` picks one of those that it carries.
    Loop(Arc<Loop>, SmallVec<[EntryId; 4]>),
    /// Nor has a user's shader, or a library's routine.
    Shader(Arc<UserShader>, SmallVec<[EntryId; 4]>, Place),
    Library(Routine, SmallVec<[EntryId; 4]>, Place),
    Result(EntryId, usize),
}

impl Entry {
    pub fn sources(&self) -> &[EntryId] {
        match self {
            Entry::Input(_) | Entry::Scalar(_) => &[],
            Entry::Node(_, sources)
            | Entry::Loop(_, sources)
            | Entry::Shader(_, sources, _)
            | Entry::Library(_, sources, _) => sources,
            Entry::Copy { source, .. } | Entry::Call { source, .. } | Entry::Result(source, _) => {
                std::slice::from_ref(source)
            }
        }
    }

    /// Whether it is work that no fused kernel can do.
    pub fn is_barrier(&self) -> bool {
        matches!(
            self,
            Entry::Copy { .. } | Entry::Call { .. } | Entry::Loop(..) | Entry::Shader(..) | Entry::Library(..)
        )
    }
}

/// What may end a loop before its last trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    Never,
    /// Before each trip, if the first carried value is false throughout.
    BeforeTrip,
    /// After each trip, if the body's last result is false.
    AfterTrip,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub body: Arc<Function>,
    /// How many of the loop's sources, from the first, it carries from trip to trip.
    pub carried: usize,
    /// For each of the body's inputs, which source it is.
    pub reads: Vec<usize>,
    /// For each of the body's results but a condition, which carried value it replaces.
    pub replaces: Vec<usize>,
    /// Where the body's scalars and host calls begin among those of the function that holds the loop.
    pub first_scalar: usize,
    pub first_call: usize,
    pub ending: Ending,
    pub max_trips: u64,
    pub place: Place,
}

/// A function that is still being written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Builder {
    pub inputs: Vec<Input>,
    /// Numbers that each run is given.
    pub scalars: Vec<DType>,
    /// Each after its sources.
    pub entries: Vec<Entry>,
    pub results: Vec<(EntryId, Place)>,
    /// Values that are worth having if a plan stores them in any case.
    pub kept: Vec<EntryId>,
    /// The inputs whose storage a result may take over.
    pub donated: Vec<usize>,
}

impl Builder {
    pub fn push(&mut self, entry: Entry) -> EntryId {
        self.entries.push(entry);
        (self.entries.len() - 1) as EntryId
    }

    pub fn node(&mut self, op: Op, sources: &[EntryId]) -> EntryId {
        self.push(Entry::Node(op, sources.into()))
    }

    pub fn input(&mut self, input: Input) -> EntryId {
        self.inputs.push(input);
        self.push(Entry::Input(self.inputs.len() - 1))
    }

    pub fn scalar(&mut self, dtype: DType) -> EntryId {
        self.scalars.push(dtype);
        self.push(Entry::Scalar(self.scalars.len() - 1))
    }

    pub fn finish(mut self) -> Arc<Function> {
        let mut places = self.inputs.iter().map(|input| input.place).chain(self.results.iter().map(|result| result.1));
        let is_one_plan = places.all(|place| place.is_none()) && !self.entries.iter().any(Entry::is_barrier);
        if is_one_plan {
            // Kernels read a part as they do a whole, so the two can share a plan.
            self.inputs.iter_mut().for_each(|input| input.is_part = false);
        }
        Arc::new(Function { hash: FxBuildHasher.hash_one(&self), is_one_plan, parts: self })
    }
}

/// Immutable, and equal to any other that computes the same in the same way. It holds no data and no nodes.
#[derive(Debug, PartialEq, Eq)]
pub struct Function {
    hash: u64,
    is_one_plan: bool,
    parts: Builder,
}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl std::ops::Deref for Function {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.parts
    }
}

impl Function {
    /// Whether it is just kernels, on the device that it is compiled for.
    pub fn is_one_plan(&self) -> bool {
        self.is_one_plan
    }

    pub fn with_donated(&self, donated: Vec<usize>) -> Arc<Function> {
        Builder { donated, ..self.parts.clone() }.finish()
    }

    /// The entries of its loops' bodies count too.
    pub fn size(&self) -> usize {
        let own = |entry: &Entry| if let Entry::Loop(looped, _) = entry { 1 + looped.body.size() } else { 1 };
        self.entries.iter().map(own).sum()
    }

    /// A node for each entry. `input` makes those of the inputs, and `node` those of the operations. The other entries
    /// become `Param` leaves: a scalar's slot is its number after those of the inputs, and the rest have later ones.
    pub fn nodes(
        &self,
        mut input: impl FnMut(usize, &Input) -> Result<UOp>,
        mut node: impl FnMut(&Op, &[UOp]) -> Result<UOp>,
    ) -> Result<Vec<UOp>> {
        let mut nodes = Vec::<UOp>::with_capacity(self.entries.len());
        for entry in &self.entries {
            let slot = self.inputs.len() + self.scalars.len() + nodes.len();
            let like = |other: &EntryId| {
                UOp::param(slot, nodes[*other as usize].dtype(), nodes[*other as usize].shape().into())
            };
            nodes.push(match entry {
                Entry::Input(number) => input(*number, &self.inputs[*number])?,
                Entry::Scalar(number) => UOp::param(self.inputs.len() + number, self.scalars[*number], Shape::new())?,
                Entry::Node(op, sources) => node(
                    op,
                    &sources.iter().map(|&source| nodes[source as usize].clone()).collect::<SmallVec<[_; 4]>>(),
                )?,
                Entry::Copy { source, .. } => like(source)?,
                Entry::Call { result, .. } => UOp::param(slot, result.dtype, result.shape())?,
                Entry::Loop(..) | Entry::Shader(..) => UOp::param(slot, DType::Bool, Shape::new())?,
                Entry::Library(routine, sources, _) => UOp::new(
                    Op::Library(*routine),
                    &Vec::from_iter(sources.iter().map(|&at| nodes[at as usize].clone())),
                )?,
                Entry::Result(whole, index) => match &self.entries[*whole as usize] {
                    Entry::Library(..) => nodes[*whole as usize].apply(Op::Result(*index))?,
                    Entry::Shader(shader, ..) => {
                        let (dtype, sizes) = &shader.results[*index];
                        UOp::param(slot, *dtype, fixed_shape(sizes))?
                    }
                    looped => like(&looped.sources()[*index])?,
                },
            });
        }
        Ok(nodes)
    }
}

//! Credits gradients, which autodiff finds at nodes, to tensors.

use super::{Cell, Source, Tensor, jit, placement_or, scope};
use crate::autodiff::gradients;
use crate::error::{Result, bail, ensure, tuple};
use crate::graph::{Op, UOp, toposort};
use crate::runtime::{self, Settings};
use crate::storage::Device;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::sync::{Arc, Weak};

/// Whether gradients can pass through what is being computed.
#[derive(Clone, Copy, PartialEq)]
pub enum History {
    Kept,
    Cut,
}

impl History {
    /// The value as a tensor is to hold it.
    pub fn of(self, node: UOp) -> UOp {
        let is_cut = self == History::Cut && (node.dtype().is_inexact() || node.requires_grad());
        // A loop has no one value to detach. Its results are detached instead.
        is_cut.then(|| node.apply(Op::Detach).ok()).flatten().unwrap_or(node)
    }
}

#[derive(Clone)]
pub(super) enum Grad {
    Absent,
    Present(Tensor),
    /// A jitted function would have added to it, and left that out to save the work.
    Withheld,
    /// In a trace: whatever the tensor that this one stands for has, and what has been added since.
    Outside(Option<UOp>),
}

impl Drop for Cell {
    /// A gradient may be given one of its own, and a long chain of them would overflow the stack.
    fn drop(&mut self) {
        while let Grad::Present(grad) = std::mem::replace(&mut self.grad, Grad::Absent)
            && let Some(orphan) = Arc::into_inner(grad.0)
        {
            self.grad = std::mem::replace(&mut orphan.into_inner().grad, Grad::Absent);
        }
    }
}

/// Marks the nodes that are one tensor's value.
pub(super) struct Token {
    cell: Weak<Mutex<Cell>>,
    /// Counts the writes that kept history. A value may flow into its successor, and must not be credited twice.
    version: u64,
}

impl Token {
    pub fn first(tensor: &Tensor) -> Arc<Token> {
        Arc::new(Token { cell: Arc::downgrade(&tensor.0), version: 0 })
    }

    pub fn next(&self) -> Arc<Token> {
        Arc::new(Token { cell: self.cell.clone(), version: self.version + 1 })
    }

    pub fn of(node: &UOp) -> Option<&Token> {
        node.identity()?.downcast_ref()
    }

    pub fn tensor(&self) -> Option<Tensor> {
        self.cell.upgrade().map(Tensor)
    }
}

/// Each target, with its gradient.
type Found = Vec<(UOp, UOp)>;

/// The gradients at the targets, and the nodes on the way at which jit cut the history short.
fn search(root: &UOp, seed: Option<&UOp>, is_target: impl Fn(&UOp) -> bool) -> Result<(Found, Vec<UOp>)> {
    let (seed, cuts) = (seed.cloned().map_or_else(|| root.const_like(1), Ok)?, RefCell::new(Vec::new()));
    let found = gradients(&[(root.clone(), seed)], |node| {
        cuts.borrow_mut().extend(node.origin().map(|_| node.clone()));
        is_target(node)
    })?;
    Ok((found, cuts.into_inner()))
}

/// Ends the watch on these nodes: the results require gradients only if they have another reason to.
pub fn release(watched: &[UOp], results: &[UOp]) {
    let mut affected: FxHashSet<_> = watched.iter().map(UOp::id).collect();
    let roots = watched.iter().chain(results);
    for node in toposort(roots, |node| if affected.contains(&node.id()) { &[] } else { node.src() }) {
        if affected.contains(&node.id()) || node.src().iter().any(|source| affected.contains(&source.id())) {
            affected.insert(node.id());
            let owner = Token::of(node).and_then(Token::tensor);
            if owner.is_none_or(|tensor| tensor.0.lock().requires_grad != Some(true)) {
                node.inherit_requires_grad();
            }
        }
    }
}

/// For each tensor, the sum of the gradients at the latest version of it that has any.
fn by_tensor(found: &[(UOp, UOp)]) -> Result<Vec<(Tensor, UOp)>> {
    let (mut totals, mut position) = (Vec::<(Tensor, u64, UOp)>::new(), FxHashMap::default());
    for (node, gradient) in found {
        let Some((tensor, version)) = Token::of(node).and_then(|token| Some((token.tensor()?, token.version))) else {
            continue;
        };
        let at = *position.entry(Arc::as_ptr(&tensor.0)).or_insert(totals.len());
        match totals.get_mut(at) {
            None => totals.push((tensor, version, gradient.clone())),
            Some(total) if total.1 < version => *total = (tensor, version, gradient.clone()),
            Some(total) if total.1 == version => total.2 = total.2.add(gradient)?,
            Some(_) => {}
        }
    }
    Ok(totals.into_iter().map(|(tensor, _, gradient)| (tensor, gradient)).collect())
}

impl Tensor {
    /// Whether it was asked to take gradients, or depends on a tensor that was.
    pub fn requires_grad(&self) -> Result<bool> {
        Ok(self.uop()?.requires_grad())
    }

    /// What [`set_requires_grad`](Tensor::set_requires_grad) was last given.
    pub fn asked_for_grad(&self) -> Option<bool> {
        self.0.lock().requires_grad
    }

    /// With `true`, a tensor that lacks an identity gets one, on `device` if it has none, and a view stops being one.
    pub fn set_requires_grad(&self, requires_grad: bool, device: Device) -> Result<()> {
        let mut cell = self.0.lock();
        let mut node = cell.node()?;
        if requires_grad && cell.identity.is_none() {
            node = node.with_identity(placement_or(&node, device))?;
            (cell.identity, cell.is_read_only) = (Some(Token::first(self)), false);
            cell.move_to(node.clone(), false);
        }
        // What is to be trained will be written in place, which a file's memory cannot be.
        if let (true, Some(mapped)) = (requires_grad, runtime::evaluated(&node).filter(|buffer| buffer.is_mapped()))
            && !node.requires_grad()
        {
            node = UOp::from_buffer(runtime::duplicate(mapped)?, node.dtype(), node.shape())?;
            cell.move_to(node.clone(), false);
        }
        cell.requires_grad = Some(requires_grad);
        if cell.identity.is_some() {
            let inherited = *node.op() == Op::Store && node.src()[1].requires_grad();
            node.set_requires_grad((requires_grad && node.dtype() != crate::dtype::DType::Bool) || inherited);
        }
        Ok(())
    }

    pub fn grad(&self) -> Result<Option<Tensor>> {
        let grad = self.0.lock().grad.clone();
        match grad {
            Grad::Absent => Ok(None),
            Grad::Present(grad) => Ok(Some(grad)),
            Grad::Withheld => bail!(
                Runtime,
                "grad: where some tensors have requires_grad, jit computes gradients for those alone; set it on this \
                 one too, or set its grad to None"
            ),
            Grad::Outside(added) => {
                self.put_grad(jit::outside_grad(self)?.map_or(Grad::Absent, Grad::Present));
                added.map(|added| self.with_added(&added)).transpose()?.into_iter().for_each(|sum| self.put_grad(sum));
                self.grad()
            }
        }
    }

    /// Stores a gradient, without its history.
    pub fn set_grad(&self, gradient: Option<&UOp>) -> Result<()> {
        scope::check_writable(self)?;
        self.put_grad(gradient.map(|gradient| self.as_grad(gradient)).transpose()?.map_or(Grad::Absent, Grad::Present));
        Ok(())
    }

    pub(super) fn put_grad(&self, grad: Grad) {
        let _dropped_after_the_lock = std::mem::replace(&mut self.0.lock().grad, grad);
    }

    /// Its gradient, with this added.
    fn with_added(&self, part: &UOp) -> Result<Grad> {
        let earlier = self.0.lock().grad.clone();
        Ok(match earlier {
            Grad::Absent => Grad::Present(self.as_grad(part)?),
            Grad::Present(earlier) => Grad::Present(self.as_grad(&earlier.uop()?.add(part)?)?),
            Grad::Withheld => Grad::Withheld,
            Grad::Outside(added) => Grad::Outside(Some(added.map_or(Ok(part.clone()), |added| added.add(part))?)),
        })
    }

    fn as_grad(&self, gradient: &UOp) -> Result<Tensor> {
        let own = self.uop()?;
        ensure!(
            gradient.shape() == own.shape(),
            Value,
            "grad: a gradient of shape {} for a tensor of shape {}",
            tuple(gradient.shape()),
            tuple(own.shape())
        );
        let placed = if own.placement().devices().is_empty() {
            gradient.clone()
        } else {
            gradient.apply(Op::Copy(own.placement().clone()))?
        };
        let grad = Tensor::with_source(Source::own(placed.apply(Op::Detach)?, true), false);
        grad.0.lock().requires_grad = Some(false);
        Ok(grad)
    }

    /// Adds this tensor's gradient to `grad` on each tensor with an identity that it depends on.
    pub fn backward(&self, seed: Option<&UOp>, settings: Settings) -> Result<()> {
        let takes_grad = |node: &UOp| {
            Token::of(node).and_then(Token::tensor).is_some_and(|tensor| tensor.0.lock().requires_grad != Some(false))
        };
        let root = self.uop()?;
        let (found, cuts) = search(&root, seed, takes_grad)?;
        let totals = by_tensor(&found)?;
        jit::check_cuts(&cuts, &totals.iter().map(|total| total.0.id()).collect(), None, totals.is_empty())?;
        let totals = totals.into_iter().map(|(tensor, gradient)| Ok((tensor.as_traced()?, gradient)));
        let totals = totals.collect::<Result<Vec<_>>>()?;
        totals.iter().try_for_each(|(tensor, _)| scope::check_writable(tensor))?;
        // The tensors that asked for gradients may all have been dropped, which is no mistake.
        if totals.is_empty() && !root.requires_grad() {
            bail!(
                Runtime,
                "backward: this value depends on no tensor that takes a gradient; set requires_grad=True on the \
                 inputs before using them"
            );
        }
        // Earlier gradients are computed now, or a tensor whose gradient nobody reads would hold every step's graph.
        let earlier = totals.iter().filter_map(|(tensor, _)| match &tensor.0.lock().grad {
            Grad::Present(grad) => Some(grad.clone()),
            _ => None,
        });
        let mut earlier = earlier.map(|grad| grad.uop()).collect::<Result<Vec<_>>>()?;
        earlier.retain(|node| !node.is_traced());
        runtime::evaluate(&earlier, settings)?;

        Tensor::exclusively(totals.iter().map(|total| total.0.clone()).collect(), || {
            let sums =
                totals.iter().map(|(tensor, gradient)| tensor.with_added(gradient)).collect::<Result<Vec<_>>>()?;
            totals.iter().zip(sums).for_each(|((tensor, _), sum)| tensor.put_grad(sum));
            Ok(())
        })
    }

    /// A copy for a function transform to differentiate by, and the node to do that at. Until that node is
    /// [released](release), what is computed from the copy keeps its history.
    pub fn watched(value: &UOp) -> Result<(Tensor, UOp)> {
        let node = value.with_identity(value.placement().clone())?;
        node.set_requires_grad(true);
        Ok((Tensor::leaf(node.with_identity(value.placement().clone())?), node))
    }

    /// The gradient of `root` at each target. Gradients keep their history, so they can be differentiated again.
    pub fn gradient(root: &UOp, targets: &[GradientTarget], seed: Option<&UOp>) -> Result<Vec<UOp>> {
        let targets = targets.iter().map(GradientTarget::resolved).collect::<Result<Vec<_>>>()?;
        let sought: FxHashSet<_> = targets.iter().map(GradientTarget::id).collect();
        let (found, cuts) = search(root, seed, |node| GradientTarget::ids_at(node).any(|id| sought.contains(&id)))?;
        let mut totals: FxHashMap<_, _> = found.iter().map(|(node, gradient)| (node.id(), gradient.clone())).collect();
        totals.extend(by_tensor(&found)?.into_iter().map(|(tensor, gradient)| (tensor.id(), gradient)));
        jit::check_cuts(&cuts, &sought, Some(&found), !sought.iter().all(|id| totals.contains_key(id)))?;
        let total = |target: &GradientTarget| match (totals.get(&target.id()), target) {
            (Some(gradient), _) => Ok(gradient.clone()),
            (None, GradientTarget::Tensor(tensor)) => tensor.uop()?.const_like(0),
            (None, GradientTarget::Node(node)) => node.const_like(0),
        };
        targets.iter().map(total).collect()
    }
}

/// What a gradient is taken with respect to.
#[derive(Clone)]
pub enum GradientTarget {
    Tensor(Tensor),
    Node(UOp),
}

impl GradientTarget {
    /// A tensor without an identity is known by its node.
    fn resolved(&self) -> Result<GradientTarget> {
        let GradientTarget::Tensor(tensor) = self else { return Ok(self.clone()) };
        if tensor.0.lock().identity.is_some() {
            return Ok(self.clone());
        }
        let node = tensor.uop()?;
        ensure!(
            !node.is_shared_by_tensors(),
            Runtime,
            "gradient: two tensors were built as the same value {node:?}, so their gradients cannot be told apart; \
             clone() the one to differentiate by before using it"
        );
        Ok(GradientTarget::Node(node))
    }

    /// Unique among live tensors and nodes.
    fn id(&self) -> usize {
        match self {
            GradientTarget::Tensor(tensor) => tensor.id(),
            GradientTarget::Node(node) => node.id(),
        }
    }

    /// Those of the targets whose value this node is.
    fn ids_at(node: &UOp) -> impl Iterator<Item = usize> {
        Token::of(node).map(|token| token.cell.as_ptr() as usize).into_iter().chain([node.id()])
    }
}

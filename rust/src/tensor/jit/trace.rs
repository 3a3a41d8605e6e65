//! The trace in progress: the stand-ins, and what the function has assumed and made so far.

use super::Argument;
use super::history::Origin;
use super::inputs::{Form, Route, Variables, view_of};
use crate::dtype::DType;
use crate::error::{Error, Result, ensure};
use crate::graph::{NodeMap, Op, Shape, UOp, toposort};
use crate::scalar::BinaryOp::{CmpEq, CmpLe, CmpLt, CmpNe};
use crate::sym::Dim;
use crate::tensor::alias::Alias;
use crate::tensor::gradient::{Grad, Token};
use crate::tensor::random::Draws;
use crate::tensor::{Cell, Source, Tensor, scope};
use crate::transform::instantiate;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

thread_local!(static ACTIVE: RefCell<Option<Trace>> = const { RefCell::new(None) });

pub(super) struct Input {
    pub form: Form,
    /// The stand-in's first value. One that is a view of another has its path here instead.
    pub placeholder: UOp,
    pub follows_base: bool,
}

#[derive(Default)]
pub struct Trace {
    pub(super) scope: u64,
    pub(super) variables: Variables,
    /// The pattern of each argument that is a size.
    pub(super) sizes: Vec<(usize, Dim)>,
    /// With the input that each led to. A gradient may have been absent.
    pub(super) routes: Vec<(Route, Option<usize>)>,
    pub(super) inputs: Vec<Input>,
    pub(super) originals: Vec<Tensor>,
    pub(super) stand_ins: Vec<Tensor>,
    input_of: FxHashMap<usize, usize>,
    is_captured: Vec<bool>,
    /// Expressions of variables that the function's Python found not to be negative.
    pub(super) conditions: Vec<Dim>,
    /// The tensors that it has made, with their first values, or their paths if they are views.
    pub(super) born: Vec<(Weak<Mutex<Cell>>, UOp)>,
    /// Its host calls, in their order.
    pub(super) calls: Vec<UOp>,
    pub(super) results: Vec<Tensor>,
    pub(super) draws: Option<Draws>,
}

fn with_active<T>(act: impl FnOnce(&mut Trace) -> T) -> Option<T> {
    if scope::is_tracing() { ACTIVE.with_borrow_mut(|trace| trace.as_mut().map(act)) } else { None }
}

pub fn is_recording() -> bool {
    with_active(|_| ()).is_some()
}

impl Trace {
    /// Starts tracing on this thread, and gives the arguments to call the function with. An argument that is a view
    /// stands alone, so that any view will do, unless `links_views` is set.
    pub fn begin(arguments: &[Argument], links_views: bool) -> Result<Vec<Argument>> {
        ensure!(!scope::is_tracing(), Runtime, "jit: a trace cannot begin inside another");
        let mut trace = Trace { scope: scope::open_as(false)?, ..Trace::default() };
        let stand_in = |(at, argument): (usize, &Argument)| match argument {
            Argument::Tensor(tensor) => trace.reach(Route::Argument(at), tensor, links_views).map(Argument::Tensor),
            Argument::Size(size) => {
                let pattern = trace.variables.pattern(size);
                trace.sizes.push((at, pattern.clone()));
                Ok(Argument::Size(trace.variables.traced(&pattern)))
            }
        };
        let stand_ins =
            arguments.iter().enumerate().map(stand_in).collect::<Result<_>>().inspect_err(|_| _ = scope::close())?;
        ACTIVE.set(Some(trace));
        Ok(stand_ins)
    }

    /// A stand-in's value for data that is the argument at this position, after those that the trace began with.
    pub fn add_argument(position: usize, data: UOp) -> Result<UOp> {
        let tensor = Tensor::in_scope(Source::own(data, false), false, 0);
        let stand_in = with_active(|trace| trace.reach(Route::Argument(position), &tensor, false));
        stand_in.ok_or_else(|| Error::Runtime("jit: no trace has begun".into()))??.uop()
    }

    /// Whether the function reached this tensor other than as an argument.
    pub fn has_captured(&self, tensor: &Tensor) -> bool {
        self.input_of.get(&tensor.id()).is_some_and(|&at| self.is_captured[at])
    }

    /// Ends this thread's trace, and changes nothing.
    pub fn abandon() -> Option<Trace> {
        ACTIVE.take().map(|trace| Trace { draws: scope::close(), ..trace })
    }

    /// Ends this thread's trace, of a function that returned these.
    pub fn end(results: Vec<Tensor>) -> Result<Trace> {
        let mut credited = with_active(|trace| trace.stand_ins.clone()).unwrap_or_default();
        credited.retain(|tensor| matches!(tensor.0.lock().grad, Grad::Outside(Some(_))));
        // Laziness spares a program the gradients of its data, which nobody reads. A replay must decide now.
        let is_asked = |tensor: &Tensor| tensor.0.lock().requires_grad == Some(true);
        let is_selective = with_active(|trace| trace.stand_ins.iter().any(is_asked)) == Some(true);
        let settled = credited.iter().try_for_each(|tensor| match is_selective && !is_asked(tensor) {
            true => {
                tensor.put_grad(Grad::Withheld);
                Ok(())
            }
            false => tensor.grad().map(drop),
        });
        let trace = Trace::abandon().ok_or_else(|| Error::Runtime("jit: no trace has begun".into()))?;
        settled.map(|()| Trace { results, ..trace })
    }

    /// The stand-in for a tensor from outside.
    fn reach(&mut self, route: Route, tensor: &Tensor, links_views: bool) -> Result<Tensor> {
        let (known, is_captured) = (self.input_of.get(&tensor.id()).copied(), matches!(route, Route::Captured(_)));
        if let Some(at) = known {
            if !is_captured || !std::mem::replace(&mut self.is_captured[at], true) {
                self.routes.push((route, known));
            }
            return Ok(self.stand_ins[at].clone());
        }
        tensor.0.lock().leave_unreachable_base()?;
        let is_argument = matches!(route, Route::Argument(_));
        let (form, node) = Form::of(tensor, is_argument.then_some(&mut self.variables))?;
        ensure!(!node.is_traced(), Runtime, "jit: a tensor that escaped from an earlier trace has no value");
        let shape: Shape = form.shape.iter().map(|size| self.variables.traced(size)).collect();
        let placeholder = match node.packed() {
            Some((encoding, bytes)) => UOp::placeholder(bytes.dtype(), bytes.shape(), form.placement.clone())?
                .apply(Op::Dequantize(encoding))?,
            None => UOp::placeholder(form.dtype, &shape, form.placement.clone())?,
        };
        let stand_in = Tensor::in_scope(Source::own(placeholder.clone(), false), form.is_read_only, self.scope);
        placeholder.set_requires_grad(form.requires_grad);
        if form.has_hidden_history {
            placeholder.set_origin(Arc::new(Origin::Caller));
        }
        let (at, view) = (self.inputs.len(), view_of(tensor).filter(|_| links_views));
        let mut cell = stand_in.0.lock();
        (cell.requires_grad, cell.grad) = (form.asked_for_grad, Grad::Outside(None));

        self.routes.push((route, Some(at)));
        self.input_of.insert(tensor.id(), at);
        self.is_captured.push(is_captured);
        self.originals.push(tensor.clone());
        self.stand_ins.push(stand_in.clone());
        self.inputs.push(Input { form, placeholder: placeholder.clone(), follows_base: view.is_some() });
        match view {
            Some((base, path)) => {
                self.inputs[at].placeholder = path.clone();
                let layout =
                    if let Source::Alias(alias) = &tensor.0.lock().source { alias.layout.clone() } else { None };
                cell.source = Source::Alias(Alias { base: self.reach(Route::BaseOf(at), &base, true)?, path, layout });
            }
            None => {
                let token = Token::first(&stand_in);
                placeholder.claim(token.clone());
                cell.identity = Some(token);
            }
        }
        drop(cell);
        Ok(stand_in)
    }

    /// Notes what must hold of the variables for this value to stay as it is.
    fn assume(&mut self, node: &UOp) -> Result<()> {
        let (zero, one) = (Dim::Fixed(0), Dim::Fixed(1));
        let mut pin = |size: &Dim| {
            let change = size - &size.value()?.into();
            self.conditions.extend([&zero - &change, change]);
            Ok(())
        };
        let gap = match (node.op(), node.src()) {
            (Op::Binary(CmpLt | CmpLe | CmpEq | CmpNe), [a, b]) => a.as_dim().zip(b.as_dim()).map(|(a, b)| &b - &a),
            (Op::Cast(DType::Bool), [size]) => size.as_dim(),
            _ => None,
        };
        let slack = match (node.op(), gap, node.as_dim()) {
            (Op::Binary(CmpLt), Some(gap), _) => &gap - &one,
            (Op::Binary(CmpLe), Some(gap), _) => gap,
            (_, Some(gap), _) => &(&gap * &gap) - &one,
            (_, _, Some(size)) => return pin(&size),
            _ => {
                let mut sizes = Vec::new();
                for part in toposort([node], |node| node.src()) {
                    part.op().with_dims(&mut |size| {
                        sizes.push(size.clone());
                        Ok(size.clone())
                    })?;
                    sizes.extend(if let Op::Variable(variable) = part.op() {
                        Some(variable.clone().into())
                    } else {
                        None
                    });
                    if let Op::Loop(_) = part.op() {
                        sizes.extend(self.variables.0.iter().zip(0..).map(|(own, slot)| own.with_slot(slot).into()));
                    }
                }
                return sizes.iter().try_for_each(pin);
            }
        };
        self.conditions.push(if slack.value()? >= 0 { slack } else { &(&zero - &slack) - &one });
        Ok(())
    }
}

impl Tensor {
    /// The tensor itself, or its stand-in if this thread is tracing a jitted function that it comes from outside of.
    pub fn as_traced(&self) -> Result<Tensor> {
        let stand_in = with_active(|trace| {
            let is_outside = self.0.lock().scope < trace.scope;
            is_outside.then(|| trace.reach(Route::Captured(Arc::downgrade(&self.0)), self, true))
        });
        stand_in.flatten().unwrap_or_else(|| Ok(self.clone()))
    }
}

pub(in crate::tensor) fn note_birth(tensor: &Tensor) {
    with_active(|trace| {
        let first = match &tensor.0.lock().source {
            Source::Own(own) => own.node.clone(),
            Source::Alias(alias) => alias.path.clone(),
        };
        if matches!(first.op(), Op::HostCall(_)) && first.is_traced() && scope::current() == trace.scope {
            trace.calls.push(first.clone());
        }
        trace.born.push((Arc::downgrade(&tensor.0), first));
    });
}

/// The stand-in for the gradient of the tensor that this stands for.
pub(in crate::tensor) fn outside_grad(stand_in: &Tensor) -> Result<Option<Tensor>> {
    let found = with_active(|trace| {
        let at = trace.stand_ins.iter().position(|known| known.id() == stand_in.id())?;
        Some((at, trace.originals[at].clone()))
    });
    let Some((at, original)) = found.flatten() else { return Ok(None) };
    let grad = original.grad()?;
    let reach = |trace: &mut Trace| {
        trace.routes.extend(grad.is_none().then_some((Route::GradOf(at), None)));
        grad.map(|grad| trace.reach(Route::GradOf(at), &grad, true))
    };
    with_active(reach).flatten().transpose()
}

/// A value that depends on a jitted function's variables, and on none of its tensors, can be read while it is traced.
/// The recording then serves only calls in which the value is the same.
pub fn readable(node: UOp) -> Result<UOp> {
    if !node.is_traced() || node.has_placeholder() {
        return Ok(node);
    }
    let actual = |trace: &mut Trace| {
        trace.assume(&node)?;
        Ok(instantiate([&node], &NodeMap::default(), &trace.variables.0)?.remove(0))
    };
    with_active(actual).unwrap_or(Ok(node))
}

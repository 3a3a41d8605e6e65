//! Functions that differ only in their sizes and offsets, and one graph with variables that stands for them all.
//!
//! A few members suggest how the numbers depend on each other. A wrong guess costs only time: the graph passes the
//! checks that any graph does, and serves just those members whose every number it gives.

use super::form::{Entry, Function, Input};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{Op, Shape, UOp};
use crate::ops::{read_at, write_at};
use crate::scalar::Number;
use crate::sym::{Dim, Variable};
use crate::view::{Ints, View};
use std::sync::Arc;

/// Bounds each size and offset, so that the arithmetic of positions stays within 32 bits.
pub const MAX_FAMILY_NUMBER: i64 = 1 << 29;
const MAX_VARIABLES: usize = 4;

/// A function with its sizes and offsets taken out.
#[derive(PartialEq, Eq, Hash)]
pub struct Skeleton(Arc<Function>);

/// Takes out an operation's numbers. A range is listed as its start and its length, of which often just one varies.
fn blanked(op: &Op, numbers: &mut Vec<i64>) -> Result<Op> {
    if let Op::View(view) | Op::Update(view) = op
        && view.mask().is_none()
    {
        numbers.extend(view.shape().iter().chain(view.strides()).chain([&view.offset()]));
        let blank = View::uniform(&Ints::from_elem(1, view.rank())).into();
        return Ok(if matches!(op, Op::View(_)) { Op::View(blank) } else { Op::Update(blank) });
    }
    let first = numbers.len();
    let blank = op.with_dims(&mut |size| size.value().map(|value| numbers.push(value)).map(|()| Dim::Fixed(0)))?;
    if matches!(op, Op::Shrink(_)) {
        numbers[first..].chunks_mut(2).for_each(|range| range[1] -= range[0]);
    }
    Ok(blank)
}

impl Skeleton {
    /// With the numbers, in the order of the entries.
    pub fn of(function: &Function) -> Result<(Skeleton, Vec<i64>)> {
        let (mut blank, mut numbers) = ((**function).clone(), Vec::new());
        for entry in &mut blank.entries {
            match entry {
                Entry::Input(number) => numbers.extend(blank.inputs[*number].sizes.iter_mut().map(std::mem::take)),
                Entry::Node(op, _) => *op = blanked(op, &mut numbers)?,
                _ => {}
            }
        }
        Ok((Skeleton(blank.finish()), numbers))
    }
}

/// A family's numbers, as expressions of a few of them.
pub struct SizePattern {
    /// For each variable, which number it is.
    sources: Vec<usize>,
    formulas: Vec<Dim>,
}

fn variable(slot: usize, (low, high): (i64, i64), value: i64) -> Result<Dim> {
    Ok(Variable::new("size", low, high, Some(value))?.with_slot(slot).into())
}

/// The value of an expression whose variables have slots.
fn value_of(formula: &Dim, values: &[i64]) -> i64 {
    formula.bounds_given(&|own| own.slot().map_or((0, 0), |slot| (values[slot], values[slot]))).0
}

/// `a * term + b`, if some whole `a` and `b` give each wanted number from the values that go with it.
fn fitted(term: &Dim, values: &[Vec<i64>], wanted: &[i64]) -> Option<Dim> {
    let terms: Vec<_> = values.iter().map(|values| value_of(term, values)).collect();
    let other = terms.iter().position(|&own| own != terms[0])?;
    let scale = (wanted[other] - wanted[0]) / (terms[other] - terms[0]);
    let formula = &(term * &scale.into()) + &wanted[0].checked_sub(scale.checked_mul(terms[0])?)?.into();
    values.iter().zip(wanted).all(|(values, &wanted)| value_of(&formula, values) == wanted).then_some(formula)
}

impl SizePattern {
    pub fn of(members: &[Vec<i64>]) -> Result<SizePattern> {
        let column = |at: usize| members.iter().map(|numbers| numbers[at]).collect::<Vec<_>>();
        let spread = |at: &usize| column(*at).iter().map(|number| number.abs_diff(members[0][*at])).max();
        // What varies least comes first, so that the rest are whole multiples of it.
        let mut order = Vec::from_iter(0..members[0].len());
        order.sort_by_cached_key(spread);
        let mut pattern =
            SizePattern { sources: Vec::new(), formulas: members[0].iter().map(|&number| number.into()).collect() };
        let (mut variables, mut terms) = (Vec::<Dim>::new(), Vec::new());
        for at in order.into_iter().filter(|at| spread(at) != Some(0)) {
            let values: Vec<_> = members.iter().map(|numbers| pattern.values_in(numbers)).collect();
            if let Some(formula) = terms.iter().find_map(|term| fitted(term, &values, &column(at))) {
                pattern.formulas[at] = formula;
                continue;
            }
            ensure!(variables.len() < MAX_VARIABLES, Unsupported, "too many sizes vary");
            let new = variable(variables.len(), (0, MAX_FAMILY_NUMBER), 0)?;
            terms.extend([new.clone(), &new * &new]);
            terms.extend(variables.iter().flat_map(|old| [old + &new, old - &new, old * &new]));
            variables.push(new.clone());
            pattern.sources.push(at);
            pattern.formulas[at] = new;
        }
        Ok(pattern)
    }

    fn values_in(&self, numbers: &[i64]) -> Vec<i64> {
        self.sources.iter().map(|&at| numbers[at]).collect()
    }

    /// The variables' values, if they give these numbers.
    pub fn values(&self, numbers: &[i64]) -> Option<Vec<i64>> {
        let values = self.values_in(numbers);
        let is_given =
            |(formula, &number): (&Dim, &i64)| number.abs() < MAX_FAMILY_NUMBER && value_of(formula, &values) == number;
        (values.iter().all(|&value| value >= 0) && self.formulas.iter().zip(numbers).all(is_given)).then_some(values)
    }

    /// A member's inputs and results, as a graph whose variables have these ranges and that member's values. An input
    /// or a result whose size varies is a vector, so that its elements come first in a buffer with room for more.
    pub fn graph(&self, member: &Function, ranges: &[(i64, i64)], values: &[i64]) -> Result<(Vec<UOp>, Vec<UOp>)> {
        let variables =
            (0..values.len()).map(|slot| variable(slot, ranges[slot], values[slot])).collect::<Result<Vec<_>>>()?;
        let actual = |formula: &Dim| formula.substitute(&mut |own| variables[own.slot().unwrap_or(0)].clone());
        let numbers = std::cell::RefCell::new(self.formulas.iter().map(actual));
        let next = |count: usize| numbers.borrow_mut().by_ref().take(count).collect::<Shape>();
        let flat = |shape: &[Dim]| if is_fixed(shape) { Shape::from(shape) } else { [Dim::product(shape)][..].into() };
        let mut inputs = Vec::new();
        let input = |number: usize, input: &Input| {
            let shape = next(input.sizes.len());
            inputs.push(UOp::param(number, input.dtype, flat(&shape))?);
            inputs[inputs.len() - 1].reshape(&shape)
        };
        let node = |op: &Op, src: &[UOp]| match op {
            Op::View(view) | Op::Update(view) if view.mask().is_none() => {
                let (shape, strides, offset) = (next(view.rank()), next(view.rank()), next(1));
                match is_fixed(&shape) && is_fixed(&strides) && is_fixed(&offset) {
                    true => UOp::new(op.clone(), src),
                    false => by_position(src, positions(&shape, &strides, &offset[0])?),
                }
            }
            Op::Shrink(ranges) => {
                let range = |pair: Shape| (pair[0].clone(), &pair[0] + &pair[1]);
                UOp::new(Op::Shrink(ranges.iter().map(|_| range(next(2))).collect()), src)
            }
            op => UOp::new(op.with_dims(&mut |_| Ok(next(1).remove(0)))?, src),
        };
        let nodes = member.nodes(input, node)?;
        let results = member.results.iter().map(|result| &nodes[result.0 as usize]);
        Ok((inputs, results.map(|result| result.reshape(&flat(result.shape()))).collect::<Result<_>>()?))
    }
}

fn is_fixed(sizes: &[Dim]) -> bool {
    sizes.iter().all(|size| size.fixed().is_some())
}

/// The position of each element of a view.
fn positions(shape: &[Dim], strides: &[Dim], offset: &Dim) -> Result<UOp> {
    let mut total = UOp::constant(Number::Int(0), DType::Int32)?.add(UOp::from_dim(offset)?)?;
    for (axis, (size, stride)) in shape.iter().zip(strides).enumerate() {
        let steps = UOp::positions(size)?.mul(UOp::from_dim(stride)?)?;
        total = total.add(steps.keep_dims(&Vec::from_iter(1..shape.len() - axis))?)?;
    }
    total.broadcast_to(shape)
}

/// A view as a gather, or an update as a scatter.
fn by_position(src: &[UOp], positions: UOp) -> Result<UOp> {
    match src {
        [table, values] => write_at(table, &positions, values),
        _ => read_at(&src[0], positions),
    }
}

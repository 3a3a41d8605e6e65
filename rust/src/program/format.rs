//! A program as its file has it, in JSON. `docs/format.md` specifies this, and what is stored must always open: add to
//! these types, and change nothing. So they are apart from the graph's own, which are free to change.

use crate::error::{Result, bail, ensure};
use crate::sym::{self, Dim};
use serde::{Deserialize, Serialize};

pub const VERSION: u64 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stored {
    pub variables: Vec<Variable>,
    pub inputs: Vec<Input>,
    /// Their names.
    pub outputs: Vec<String>,
    pub tensors: Vec<Tensor>,
    /// A device takes the first that it can run.
    pub graphs: Vec<Graph>,
    /// How Python nests the inputs and the outputs.
    pub python: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variable {
    pub name: String,
    pub min: i64,
    pub max: i64,
    /// A value for which the graphs are well formed.
    pub example: i64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Input {
    Array { name: String, dtype: String, shape: Vec<Size> },
    Size { name: String, size: Size },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tensor {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<usize>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Graph {
    /// Each with the numbers of its sources, which come before it.
    pub nodes: Vec<(Operation, Vec<usize>)>,
    pub outputs: Vec<usize>,
    /// A tensor, and the node that it becomes after each call.
    pub updates: Vec<(usize, usize)>,
    /// None may be negative.
    pub conditions: Vec<Size>,
    /// A node that is 0, or the number from 1 of the message with which the call fails.
    pub check: Option<(usize, Vec<String>)>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Size {
    Fixed(i64),
    /// A sum of products, each with its coefficient.
    Terms(Vec<(i64, Vec<Factor>)>),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Factor {
    Variable(usize),
    Quotient(Size, i64),
}

/// An axis, a size, a stride and a dilation.
pub type Window = (usize, i64, i64, i64);

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct View {
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
    pub offset: i64,
    pub mask: Option<Vec<(i64, i64)>>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Operation {
    Input(usize),
    Tensor(usize),
    Variable(usize),
    Zeros(String, Vec<Size>),
    Param(u32, String, Vec<Size>),
    Const(String, u64),
    Arange(String, Size),
    Unary(String),
    Binary(String),
    Where,
    Cast(String),
    Bitcast(String),
    Reshape(Vec<Size>),
    Permute(Vec<usize>),
    Expand(Vec<Size>),
    Pad(Vec<(Size, Size)>),
    Shrink(Vec<(Size, Size)>),
    Flip(Vec<usize>),
    Window(Vec<Window>),
    View(View),
    Fold(Vec<Window>, Vec<Size>),
    Concat(usize),
    Reduce(String, Vec<usize>),
    Dequantize { format: String, group: usize, width: usize, rounds_factors: bool },
    Gather,
    Scatter(Option<String>),
    Update(View),
    Scan(String),
    Argsort { descending: bool },
    Sort { descending: bool },
    Attention { causal: bool },
    AttentionPart { causal: bool, part: String },
    Contiguous,
    Loop(Loop),
    Library(String),
    Result(usize),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Loop {
    pub carried: Vec<usize>,
    pub stacked: Vec<usize>,
    pub proceed: Option<usize>,
    pub sliced: usize,
    pub reverse: bool,
    pub guarded: bool,
    pub trips: u64,
}

impl Size {
    /// A variable that is no argument's keeps the value that it has now.
    pub fn of(size: &Dim) -> Result<Size> {
        let frozen = size.substitute(&mut |variable| match (variable.slot(), variable.value()) {
            (None, Ok(value)) => value.into(),
            _ => variable.clone().into(),
        });
        let terms = match frozen {
            Dim::Fixed(value) => return Ok(Size::Fixed(value)),
            Dim::Symbolic(terms) => terms,
        };
        let factor = |factor: &sym::Factor| match factor {
            sym::Factor::Variable(variable) => match variable.slot() {
                Some(slot) => Ok(Factor::Variable(slot)),
                None => bail!(Value, "export: the Variable {:?} has no value: call bind", variable.name()),
            },
            sym::Factor::Quotient(dividend, divisor) => Ok(Factor::Quotient(Size::of(dividend)?, *divisor)),
        };
        let term = |(factors, &coefficient): (&Vec<_>, &i64)| {
            Ok((coefficient, factors.iter().map(factor).collect::<Result<_>>()?))
        };
        terms.iter().map(term).collect::<Result<_>>().map(Size::Terms)
    }

    pub fn all_of(sizes: &[Dim]) -> Result<Vec<Size>> {
        sizes.iter().map(Size::of).collect()
    }

    pub fn dim(&self, variables: &[sym::Variable]) -> Result<Dim> {
        let terms = match self {
            Size::Fixed(value) => return Ok((*value).into()),
            Size::Terms(terms) => terms,
        };
        ensure!(
            terms.len() <= MAX_TERMS && terms.iter().all(|term| term.1.len() <= MAX_TERMS),
            Value,
            "a size has too many terms"
        );
        terms.iter().try_fold(Dim::Fixed(0), |sum, (coefficient, factors)| {
            let term = factors.iter().try_fold(Dim::Fixed(*coefficient), |product, factor| {
                let factor = match factor {
                    Factor::Variable(slot) => numbered(variables, *slot, "variable")?.clone().into(),
                    Factor::Quotient(dividend, divisor @ 1..) => dividend.dim(variables)?.floor_div(*divisor),
                    Factor::Quotient(_, divisor) => bail!(Value, "a size is divided by {divisor}"),
                };
                check_product(&[product.clone(), factor.clone()]).map(|()| &product * &factor)
            })?;
            Ok(&sum + &term)
        })
    }
}

/// Sizes are multiplied out, which could otherwise take any time.
const MAX_TERMS: usize = 1024;

pub fn check_product(sizes: &[Dim]) -> Result<()> {
    let terms = sizes.iter().map(|size| if let Dim::Symbolic(terms) = size { terms.len() } else { 1 });
    ensure!(terms.fold(1, usize::saturating_mul) <= MAX_TERMS, Value, "a product of sizes has too many terms");
    Ok(())
}

pub fn numbered<'a, T>(items: &'a [T], number: usize, what: &str) -> Result<&'a T> {
    let Some(item) = items.get(number) else { bail!(Value, "there is no {what} {number}") };
    Ok(item)
}

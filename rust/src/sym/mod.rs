//! Bounded integer expressions, for sizes and offsets.
//!
//! A [`Dim`] is a plain number or a polynomial in bounded variables. Polynomials are kept in one normal form, so two
//! sizes that are equal for every value of their variables compare equal, floor divisions apart.

use crate::error::{Error, Result, ensure};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

/// A named integer with inclusive bounds, and perhaps a value for the present call.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Variable {
    name: Arc<str>,
    min: i64,
    max: i64,
    value: Option<i64>,
    /// Its number among the variables that a traced function was given. Each replay gives it another value.
    slot: Option<usize>,
}

impl Variable {
    pub fn new(name: &str, min: i64, max: i64, value: Option<i64>) -> Result<Variable> {
        ensure!(min <= max, Value, "Variable {name:?}: the range {min}..{max} is empty");
        if let Some(value) = value {
            ensure!((min..=max).contains(&value), Value, "Variable {name:?}: {value} is outside {min}..{max}");
        }
        Ok(Variable { name: name.into(), min, max, value, slot: None })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn bounds(&self) -> (i64, i64) {
        (self.min, self.max)
    }

    pub(crate) fn slot(&self) -> Option<usize> {
        self.slot
    }

    pub(crate) fn with_slot(&self, slot: usize) -> Variable {
        Variable { slot: Some(slot), ..self.clone() }
    }

    pub(crate) fn unbound(&self) -> Variable {
        Variable { value: None, ..self.clone() }
    }

    pub fn value(&self) -> Result<i64> {
        self.value.ok_or_else(|| Error::Value(format!("Variable {:?} has no value: call bind", self.name)))
    }
}

/// What a polynomial multiplies together.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Factor {
    Variable(Variable),
    /// Floor division by a positive number.
    Quotient(Dim, i64),
}

/// Sorted factors to their coefficient, which is never zero.
pub type Terms = BTreeMap<Vec<Factor>, i64>;

/// A size or an offset. Arithmetic saturates, and nodes refuse sizes that large.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dim {
    Fixed(i64),
    Symbolic(Arc<Terms>),
}

impl Dim {
    pub fn fixed(&self) -> Option<i64> {
        if let Dim::Fixed(value) = self { Some(*value) } else { None }
    }

    pub fn is(&self, value: i64) -> bool {
        self.fixed() == Some(value)
    }

    /// Its value with the variables as they are bound.
    pub fn value(&self) -> Result<i64> {
        let terms = match self {
            Dim::Fixed(value) => return Ok(*value),
            Dim::Symbolic(terms) => terms,
        };
        terms.iter().try_fold(0i64, |sum, (factors, &coefficient)| {
            let term = factors.iter().try_fold(coefficient, |product, factor| {
                Ok::<_, Error>(product.saturating_mul(match factor {
                    Factor::Variable(variable) => variable.value()?,
                    Factor::Quotient(dividend, divisor) => dividend.value()?.div_euclid(*divisor),
                }))
            })?;
            Ok(sum.saturating_add(term))
        })
    }

    /// Inclusive bounds that hold for every value of the variables.
    pub fn bounds(&self) -> (i64, i64) {
        self.bounds_given(&Variable::bounds)
    }

    /// Inclusive bounds that hold while each variable is in this range. They are exact if each range is one value.
    pub(crate) fn bounds_given(&self, range: &impl Fn(&Variable) -> (i64, i64)) -> (i64, i64) {
        let terms = match self {
            Dim::Fixed(value) => return (*value, *value),
            Dim::Symbolic(terms) => terms,
        };
        terms.iter().fold((0i64, 0i64), |sum, (factors, &coefficient)| {
            let term = factors.iter().fold((coefficient, coefficient), |(low, high), factor| {
                let (min, max) = match factor {
                    Factor::Variable(variable) => range(variable),
                    Factor::Quotient(dividend, divisor) => {
                        let (min, max) = dividend.bounds_given(range);
                        (min.div_euclid(*divisor), max.div_euclid(*divisor))
                    }
                };
                let mut corners = [(low, min), (low, max), (high, min), (high, max)].map(|(a, b)| a.saturating_mul(b));
                corners.sort_unstable();
                (corners[0], corners[3])
            });
            (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1))
        })
    }

    /// The same expression of other things.
    pub(crate) fn substitute(&self, replacement: &mut impl FnMut(&Variable) -> Dim) -> Dim {
        let Dim::Symbolic(terms) = self else { return self.clone() };
        terms.iter().fold(Dim::Fixed(0), |sum, (factors, &coefficient)| {
            &sum + &factors.iter().fold(Dim::Fixed(coefficient), |product, factor| match factor {
                Factor::Variable(variable) => &product * &replacement(variable),
                Factor::Quotient(dividend, divisor) => &product * &dividend.substitute(replacement).floor_div(*divisor),
            })
        })
    }

    pub(crate) fn has_variable(&self, is_sought: &impl Fn(&Variable) -> bool) -> bool {
        let Dim::Symbolic(terms) = self else { return false };
        terms.keys().flatten().any(|factor| match factor {
            Factor::Variable(variable) => is_sought(variable),
            Factor::Quotient(dividend, _) => dividend.has_variable(is_sought),
        })
    }

    /// Whether it is at most `other`: as bound if the variables have values, else for all of them.
    pub(crate) fn at_most(&self, other: &Dim) -> bool {
        let slack = other - self;
        slack.value().unwrap_or_else(|_| slack.bounds().0) >= 0
    }

    /// Floor division by a positive number.
    pub fn floor_div(&self, divisor: i64) -> Dim {
        match self {
            Dim::Fixed(value) => Dim::Fixed(value.div_euclid(divisor)),
            Dim::Symbolic(_) => {
                self.exact_div(&divisor.into()).unwrap_or_else(|| Factor::Quotient(self.clone(), divisor).into())
            }
        }
    }

    /// The quotient by a single term, if nothing remains.
    pub(crate) fn exact_div(&self, divisor: &Dim) -> Option<Dim> {
        if let (Dim::Fixed(a), Dim::Fixed(b)) = (self, divisor) {
            return (a.checked_rem(*b)? == 0).then(|| Dim::Fixed(a / b));
        }
        let [(common, scale)] = &divisor.terms()[..] else { return None };
        let divide = |(mut factors, coefficient): (Vec<Factor>, i64)| {
            for factor in common {
                factors.remove(factors.iter().position(|other| other == factor)?);
            }
            (coefficient.checked_rem(*scale)? == 0).then(|| (factors, coefficient / scale))
        };
        Some(Dim::from_terms(self.terms().into_iter().map(divide).collect::<Option<Vec<_>>>()?))
    }

    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
        dims.into_iter().fold(Dim::Fixed(1), |product, dim| &product * dim)
    }

    fn terms(&self) -> Vec<(Vec<Factor>, i64)> {
        match self {
            Dim::Fixed(value) => vec![(Vec::new(), *value)],
            Dim::Symbolic(terms) => Terms::clone(terms).into_iter().collect(),
        }
    }

    fn from_terms(terms: impl IntoIterator<Item = (Vec<Factor>, i64)>) -> Dim {
        let mut sum = Terms::new();
        for (mut factors, coefficient) in terms {
            factors.sort();
            let total = sum.entry(factors).or_default();
            *total = total.saturating_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        if sum.keys().all(Vec::is_empty) { Dim::Fixed(sum.values().sum()) } else { Dim::Symbolic(sum.into()) }
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Dim {
        Dim::Fixed(value)
    }
}

impl From<Variable> for Dim {
    fn from(variable: Variable) -> Dim {
        Factor::Variable(variable).into()
    }
}

impl From<Factor> for Dim {
    fn from(factor: Factor) -> Dim {
        Dim::from_terms([(vec![factor], 1)])
    }
}

impl std::ops::Add for &Dim {
    type Output = Dim;

    fn add(self, other: &Dim) -> Dim {
        match (self, other) {
            (Dim::Fixed(a), Dim::Fixed(b)) => Dim::Fixed(a.saturating_add(*b)),
            _ => Dim::from_terms(self.terms().into_iter().chain(other.terms())),
        }
    }
}

impl std::ops::Sub for &Dim {
    type Output = Dim;

    fn sub(self, other: &Dim) -> Dim {
        self + &(other * &Dim::Fixed(-1))
    }
}

impl std::ops::Mul for &Dim {
    type Output = Dim;

    fn mul(self, other: &Dim) -> Dim {
        if let (Dim::Fixed(a), Dim::Fixed(b)) = (self, other) {
            return Dim::Fixed(a.saturating_mul(*b));
        }
        let (left, right) = (self.terms(), other.terms());
        Dim::from_terms(
            left.iter().flat_map(|(x, a)| right.iter().map(|(y, b)| ([&x[..], y].concat(), a.saturating_mul(*b)))),
        )
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let term = |(factors, coefficient): &(Vec<Factor>, i64)| {
            let scale =
                (coefficient.unsigned_abs() != 1 || factors.is_empty()).then(|| coefficient.unsigned_abs().to_string());
            let factors = factors.iter().map(|factor| match factor {
                Factor::Variable(variable) => variable.name.to_string(),
                Factor::Quotient(dividend, divisor) => format!("(({dividend})//{divisor})"),
            });
            scale.into_iter().chain(factors).collect::<Vec<_>>().join("*")
        };
        for (at, own) in self.terms().iter().rev().enumerate() {
            let sign = if own.1 < 0 {
                "-"
            } else if at > 0 {
                "+"
            } else {
                ""
            };
            write!(out, "{sign}{}", term(own))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_polynomials_compare_equal() {
        let n = Dim::from(Factor::Variable(Variable::new("n", 1, 10, Some(4)).unwrap()));
        let one = Dim::Fixed(1);
        let product = &(&n + &one) * &(&n - &one);
        assert_eq!(product, &(&n * &n) - &one);
        assert_eq!([product.to_string(), (&one - &n).to_string()], ["n*n-1", "-n+1"]);
        assert_eq!((product.value().unwrap(), product.bounds()), (15, (0, 99)));
        assert_eq!((&n * &6.into()).exact_div(&(&n * &2.into())), Some(3.into()));
        assert_eq!(n.floor_div(3).value().unwrap(), 1);
    }
}

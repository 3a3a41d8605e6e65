//! Convolution and pooling, on `(batch, channels, *space)`.

use super::{Tensor, dims};
use crate::error::{Result, ensure};
use crate::graph::{Op, Window};
use crate::ops;
use crate::scalar::BinaryOp;

/// How a convolution's windows lie. Each list has one number for all spatial axes, or one for each.
#[derive(Clone, Copy, Debug)]
pub struct Convolution<'a> {
    /// From one window to the next.
    pub stride: &'a [usize],
    /// The zeros on each side.
    pub padding: &'a [usize],
    /// From one element of a window to the next.
    pub dilation: &'a [usize],
    /// The channels are cut into this many groups, each with filters of its own.
    pub groups: usize,
}

impl Default for Convolution<'_> {
    fn default() -> Self {
        Convolution { stride: &[1], padding: &[0], dilation: &[1], groups: 1 }
    }
}

fn per_axis(what: &str, numbers: &[usize], rank: usize) -> Result<Vec<i64>> {
    ensure!(
        numbers.len() == 1 || numbers.len() == rank,
        Value,
        "{what}: expected 1 or {rank} numbers, not {numbers:?}"
    );
    dims(numbers)?.iter().cycle().take(rank).map(|number| number.value()).collect()
}

impl Tensor {
    /// Cross-correlation in any number of spatial axes, with a weight of `(out channels, in channels / groups,
    /// *kernel)`.
    ///
    /// ```
    /// use rgtensor::{Convolution, Device, Tensor};
    ///
    /// let x = Tensor::from_slice(&[1.0f32, 2.0, 3.0], &[1, 1, 3], Device::CPU)?;
    /// let weight = Tensor::from_slice(&[1.0f32, 10.0], &[1, 1, 2], Device::CPU)?;
    /// let y = x.conv(&weight, None, Convolution { padding: &[1], ..Default::default() })?;
    /// assert_eq!(y.to_vec::<f32>()?, [10.0, 21.0, 32.0, 3.0]);
    /// # Ok::<(), rgtensor::Error>(())
    /// ```
    pub fn conv(&self, weight: &Tensor, bias: Option<&Tensor>, options: Convolution) -> Result<Tensor> {
        let (shape, filters, groups) = (self.shape(), weight.shape(), options.groups);
        let fits = shape.len() == filters.len()
            && shape.len() >= 3
            && groups > 0
            && filters[1].checked_mul(groups) == Some(shape[1])
            && filters[0].is_multiple_of(groups);
        ensure!(fits, Value, "conv: the weight {weight:?} in {groups} groups does not suit the input {self:?}");
        let (rank, dtype) = (shape.len() - 2, self.dtype().promote(weight.dtype()));
        let mut x = self.reshape(&[&[shape[0], groups, 1, filters[1]], &shape[2..]].concat())?.0;
        for (axis, width) in (4..).zip(per_axis("conv padding", options.padding, rank)?) {
            x = x.pad_axis(axis, width.into(), width.into())?;
        }
        let grouped = weight.reshape(&[&[groups, filters[0] / groups], &filters[1..]].concat())?.0;
        let (strides, dilations) =
            (per_axis("conv stride", options.stride, rank)?, per_axis("conv dilation", options.dilation, rank)?);
        let y = Tensor(ops::correlate(
            &x.cast(dtype.accumulator())?,
            &grouped.cast(dtype.accumulator())?,
            &strides,
            &dilations,
        )?);
        let y = y.reshape(&[&[shape[0], filters[0]], &y.shape()[3..]].concat())?;
        let Some(bias) = bias else { return y.cast(dtype) };
        ensure!(
            bias.shape() == filters[..1],
            Value,
            "conv: the bias {bias:?} does not suit {} output channels",
            filters[0]
        );
        y.try_add(Tensor(bias.0.keep_dims(&Vec::from_iter(1..=rank))?))?.cast(dtype.promote(bias.dtype()))
    }

    /// The greatest element of each window on the last axes, of which there are as many as `kernel` has sizes.
    pub fn max_pool(&self, kernel: &[usize], stride: &[usize]) -> Result<Tensor> {
        let (rank, all) = (kernel.len(), self.0.rank());
        ensure!((1..=all).contains(&rank), Value, "max_pool: cannot pool {rank} axes of {self:?}");
        let sides =
            per_axis("max_pool kernel", kernel, rank)?.into_iter().zip(per_axis("max_pool stride", stride, rank)?);
        let windows =
            (all - rank..).zip(sides).map(|(axis, (size, stride))| Window { axis, size, stride, dilation: 1 });
        self.0.apply(Op::Window(windows.collect()))?.reduce(BinaryOp::Max, all..all + rank).map(Tensor)
    }
}

//! The tensor that Rust programs use.

mod convolution;
mod element;
mod files;
mod indexing;
mod operations;
mod operators;
mod program;

pub use convolution::Convolution;
pub use element::Element;
pub use files::{load_safetensors, save_safetensors};
pub use indexing::{Index, Indices};
pub use operators::Operand;
pub use program::Program;

use crate::dtype::DType;
use crate::error::{Result, ensure, tuple};
use crate::graph::{Op, Shape, UOp};
use crate::runtime::{self, Settings};
use crate::storage::{Device, Placement};
use crate::tensor::{self, GradientTarget};

/// A lazy array on one device. It is a value: a clone is cheap, and `+=` on one changes no other.
///
/// ```
/// use rgtensor::{Device, Tensor};
///
/// let x = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2], Device::CPU)?;
/// let y = (&x * &x + 1.0).sum(&[1])?;
/// assert_eq!(y.to_vec::<f32>()?, [7.0, 27.0]);
/// assert_eq!(y.gradients(&[&x])?[0].at::<f32>([1, 0])?, 6.0);
/// # Ok::<(), rgtensor::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(UOp);

fn dims(shape: &[usize]) -> Result<Shape> {
    ensure!(shape.iter().all(|&size| i64::try_from(size).is_ok()), Value, "the shape {} is too large", tuple(shape));
    Ok(shape.iter().map(|&size| (size as i64).into()).collect())
}

impl Tensor {
    /// A copy of elements in row-major order, with their type as its dtype.
    pub fn from_slice<T: Element>(elements: &[T], shape: &[usize], device: Device) -> Result<Tensor> {
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        ensure!(
            count == Some(elements.len()),
            Value,
            "{} elements do not fill the shape {}",
            elements.len(),
            tuple(shape)
        );
        UOp::from_buffer(runtime::upload(T::as_bytes(elements), device)?, T::DTYPE, &dims(shape)?).map(Tensor)
    }

    /// With one value everywhere.
    pub fn full<T: Element>(value: T, shape: &[usize], device: Device) -> Result<Tensor> {
        UOp::constant(value.number(), T::DTYPE)?
            .broadcast_to(&dims(shape)?)?
            .with_identity(Placement::On(device))
            .map(Tensor)
    }

    /// For a node of fixed sizes. One that has no device is put on the CPU.
    pub fn from_node(node: UOp) -> Result<Tensor> {
        ensure!(node.shape().iter().all(|size| size.fixed().is_some()), Value, "a tensor's sizes must be fixed");
        let device = node.placement().devices().first().copied().unwrap_or(Device::CPU);
        Tensor(node).to(device)
    }

    /// The graph that computes it.
    pub fn node(&self) -> &UOp {
        &self.0
    }

    /// The size of each axis.
    pub fn shape(&self) -> Vec<usize> {
        self.0.shape().iter().map(|size| size.bounds().0 as usize).collect()
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// Where it is held and computed.
    pub fn device(&self) -> Device {
        self.0.placement().devices()[0]
    }

    /// The same value on another device. Gradients flow back.
    pub fn to(&self, device: Device) -> Result<Tensor> {
        self.0.apply(Op::Copy(Placement::On(device))).map(Tensor)
    }

    /// The elements converted. Floats are truncated to become integers.
    pub fn cast(&self, dtype: DType) -> Result<Tensor> {
        self.0.cast(dtype).map(Tensor)
    }

    /// Computes it, and forgets how. A loop calls this on what it carries, or its graph would grow without end.
    pub fn realize(&mut self) -> Result<()> {
        Tensor::realize_all(std::slice::from_mut(self))
    }

    /// As [`realize`](Tensor::realize), with the work that they share done once.
    pub fn realize_all(tensors: &mut [Tensor]) -> Result<()> {
        let nodes: Vec<_> = tensors.iter().map(|tensor| tensor.0.clone()).collect();
        for (tensor, buffer) in tensors.iter_mut().zip(runtime::evaluate(&nodes, Settings::on(Device::CPU))?) {
            tensor.0 = UOp::from_buffer(buffer, tensor.dtype(), tensor.0.shape())?;
        }
        Ok(())
    }

    /// Computes the elements, in row-major order. `T` must be of its dtype.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(T::DTYPE == self.dtype(), Type, "cannot read {} as {}: cast() it first", self.dtype(), T::DTYPE);
        let bytes = runtime::download(&runtime::evaluate_whole(&self.0, Settings::on(self.device()))?)?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(T::from_bytes).collect())
    }

    /// Computes one element.
    pub fn at<T: Element>(&self, index: impl AsRef<[usize]>) -> Result<T> {
        let (index, shape) = (index.as_ref(), self.shape());
        let is_inside = index.len() == shape.len() && index.iter().zip(&shape).all(|(at, size)| at < size);
        ensure!(is_inside, Index, "the index {} is outside the shape {}", tuple(index), tuple(&shape));
        // The whole is computed once, so that reading each element in turn costs only the reads.
        runtime::evaluate_whole(&self.0, Settings::on(self.device()))?;
        let place = index.iter().map(|&at| ((at as i64).into(), (at as i64 + 1).into())).collect();
        Ok(Tensor(self.0.apply(Op::Shrink(place))?).to_vec()?[0])
    }

    /// The gradient of its elements' sum at each of the tensors. Gradients can be differentiated again.
    pub fn gradients(&self, targets: &[&Tensor]) -> Result<Vec<Tensor>> {
        ensure!(targets.iter().all(|target| target.dtype().is_inexact()), Type, "only floats have gradients");
        let nodes: Vec<_> = targets.iter().map(|target| GradientTarget::Node(target.0.clone())).collect();
        let found = tensor::Tensor::gradient(&self.0, &nodes, None)?;
        found.into_iter().zip(targets).map(|(gradient, target)| Tensor(gradient).to(target.device())).collect()
    }

    /// The same value, through which no gradient flows.
    pub fn detach(&self) -> Result<Tensor> {
        self.0.apply(Op::Detach).map(Tensor)
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "<Tensor {} {} on {}>", self.dtype(), tuple(&self.shape()), self.device())
    }
}

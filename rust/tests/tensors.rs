//! The Rust API, on each device and dtype, against Rust's own arithmetic.

mod models;

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use rgtensor::{DType, Device, Element, Error, Result, Tensor};
use std::fmt::Debug;
use std::ops::{Add, Div, Mul, Sub};
use std::panic::{AssertUnwindSafe, catch_unwind};

fn devices() -> Vec<Device> {
    let has_gpu = cfg!(feature = "wgpu")
        && (std::env::var_os("REQUIRE_WEBGPU").is_some() || Tensor::from_slice(&[0], &[1], Device::WEBGPU).is_ok());
    [Device::CPU].into_iter().chain(has_gpu.then_some(Device::WEBGPU)).collect()
}

trait Number:
    Element + PartialEq + Debug + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
}
impl<T: Element + PartialEq + Debug + Add<Output = T> + Sub<Output = T> + Mul<Output = T> + Div<Output = T>> Number
    for T
{
}

/// The divisors are powers of two, so that every quotient of floats is exact.
fn arithmetic<T: Number>(from: fn(u8) -> T) -> Result<()> {
    let (a, row) = ([9, 13, 8, 7, 22, 11].map(from), [2, 1, 4].map(from));
    for device in devices() {
        let (x, y) = (Tensor::from_slice(&a, &[2, 3], device)?, Tensor::from_slice(&row, &[3], device)?);
        macro_rules! check {
            ($($op:tt $assign:tt),*) => {$(
                let (mut by_tensor, mut by_number) = (x.clone(), x.clone());
                by_tensor $assign &y;
                by_number $assign row[0];
                for result in [&x $op &y, by_tensor] {
                    assert_eq!(result.to_vec::<T>()?, Vec::from_iter((0..6).map(|at| a[at] $op row[at % 3])));
                }
                for result in [&x $op row[0], by_number] {
                    assert_eq!(result.to(Device::CPU)?.to_vec::<T>()?, a.map(|each| each $op row[0]));
                }
            )*};
        }
        check!(+ +=, - -=, * *=, / /=);
        assert_eq!((-&x + &x + &y).at::<T>([1, 2])?, row[2]);
        assert_eq!(x.eq(a[1])?.to_vec::<bool>()?, a.map(|each| each == a[1]));
        assert_eq!(x.to_vec::<T>()?, a);
    }
    Ok(())
}

fn ordered<T: Number + PartialOrd>(from: fn(u8) -> T) -> Result<()> {
    let (a, bound) = ([3, 1, 2, 0].map(from), from(2));
    for device in devices() {
        let x = Tensor::from_slice(&a, &[2, 2, 1], device)?;
        let results = [x.lt(bound)?, x.le(bound)?, x.gt(bound)?, x.ge(bound)?, x.ne(bound)?];
        for (result, holds) in results.iter().zip([T::lt, T::le, T::gt, T::ge, T::ne]) {
            assert_eq!(result.to_vec::<bool>()?, a.map(|each| holds(&each, &bound)));
        }
        assert_eq!(results[2].cast(T::DTYPE)?.at::<T>([0, 0, 0])?, from(1));
    }
    arithmetic(from)
}

#[test]
fn integers() -> Result<()> {
    ordered(|n| n as i8)?;
    ordered(i16::from)?;
    ordered(i32::from)?;
    ordered(i64::from)?;
    ordered(u8::from)?;
    ordered(u16::from)?;
    ordered(u32::from)?;
    ordered(u64::from)
}

#[test]
fn floats_and_complex_numbers() -> Result<()> {
    ordered(f16::from)?;
    ordered(bf16::from)?;
    ordered(f32::from)?;
    ordered(f64::from)?;
    arithmetic(|n| Complex32::new(n.into(), if n > 4 { 1.0 } else { 0.0 }))?;
    arithmetic(|n| Complex64::new(n.into(), if n > 4 { 1.0 } else { 0.0 }))
}

#[test]
fn integers_divide_towards_zero_and_numbers_go_on_either_side() -> Result<()> {
    for device in devices() {
        let x = Tensor::from_slice(&[-7, 7], &[2], device)?;
        assert_eq!((&x / 2).to_vec::<i32>()?, [-7 / 2, 7 / 2]);
        assert_eq!((15i32 / &x).to_vec::<i32>()?, [-2, 2]);
        assert_eq!((1.0f64 - x / 2.0).to_vec::<f32>()?, [4.5, -2.5]);
    }
    Ok(())
}

#[test]
fn movement_gathering_and_reductions() -> Result<()> {
    for device in devices() {
        let x = Tensor::from_slice(&[1, 2, 3, 4, 5, 6], &[2, 3], device)?;
        let moved = x.transpose()?.slice(0, 1..3)?.flip(&[1])?.pad(1, 0, 1)?.reshape(&[1, 6])?.expand(&[2, 6])?;
        assert_eq!(moved.sum(&[0])?.to_vec::<i32>()?, [10, 4, 0, 12, 6, 0]);
        let picked = x.gather(1, &Tensor::from_slice(&[2, 0, 9, 1], &[2, 2], device)?)?;
        assert_eq!((picked.shape(), picked.to_vec::<i32>()?), (vec![2, 2, 2], vec![3, 1, 0, 2, 6, 4, 0, 5]));
        assert_eq!(Tensor::concat(&[&x.max(&[1])?, &x.min(&[0])?], 0)?.to_vec::<i32>()?, [3, 6, 1, 2, 3]);
        assert_eq!(x.mean(&[1, 0])?.at::<f32>([])?, 3.5);
        assert_eq!(x.matmul(&x.permute(&[1, 0])?)?.to_vec::<i32>()?, [14, 32, 32, 77]);
    }
    Ok(())
}

#[test]
fn the_gradient_of_a_log_softmax() -> Result<()> {
    let scores = [1000.0f32, 1001.0];
    let share = 1.0 / (1.0 + 1f32.exp());
    for device in devices() {
        let x = Tensor::from_slice(&scores, &[2], Device::CPU)?;
        let slope = &x.to(device)?.log_softmax(0)?.slice(0, 0..1)?.gradients(&[&x])?[0];
        assert!((x.to(device)?.softmax(0)?.at::<f32>([0])? - share).abs() < 1e-6);
        assert!((slope.at::<f32>([1])? - (share - 1.0)).abs() < 1e-6);
        assert_eq!(slope.device(), Device::CPU);
    }
    Ok(())
}

#[test]
fn an_operator_panics_with_its_twins_message() -> Result<()> {
    let (mut x, y) = (Tensor::full(1, &[2], Device::CPU)?, Tensor::full(1, &[3], Device::CPU)?);
    let panic = catch_unwind(AssertUnwindSafe(|| &x + &y)).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&x.try_add(&y).unwrap_err().to_string()));
    assert!(x.try_mul_assign(0.5).is_err() && x.try_add_assign(x.expand(&[2, 2])?).is_err());
    assert!(x.try_add(x.to(Device::parse("CPU:1")?)?).unwrap_err().to_string().contains("CPU and another on CPU:1"));
    assert!(matches!(x.at::<i32>([2]), Err(Error::Index(_))) && matches!(x.to_vec::<f32>(), Err(Error::Type(_))));
    let bad = [
        x.sum(&[1]),
        x.flip(&[0, 0]),
        x.slice(0, 1..9),
        x.permute(&[3]),
        x.reshape(&[usize::MAX]),
        x.softmax(4),
        x.gather(1, &y),
    ];
    assert!(bad.iter().all(Result::is_err) && Tensor::concat(&[], 0).is_err() && Tensor::concat(&[&x], 1).is_err());
    assert!(Tensor::from_slice(&[1], &[2], Device::CPU).is_err() && x.cast(DType::Bool)?.try_neg().is_err());
    assert_eq!(x.to_vec::<i32>()?, [1, 1]);
    Ok(())
}

#[test]
fn long_sums_and_float64_functions() -> Result<()> {
    for device in devices() {
        let x = Tensor::from_slice(&vec![0.5f64; 64 * 4096], &[64, 4096], device)?;
        for (result, each) in [(x.exp()?, 0.5f64.exp()), (x.sin()?, 0.5f64.sin()), (x.pow(&x)?, 0.5f64.sqrt())] {
            assert!((result.mean(&[1])?.at::<f64>([63])? - each).abs() < 1e-14);
        }
    }
    Ok(())
}

#[test]
fn threads_share_tensors() -> Result<()> {
    for device in devices() {
        let x = &Tensor::full(2, &[1000], device)?;
        let totals = std::thread::scope(|scope| {
            [2, 3, 4, 5]
                .map(|n| scope.spawn(move || (x * n).sum(&[0]).unwrap()))
                .map(|thread| thread.join().unwrap().at::<i32>([]).unwrap())
        });
        assert_eq!(totals, [4000, 6000, 8000, 10_000]);
    }
    Ok(())
}

#[cfg(feature = "wgpu")]
#[test]
fn an_applications_own_device() -> Result<()> {
    if devices().len() < 2 {
        return Ok(());
    }
    let adapter = pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default())).unwrap();
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    let x = Tensor::full(0.5f32, &[300, 300], rgtensor::use_wgpu_device(device, queue)?)?;
    assert_eq!(x.matmul(&x)?.softmax(1)?.sum(&[1])?.gt(0.999)?.to_vec::<bool>()?, [true; 300]);
    // It was asked for no features, so float64 is emulated.
    assert_eq!((x.cast(DType::Float64)? * 0.1).at::<f64>([0, 0])?, 0.05);
    Ok(())
}

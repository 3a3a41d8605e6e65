//! The vectorised kernels, at sizes that reach their tiles and edges, against plain loops. Where Python's tests cannot
//! run, as under an emulator, these are what exercises an instruction set.

use half::{bf16, f16};
use rgtensor::graph::{Op, UOp};
use rgtensor::scalar::BinaryOp;
use rgtensor::{DType, Device, Result, Tensor};

/// Small whole numbers, so that sums are exact in any order.
fn matrix(rows: usize, columns: usize) -> Result<(Vec<f32>, Tensor)> {
    let mut random = fastrand::Rng::with_seed((rows * 31 + columns) as u64);
    let values = Vec::from_iter((0..rows * columns).map(|_| f32::from(random.i8(-4..5))));
    Tensor::from_slice(&values, &[rows, columns], Device::CPU).map(|tensor| (values, tensor))
}

fn stored(mut tensor: Tensor) -> Result<Tensor> {
    tensor.realize().map(|()| tensor)
}

fn floats(tensor: Tensor) -> Result<Vec<f32>> {
    tensor.cast(DType::Float32)?.to_vec()
}

fn softmax(row: &[f32]) -> Vec<f64> {
    let grown = Vec::from_iter(row.iter().map(|&x| f64::from(x).exp()));
    let total: f64 = grown.iter().sum();
    grown.into_iter().map(|x| x / total).collect()
}

fn assert_close(ours: Tensor, right: impl IntoIterator<Item = f64>) -> Result<()> {
    let (ours, right) = (floats(ours)?, Vec::from_iter(right));
    assert_eq!(ours.len(), right.len());
    assert!(ours.iter().zip(right).all(|(&ours, right)| (f64::from(ours) - right).abs() < 1e-5));
    Ok(())
}

#[test]
fn products_in_every_layout_and_dtype() -> Result<()> {
    for (m, n, k) in [(1, 200, 130), (150, 1, 70), (3, 131, 67), (67, 5, 300), (64, 64, 64), (97, 101, 520)] {
        let ((a, x), (b, y)) = (matrix(m, k)?, matrix(k, n)?);
        let dot = |at: usize| (0..k).map(|step| a[at / n * k + step] * b[step * n + at % n]).sum::<f32>();
        let right = Vec::from_iter((0..m * n).map(dot));
        for dtype in [DType::Float32, DType::Float64, DType::Float16, DType::BFloat16, DType::Int8, DType::Int64] {
            let wide = match dtype {
                DType::Float16 | DType::BFloat16 => DType::Float32,
                DType::Int8 => DType::Int32,
                _ => dtype,
            };
            let plain = |x: &Tensor| stored(x.cast(dtype)?)?.cast(wide);
            let turned = |x: &Tensor| stored(x.transpose()?.cast(dtype)?)?.transpose()?.cast(wide);
            for (x, y) in [(plain(&x), plain(&y)), (plain(&x), turned(&y)), (turned(&x), plain(&y))] {
                assert_eq!(floats(x?.matmul(&y?)?)?, right, "{m}x{n}x{k} in {dtype}");
            }
        }
    }
    Ok(())
}

#[test]
fn reductions_softmax_and_transposes() -> Result<()> {
    for (rows, columns) in [(300, 7), (67, 129), (3, 50_001)] {
        let (values, x) = matrix(rows, columns)?;
        let column = |at: usize| values.iter().copied().skip(at).step_by(columns);
        assert_eq!(floats(x.sum(&[1])?)?, Vec::from_iter(values.chunks(columns).map(|row| row.iter().sum::<f32>())));
        assert_eq!(floats(x.max(&[0])?)?, Vec::from_iter((0..columns).map(|at| column(at).fold(f32::MIN, f32::max))));
        assert_eq!(floats(x.transpose()? * 2.0)?, Vec::from_iter((0..columns).flat_map(column).map(|x| 2.0 * x)));
        assert_close(x.softmax(1)?, values.chunks(columns).flat_map(softmax))?;
    }
    Ok(())
}

#[test]
fn every_half_widens_and_narrows_again() -> Result<()> {
    let bits = |values: Vec<f32>| Vec::from_iter(values.iter().map(|x| if x.is_nan() { 1 } else { x.to_bits() }));
    let halves = Vec::from_iter((0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32()));
    let brains = Vec::from_iter((0..=u16::MAX).map(|bits| bf16::from_bits(bits).to_f32()));
    for (values, dtype) in [(halves, DType::Float16), (brains, DType::BFloat16)] {
        let narrow = stored(Tensor::from_slice(&values, &[values.len()], Device::CPU)?.cast(dtype)?)?;
        assert_eq!(bits(floats(narrow)?), bits(values));
    }
    Ok(())
}

#[test]
fn attention() -> Result<()> {
    let (queries, keys, width) = (515, 531, 36);
    let ((q, x), (k, y), (v, z)) = (matrix(queries, width)?, matrix(keys, width)?, matrix(keys, 21)?);
    let node = UOp::new(Op::Attention { is_causal: true }, &[x, y, z].map(|tensor| tensor.node().clone()))?;
    let right = q.chunks(width).enumerate().flat_map(|(at, query)| {
        let score = |key: &[f32]| query.iter().zip(key).map(|(a, b)| a * b).sum::<f32>() / 6.0;
        let (weights, v) = (softmax(&Vec::from_iter(k.chunks(width).take(at + 1).map(score))), &v);
        (0..21).map(move |column| weights.iter().zip(v.chunks(21)).map(|(w, row)| w * f64::from(row[column])).sum())
    });
    assert_close(Tensor::from_node(node)?, right)
}

#[test]
fn scans_and_sorts() -> Result<()> {
    for (rows, columns) in [(40, 13), (2, 70_001)] {
        let (mut values, x) = matrix(rows, columns)?;
        let apply = |op| floats(Tensor::from_node(UOp::new(op, &[x.node().clone()])?)?);
        let sums = values.chunks(columns).flat_map(|row| {
            row.iter().scan(0.0, |total, x| {
                *total += x;
                Some(*total)
            })
        });
        assert_eq!(apply(Op::Scan(BinaryOp::Add))?, Vec::from_iter(sums));
        values.chunks_mut(columns).for_each(|row| row.sort_by(f32::total_cmp));
        assert_eq!(apply(Op::Sort { descending: false })?, values);
    }
    Ok(())
}

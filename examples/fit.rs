//! Fits a small network to a sine wave: `cargo run --release --example fit`. With `--features wgpu -- WEBGPU` it runs on a GPU.

use rgtensor::{Device, Result, Tensor};

const POINTS: usize = 128;
const HIDDEN: usize = 16;

fn spread(count: usize, reach: f32) -> Vec<f32> {
    (0..count).map(|at| reach * (2.0 * at as f32 / (count - 1) as f32 - 1.0)).collect()
}

fn main() -> Result<()> {
    let device = std::env::args().nth(1).map_or(Ok(Device::CPU), |name| Device::parse(&name))?;
    let x = Tensor::from_slice(&spread(POINTS, 3.0), &[POINTS, 1], device)?;
    let mut params = vec![
        Tensor::full(1.0f32, &[1, HIDDEN], device)?,
        Tensor::from_slice(&spread(HIDDEN, 3.0), &[HIDDEN], device)?,
        Tensor::full(0.0f32, &[HIDDEN, 1], device)?,
    ];
    for step in 0..=2000 {
        let guess = (x.matmul(&params[0])? + &params[1]).tanh()?.matmul(&params[2])?;
        let error = guess - x.sin()?;
        let loss = (&error * &error).mean(&[0, 1])?;
        if step % 500 == 0 {
            println!("step {step}: loss {:.5}", loss.at::<f32>([])?);
        }
        let gradients = loss.gradients(&Vec::from_iter(&params))?;
        for (param, gradient) in params.iter_mut().zip(gradients) {
            *param -= gradient * 0.05;
        }
        Tensor::realize_all(&mut params)?;
    }
    Ok(())
}

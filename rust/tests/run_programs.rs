//! Runs exported programs through the crate's public API, for the Python tests.
//!
//! Each line of input is a path, a device, and the inputs of some calls. Each line of output has the calls' outputs, or
//! an error.

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use rgtensor::{DType, Device, Program, Result, Tensor};

/// A dtype, a shape and bytes.
type Array = (String, Vec<usize>, Vec<u8>);

macro_rules! conversions {
    ($($dtype:ident $element:ty),*) => {
        fn tensor((dtype, shape, bytes): &Array) -> Result<Tensor> {
            match DType::parse(dtype)? {
                $(DType::$dtype => {
                    let elements: Vec<$element> = bytes.chunks(size_of::<$element>()).map(bytemuck::checked::pod_read_unaligned).collect();
                    Tensor::from_slice(&elements, shape, Device::CPU)
                })*
                other => panic!("{other} is not listed"),
            }
        }

        fn array(tensor: &Tensor) -> Result<Array> {
            let bytes = match tensor.dtype() {
                $(DType::$dtype => bytemuck::cast_slice(&tensor.to_vec::<$element>()?).to_vec(),)*
                other => panic!("{other} is not listed"),
            };
            Ok((tensor.dtype().to_string(), tensor.shape(), bytes))
        }
    };
}

conversions!(
    Bool bool, Int8 i8, UInt8 u8, Int16 i16, UInt16 u16, Int32 i32, UInt32 u32, Int64 i64, UInt64 u64,
    Float16 f16, BFloat16 bf16, Float32 f32, Float64 f64, Complex64 Complex32, Complex128 Complex64
);

/// The program is saved and loaded again between calls, so its state must last through that too.
fn run((path, device, calls): (String, String, Vec<Vec<Array>>)) -> Result<Vec<Vec<Array>>> {
    let (device, again) = (Device::parse(&device)?, format!("{path}.again"));
    let mut program = Program::load(&path, device)?;
    let call = |inputs: &Vec<Array>| {
        let inputs = inputs.iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let outputs = program.run(&Vec::from_iter(&inputs))?;
        program.save(&again)?;
        program = Program::load(&again, device)?;
        outputs.iter().map(array).collect()
    };
    calls.iter().map(call).collect()
}

fn main() -> std::io::Result<()> {
    for line in std::io::stdin().lines() {
        println!("{}", serde_json::to_string(&run(serde_json::from_str(&line?)?).map_err(|error| error.to_string()))?);
    }
    Ok(())
}

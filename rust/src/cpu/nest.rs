//! Runs a kernel without a product: as machine code where that is possible and worth making, and else in the interpreter.

use super::cursor::{Addresses, Cursor};
use super::interpreter::Interpreter;
use super::machine::MachineCode;
use super::scratch::with_scratch;
use super::threads::share_until;
use crate::error::{Result, ensure};
use crate::kernel::{Arguments, Instr, Kernel};
use crate::scalar::BinaryOp;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

const VARIABLE: &str = "RGTENSOR_MACHINE_CODE";
/// With fewer elements, writing code takes longer than hundreds of runs would gain.
const LARGE: i64 = 2048;

/// The kernels that get machine code.
#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
enum Compiled {
    None,
    Large,
    All,
}

static COMPILED: LazyLock<Option<Compiled>> =
    LazyLock::new(|| std::env::var(VARIABLE).map_or(Some(Compiled::Large), |name| name.parse().ok()));

pub(super) fn check_environment() -> Result<()> {
    ensure!(
        COMPILED.is_some(),
        Value,
        "{VARIABLE}={}: use none, large or all",
        std::env::var(VARIABLE).unwrap_or_default()
    );
    Ok(())
}

fn wants_code(kernel: &Kernel, repeats: i64) -> bool {
    let is_large = (kernel.rows() * kernel.row_len() * kernel.stores.len() as i64).saturating_mul(repeats) >= LARGE;
    *COMPILED == Some(Compiled::All) || (*COMPILED == Some(Compiled::Large) && is_large)
}

pub struct Nest {
    cursors: Vec<Cursor>,
    code: Option<Arc<MachineCode>>,
    /// Absent where the code serves for all values.
    interpreter: Option<Interpreter>,
    work: usize,
}

impl Nest {
    pub fn new(kernel: Kernel) -> Nest {
        Nest::repeated(kernel, 1)
    }

    /// For one of several alike, which share their code.
    pub fn repeated(kernel: Kernel, repeats: i64) -> Nest {
        let elements = kernel.rows() * kernel.row_len();
        let weight = |instr: &Instr| match instr {
            Instr::Const(_) | Instr::Scalar(_) => 0,
            Instr::Unary(op, _) if op.is_analytic() => 8,
            Instr::Gather { .. } | Instr::Binary(BinaryOp::Pow | BinaryOp::Threefry, ..) => 8,
            _ => 1,
        };
        let operations = 1 + kernel.values.iter().map(|value| weight(&value.instr)).sum::<usize>();
        let code = wants_code(&kernel, repeats).then(|| MachineCode::new(&kernel)).flatten();
        Nest {
            cursors: Cursor::all(&kernel),
            work: operations.saturating_mul(elements as usize),
            interpreter: code.as_deref().is_none_or(MachineCode::may_decline).then(|| Interpreter::new(kernel)),
            code,
        }
    }

    /// Roughly what machine code would take over a sum of products.
    pub fn cycles(kernel: &Kernel) -> Option<f64> {
        wants_code(kernel, 1).then(|| MachineCode::cycles(kernel)).flatten()
    }

    pub fn is_machine_code(&self) -> bool {
        self.code.is_some()
    }

    /// Its cursors' first addresses, for buffers at these.
    pub(super) fn starts(&self, buffers: &[usize]) -> Addresses {
        Cursor::starts(&self.cursors, buffers)
    }

    pub fn scratch_bytes(&self) -> usize {
        let interpreted = self.interpreter.as_ref().map_or(0, |interpreter| interpreter.scratch_bytes);
        self.code.as_deref().map_or(0, MachineCode::scratch_bytes).max(interpreted)
    }

    /// # Safety
    ///
    /// `starts` must be the cursors' first addresses, in buffers of the planned sizes.
    pub unsafe fn run(&self, starts: &[usize], &Arguments { scalars, interrupt, .. }: &Arguments) -> Result<()> {
        let is_unfinished = AtomicBool::new(self.code.is_none());
        if let Some(code) = &self.code {
            share_until(interrupt, code.chains(), self.work, |chains| {
                with_scratch(code.scratch_bytes(), |scratch| {
                    // SAFETY: different chains write different places.
                    if !is_unfinished.load(Relaxed) && !unsafe { code.run(chains, starts, scalars, scratch) } {
                        is_unfinished.store(true, Relaxed);
                    }
                })
            })?;
        }
        let Some(interpreter) = self.interpreter.as_ref().filter(|_| is_unfinished.into_inner()) else { return Ok(()) };
        share_until(interrupt, interpreter.chains(), self.work, |chains| {
            // SAFETY: as above.
            with_scratch(interpreter.scratch_bytes, |scratch| unsafe {
                interpreter.run(chains, starts, scalars, scratch)
            })
        })
    }

    /// As [`Nest::run`], on this thread alone and with the scratch memory given.
    pub unsafe fn run_here(&self, starts: &[usize], scalars: &[u64], scratch: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let is_done = self.code.as_ref().is_some_and(|code| code.run(0..code.chains(), starts, scalars, scratch));
            if let Some(interpreter) = self.interpreter.as_ref().filter(|_| !is_done) {
                interpreter.run(0..interpreter.chains(), starts, scalars, scratch)
            }
        }
    }
}

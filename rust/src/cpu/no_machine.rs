//! Takes the place of the code generator on processors other than x86-64.

use crate::kernel::Kernel;
use std::ops::Range;

pub(super) enum MachineCode {}

impl MachineCode {
    pub fn new(_: &Kernel) -> Option<std::sync::Arc<MachineCode>> {
        None
    }

    pub fn cycles(_: &Kernel) -> Option<f64> {
        None
    }

    pub fn chains(&self) -> usize {
        match *self {}
    }

    pub fn may_decline(&self) -> bool {
        match *self {}
    }

    pub fn scratch_bytes(&self) -> usize {
        match *self {}
    }

    pub unsafe fn run(&self, _: Range<usize>, _: &[usize], _: &[u64], _: usize) -> bool {
        match *self {}
    }
}

//! Copies a slab of an operand into scratch memory, in the dtype and the words that the multiplier takes.

use crate::cpu::nest::Nest;
use crate::cpu::transfer::{Axes, Axis, Mode, Transfer};
use crate::dtype::DType;
use crate::kernel::{Access, Instr, Kernel};
use crate::scalar::Lane;
use crate::view::View;

/// An odd number of cache lines, so that a matrix's lines spread over all cache sets.
pub(super) fn spread_pitch(len: i64) -> usize {
    ((len as usize).div_ceil(16) | 1) * 16
}

enum Mover {
    Same(Box<Transfer>),
    Converting(Box<Nest>),
}

impl Mover {
    fn new(axes: Axes, [from, to]: [DType; 2]) -> Mover {
        if from.size() >= 4 {
            return Mover::Same(Transfer::in_source_order(axes, Mode::Copy(from.size(), from.size())).into());
        }
        let each = |field: fn(&Axis) -> isize| axes.iter().map(|axis| field(axis) as i64).collect();
        let access = |buffer, dtype: DType, stride| Access {
            buffer,
            size: dtype.size(),
            view: View::new(each(|axis| axis.len), each(stride), 0, None),
        };
        let (source, destination) = (access(0, from, |axis| axis.from), access(1, to, |axis| axis.to));
        let mut kernel = Kernel::over(source.view.shape());
        let mut value = kernel.load(source, Lane::U32);
        if from != to && Lane::of(from) != Lane::U32 {
            value = kernel.push(Instr::Unpack(from, value), Lane::of(from));
        }
        Mover::Converting(Nest::new(kernel.storing(destination, value)).into())
    }
}

#[derive(Default)]
pub(super) struct Packing {
    /// With the bytes past the source, and past the destination, at which each starts.
    parts: Vec<(Mover, isize, usize)>,
    /// The start and the length, in bytes, of what has gaps. Whatever lay there might be subnormal, and so slow.
    pub cleared: (usize, usize),
}

impl Packing {
    /// Adds a box whose source is in elements, and whose destination is in words. A word is filled along `word_axis`.
    pub fn add(&mut self, mut axes: Axes, word_axis: usize, dtypes: [DType; 2], (from, to): (isize, usize)) {
        let (per_word, along) = ((4 / dtypes[1].size() as isize).max(1), axes[word_axis]);
        let (words, rest) = (along.len / per_word, along.len % per_word);
        let is_in_words = dtypes[0] == dtypes[1] && along.from == 1 && rest == 0;
        let is_whole = |(at, axis): (usize, &Axis)| at == word_axis || axis.len == 1 || axis.from % per_word == 0;
        if per_word == 1 {
            return self.parts.push((Mover::new(axes, dtypes), from, to));
        }
        if is_in_words && axes.iter().enumerate().all(is_whole) {
            axes.iter_mut().for_each(|axis| axis.from /= per_word);
            axes[word_axis] = Axis { len: words, ..along };
            return self.parts.push((Mover::new(axes, [DType::UInt32; 2]), from, to));
        }
        axes.iter_mut().for_each(|axis| axis.to *= per_word);
        for (first, count, filled) in
            [(0, words, per_word), (words, 1, rest)].into_iter().filter(|part| part.1 * part.2 > 0)
        {
            let mut axes = axes.clone();
            axes[word_axis] = Axis { len: count, from: along.from * per_word, to: along.to * per_word };
            axes.push(Axis { len: filled, from: along.from, to: 1 });
            let from = from + first * per_word * along.from * dtypes[0].size() as isize;
            self.parts.push((Mover::new(axes, dtypes), from, to + 4 * (first * along.to) as usize));
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        let bytes = |part: &(Mover, _, _)| if let Mover::Converting(nest) = &part.0 { nest.scratch_bytes() } else { 0 };
        self.parts.iter().map(bytes).max().unwrap_or(0)
    }

    /// # Safety
    ///
    /// The boxes must lie in live memory, apart from each other and from the scratch memory.
    pub unsafe fn run(&self, source: usize, destination: usize, scratch: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            ((destination + self.cleared.0) as *mut u8).write_bytes(0, self.cleared.1);
            for (mover, from, to) in &self.parts {
                let (from, to) = (source.wrapping_add_signed(*from), destination + to);
                match mover {
                    Mover::Same(transfer) => transfer.run(from, to),
                    Mover::Converting(nest) => nest.run_here(&nest.starts(&[from, to]), &[], scratch),
                }
            }
        }
    }
}

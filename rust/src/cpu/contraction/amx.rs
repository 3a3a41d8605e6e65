//! Intel's matrix unit, AMX. One instruction multiplies 16 rows of 16 words by 16 lines of a packed vector.
//!
//! It takes a [`Product`] whose rows are evenly spaced, and contiguous along the depth. Rust has no stable intrinsics
//! for it. The compiler never uses its registers, so they keep their values from one statement to the next.

use super::tiles::Product;
use crate::cpu::isa::Entry;
use crate::dtype::DType::{self, *};
use std::arch::asm;
use std::sync::LazyLock;

/// The rows, and the vectors, in the four registers that hold sums.
pub(super) const TILE: (usize, usize) = (2 * SIDE, 2);
const SIDE: usize = 16;

pub(super) fn is_present() -> bool {
    static IS_PRESENT: LazyLock<bool> = LazyLock::new(|| {
        let features = raw_cpuid::CpuId::new().get_extended_feature_info();
        features.is_some_and(|features| features.has_amx_bf16() && features.has_amx_int8())
    });
    *IS_PRESENT
}

/// Linux lets a process use the unit once it has asked.
fn is_permitted() -> bool {
    static IS_PERMITTED: LazyLock<bool> = LazyLock::new(|| {
        const REQUEST_PERMISSION: libc::c_long = 0x1023;
        const TILE_DATA: libc::c_long = 18;
        // SAFETY: the call takes no addresses.
        unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0 }
    });
    *IS_PERMITTED
}

/// For the direct operand's dtype and the packed one's.
pub(super) fn multiplier(dtypes: [DType; 2]) -> Option<Entry<Product>> {
    let run: Entry<Product> = match dtypes {
        [BFloat16, BFloat16] => multiply::<0>,
        [Int8, Int8] => multiply::<1>,
        [Int8, UInt8] => multiply::<2>,
        [UInt8, Int8] => multiply::<3>,
        [UInt8, UInt8] => multiply::<4>,
        _ => return None,
    };
    (is_present() && is_permitted()).then_some(run)
}

/// Sizes the registers: 0 to 3 for sums, 4 and 5 for the direct operand, and 6 and 7 for the packed one.
unsafe fn configure(rows: usize, words: usize) {
    let (upper, lower) = (rows.min(SIDE), rows.saturating_sub(SIDE).max(1));
    let heights = [upper, upper, lower, lower, upper, lower, words, words];
    let mut layout = [0u8; 64];
    layout[0] = 1;
    for (register, height) in heights.into_iter().enumerate() {
        layout[16 + 2 * register] = 4 * if matches!(register, 4 | 5) { words } else { SIDE } as u8;
        layout[48 + register] = height as u8;
    }
    // SAFETY: it reads these 64 bytes.
    unsafe { asm!("ldtilecfg [{}]", in(reg) layout.as_ptr(), options(nostack, readonly, preserves_flags)) }
}

/// An address, and the bytes from each of its lines to the next.
type Lines = (usize, usize);

#[inline(always)]
unsafe fn load<const REGISTER: u8>((address, pitch): Lines) {
    // SAFETY: the caller vouches for the lines.
    unsafe {
        asm!("tileloadd tmm{}, [{} + {}]", const REGISTER, in(reg) address, in(reg) pitch, options(nostack, readonly))
    }
}

#[inline(always)]
unsafe fn start<const REGISTER: u8>(sums: Lines, continues: bool) {
    // SAFETY: as above.
    unsafe {
        if continues { load::<REGISTER>(sums) } else { asm!("tilezero tmm{}", const REGISTER, options(nostack, nomem)) }
    }
}

#[inline(always)]
unsafe fn store<const REGISTER: u8>((address, pitch): Lines) {
    // SAFETY: as above.
    unsafe { asm!("tilestored [{} + {}], tmm{}", in(reg) address, in(reg) pitch, const REGISTER, options(nostack)) }
}

#[inline(always)]
unsafe fn add_to<const KIND: u8, const SUMS: u8>() {
    macro_rules! with {
        ($instruction:literal) => {
            // SAFETY: it changes one register.
            unsafe {
                asm!(
                    concat!($instruction, " tmm{}, tmm{}, tmm{}"),
                    const SUMS, const 4 + SUMS / 2, const 6 + SUMS % 2, options(nostack, nomem)
                )
            }
        };
    }
    match KIND {
        0 => with!("tdpbf16ps"),
        1 => with!("tdpbssd"),
        2 => with!("tdpbsud"),
        3 => with!("tdpbusd"),
        _ => with!("tdpbuud"),
    }
}

/// Adds `steps` registers' worth of depth to one tile of the result, which may lack its lower or its right half.
#[inline(always)]
unsafe fn tile<const KIND: u8>(
    [direct, packed, sums]: [Lines; 3],
    steps: usize,
    [is_tall, is_wide, continues]: [bool; 3],
) {
    let part =
        |(address, pitch): Lines, down: usize, across: usize| (address + down * SIDE * pitch + 64 * across, pitch);
    // SAFETY: the caller vouches for the lines of the halves that there are.
    unsafe {
        start::<0>(sums, continues);
        start::<1>(part(sums, 0, 1), continues && is_wide);
        start::<2>(part(sums, 1, 0), continues && is_tall);
        start::<3>(part(sums, 1, 1), continues && is_tall && is_wide);
        for step in 0..steps {
            load::<4>(part(direct, 0, step));
            load::<6>(part(packed, step, 0));
            add_to::<KIND, 0>();
            if is_wide {
                load::<7>(part(packed, step, 1));
                add_to::<KIND, 1>();
            }
            if is_tall {
                load::<5>(part(direct, 1, step));
                add_to::<KIND, 2>();
                if is_wide {
                    add_to::<KIND, 3>();
                }
            }
        }
        store::<0>(sums);
        if is_wide {
            store::<1>(part(sums, 0, 1));
        }
        if is_tall {
            store::<2>(part(sums, 1, 0));
            if is_wide {
                store::<3>(part(sums, 1, 1));
            }
        }
    }
}

unsafe fn multiply<const KIND: u8>(product: &Product) {
    // SAFETY: the offsets stay inside the direct operand, and the other two are scratch memory of whole vectors.
    unsafe {
        let (offsets, depth) = (&*product.row_offsets, product.depth_offsets.len());
        let (direct_pitch, packed_pitch) =
            (offsets.get(1).map_or(0, |&offset| 4 * offset as usize), 64 * product.packed_steps.0);
        let (mut configured, mut ahead) = ((0, 0), product.ahead);
        let share = ahead.len().div_ceil(offsets.len().div_ceil(TILE.0) * product.vectors.div_ceil(TILE.1));
        for (first, steps, words) in [(0, depth / SIDE, SIDE), (depth / SIDE * SIDE, 1, depth % SIDE)] {
            for row in (0..if steps * words > 0 { offsets.len() } else { 0 }).step_by(TILE.0) {
                let rows = (offsets.len() - row).min(TILE.0);
                if std::mem::replace(&mut configured, (rows, words)) != (rows, words) {
                    configure(rows, words);
                }
                for vector in (0..product.vectors).step_by(TILE.1) {
                    ahead.fetch(share);
                    let panel = vector / product.tile_vectors * product.packed_steps.1 + vector % product.tile_vectors;
                    let lines = [
                        (product.direct + row * direct_pitch + 4 * first, direct_pitch),
                        (product.packed + 64 * panel + first * packed_pitch, packed_pitch),
                        (product.result + 64 * (row * product.vectors + vector), 64 * product.vectors),
                    ];
                    tile::<KIND>(
                        lines,
                        steps,
                        [rows > SIDE, vector + 1 < product.vectors, product.continues || first > 0],
                    );
                }
            }
        }
        // A thread with no tiles is cheaper to switch out.
        asm!("tilerelease", options(nostack, nomem));
    }
}

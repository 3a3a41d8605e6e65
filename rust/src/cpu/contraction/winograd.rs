//! 3×3 convolutions by F(2, 3) on both axes (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2015):
//! a square of four outputs from 16 multiplications, not 36. Larger squares save more, but lose digits.
//!
//! Each output depends on its own window alone, as in the direct sum. But the transforms subtract, and so turn an
//! infinity into NaN. A patch with an output that is not finite is therefore summed anew, directly.

use super::epilogue;
use super::multipliers::Multiplier;
use super::packing::spread_pitch;
use super::sides::size;
use super::small::as_reduction;
use super::tiles::{Product, ROWS};
use crate::cpu::ahead::Ahead;
use crate::cpu::cursor::Cursor;
use crate::cpu::grid::{Grid, cut, dense_strides};
use crate::cpu::isa::{Isa, second_cache_bytes, with_simd};
use crate::cpu::nest::Nest;
use crate::cpu::scratch::with_scratch;
use crate::cpu::threads::{share_until, thread_count};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::{Access, Arguments, Instr, Kernel, ProductAxes, Store, ValueId};
use crate::scalar::BinaryOp::{Add, Mul, Sub};
use crate::scalar::Lane;
use crate::storage::HostMemory;
use crate::view::{Ints, View};
use std::sync::OnceLock;

/// With fewer channels in or out, or fewer squares, the transforms cost more than they save.
const MIN_CHANNELS: i64 = 32;
const MIN_SQUARES: i64 = 64;
const MAX_CHANNELS: i64 = 2048;
/// The transformed filters are read anew for each patch, so it aims at a count of squares between these.
const PATCH_SQUARES: (i64, i64) = (24, 96);

/// The kernel's axes, by their parts in a convolution.
struct Roles {
    /// Which operand has the images.
    images: usize,
    /// The outer axes but that of the filters, ending in the two along which windows slide.
    positions: Vec<usize>,
    filter: usize,
    channel: usize,
    window: [usize; 2],
}

impl Roles {
    fn of(kernel: &Kernel, images: usize) -> Option<Roles> {
        let (shape, views) = (&kernel.shape, kernel.product()?.1.each_ref().map(|operand| &operand.view));
        let (ProductAxes { batch, own }, strides) = (ProductAxes::of(views, kernel.outer), views[images].strides());
        let positions = views[images].by_stride(own[images].clone());
        let (&[filter], &[.., down, across], []) = (&own[1 - images][..], &positions[..], &batch[..]) else {
            return None;
        };
        let inner = || kernel.outer..shape.len();
        let window =
            [down, across].map(|axis| inner().find(|&inner| shape[inner] == 3 && strides[inner] == strides[axis]));
        let window = [window[0]?, window[1]?];
        let [channel] = inner().filter(|axis| !window.contains(axis)).collect::<Vec<_>>()[..] else { return None };
        (inner().len() == 3).then_some(Roles { images, positions, filter, channel, window })
    }

    fn image_axes(&self) -> [usize; 2] {
        [self.positions[self.positions.len() - 2], self.positions[self.positions.len() - 1]]
    }

    /// The images, and the squares down and across each, in a box.
    fn squares(&self, extents: &[i64]) -> [i64; 3] {
        let [down, across] = self.image_axes().map(|axis| (extents[axis] + 1) / 2);
        [size(extents, &self.positions[..self.positions.len() - 2]), down, across]
    }
}

/// Maps the values along one side of a square.
type Line = fn(&mut Kernel, &[ValueId]) -> Vec<ValueId>;

/// Maps one square of values to another at each point of a loop, from buffer 0 to buffer 1. The strides of the source and
/// of the destination are those of the loop's axes, and then those down and across the square.
fn transform(shape: &[i64], dtype: DType, (side, line): (i64, Line), from: &[i64], to: &[i64]) -> Nest {
    let mut kernel = Kernel::over(shape);
    let access = |buffer, size, strides: &[i64], [down, across]: [i64; 2]| {
        let offset = down * strides[shape.len()] + across * strides[shape.len() + 1];
        Access { buffer, size, view: View::new(shape.into(), strides[..shape.len()].into(), offset, None) }
    };
    let is_narrow = dtype.size() < 4;
    let rows = Vec::from_iter((0..side).map(|down| {
        let row = Vec::from_iter((0..side).map(|across| {
            let source = access(0, dtype.size(), from, [down, across]);
            let stored = kernel.load(source, if is_narrow { Lane::U32 } else { Lane::F32 });
            if is_narrow { kernel.push(Instr::Unpack(dtype, stored), Lane::F32) } else { stored }
        }));
        line(&mut kernel, &row)
    }));
    for across in 0..rows[0].len() {
        let column = Vec::from_iter(rows.iter().map(|row| row[across]));
        for (value, down) in line(&mut kernel, &column).into_iter().zip(0..) {
            kernel.stores.push(Store { access: access(1, 4, to, [down, across as i64]), value, accumulate: false });
        }
    }
    Nest::new(kernel)
}

fn copied(_: &mut Kernel, x: &[ValueId]) -> Vec<ValueId> {
    x.into()
}

fn of_inputs(kernel: &mut Kernel, x: &[ValueId]) -> Vec<ValueId> {
    [(Sub, 0, 2), (Add, 1, 2), (Sub, 2, 1), (Sub, 1, 3)].map(|(op, a, b)| kernel.binary(op, x[a], x[b])).into()
}

fn of_filters(kernel: &mut Kernel, x: &[ValueId]) -> Vec<ValueId> {
    let (ends, half) = (kernel.binary(Add, x[0], x[2]), kernel.push(Instr::Const(0.5f32.to_bits().into()), Lane::F32));
    let [sum, difference] =
        [Add, Sub].map(|op| kernel.binary(op, ends, x[1])).map(|twice| kernel.binary(Mul, twice, half));
    vec![x[0], sum, difference, x[2]]
}

fn of_products(kernel: &mut Kernel, x: &[ValueId]) -> Vec<ValueId> {
    let [sum, difference] = [Add, Sub].map(|op| kernel.binary(op, x[1], x[2]));
    vec![kernel.binary(Add, x[0], sum), kernel.binary(Sub, difference, x[3])]
}

/// The product alone over a patch, from buffers 0 and 1 at its origin into buffer 2.
fn direct_sum(kernel: &Kernel, extents: &[i64], strides: &[i64]) -> Kernel {
    let shape = Ints::from_iter(extents[..kernel.outer].iter().chain(&kernel.shape[kernel.outer..]).copied());
    let from_origin = |strides: &[i64]| View::new(shape.clone(), strides.into(), 0, None);
    let mut product = kernel.values[kernel.product().expect("only contractions come here").0].clone();
    if let Instr::Product(operands, _) = &mut product.instr {
        for (buffer, operand) in operands.iter_mut().enumerate() {
            (operand.buffer, operand.view) = (buffer, from_origin(operand.view.strides()));
        }
    }
    let store =
        Store { access: Access { buffer: 2, size: 4, view: from_origin(strides) }, value: 0, accumulate: false };
    as_reduction(&Kernel { shape, values: vec![product], stores: vec![store], ..kernel.clone() })
}

fn are_finite(values: &[f32]) -> bool {
    with_simd(
        #[inline(always)]
        || values.iter().fold(0, |most, value| most.max(value.abs().to_bits())) < f32::INFINITY.to_bits(),
    )
}

/// What one shape of patch needs. In scratch memory the channels, and the filters, come last.
struct Patch {
    /// The images into a copy of the pixels, those into 16 matrices, their products into outputs, and the rest of the kernel.
    gather: Nest,
    inputs: Nest,
    outputs: Nest,
    epilogue: Nest,
    /// The direct sum into the outputs, which is compiled when it is first needed.
    direct: (Kernel, OnceLock<Nest>),
    /// Whether the last squares overhang, so that there are pixels which nothing fills.
    overhangs: bool,
    row_offsets: Vec<i64>,
    /// The floats in the pixels, in each of the matrices and of their products, and in the outputs.
    lens: [i64; 4],
}

impl Patch {
    fn new(kernel: &Kernel, roles: &Roles, extents: &[i64], dtype: DType, filters: i64) -> Patch {
        let ([images, down, across], channels) = (roles.squares(extents), kernel.shape[roles.channel]);
        let (count, [high, wide]) = (images * down * across, roles.image_axes());
        let pitch = spread_pitch(channels) as i64;
        let [matrix, product] = [count * pitch, (count + ROWS as i64) * filters].map(|len| spread_pitch(len) as i64);
        let (line, output_line) = ((2 * across + 2) * pitch, 2 * across * filters);
        let (image, output_image) = ((2 * down + 2) * line, 2 * down * output_line);
        let strides_with = |image: i64, line: i64, step: i64, last: usize| {
            let mut strides = Ints::from_iter(
                dense_strides(extents, &roles.positions[..roles.positions.len() - 2])
                    .iter()
                    .map(|stride| stride * image),
            );
            (strides[high], strides[wide], strides[last]) = (line, step, 1);
            strides
        };

        let (mut pixels, axes) = (Ints::from(extents), [&roles.positions[..], &[roles.channel]].concat());
        (pixels[high], pixels[wide], pixels[roles.channel]) = (extents[high] + 2, extents[wide] + 2, channels);
        let picked = |values: &[i64]| Vec::from_iter(axes.iter().map(|&axis| values[axis]).chain([0, 0]));
        let source = &kernel.product().expect("only contractions come here").1[roles.images].view;
        let gather = transform(
            &picked(&pixels)[..axes.len()],
            dtype,
            (1, copied),
            &picked(source.strides()),
            &picked(&strides_with(image, line, pitch, roles.channel)),
        );
        let inputs = transform(
            &[images, down, across, channels],
            DType::Float32,
            (4, of_inputs),
            &[image, 2 * line, 2 * pitch, 1, line, pitch],
            &[down * across * pitch, across * pitch, pitch, 1, 4 * matrix, matrix],
        );
        let outputs = transform(
            &[images, down, across, filters],
            DType::Float32,
            (4, of_products),
            &[down * across * filters, across * filters, filters, 1, 4 * product, product],
            &[output_image, 2 * output_line, 2 * filters, 1, output_line, filters],
        );
        let output_strides = strides_with(output_image, output_line, filters, roles.filter);
        Patch {
            direct: (direct_sum(kernel, extents, &output_strides), OnceLock::new()),
            gather,
            inputs,
            outputs,
            epilogue: epilogue::on_patch(kernel, extents, &output_strides),
            overhangs: extents[high] % 2 + extents[wide] % 2 > 0,
            row_offsets: (0..count).map(|row| row * pitch).collect(),
            lens: [images * image, matrix, product, images * output_image],
        }
    }

    /// Where the pixels, the matrices, their products, the outputs and the nests' own scratch memory start, in bytes.
    fn places(&self) -> [usize; 5] {
        let [pixels, matrix, product, outputs] = self.lens.map(|len| (4 * len as usize).next_multiple_of(64));
        // The products take the pixels' place, and the outputs that of the matrices.
        let second = pixels.max(16 * product);
        [0, second, 0, second, second + outputs.max(16 * matrix)]
    }

    fn scratch_bytes(&self) -> usize {
        let nests = [&self.gather, &self.inputs, &self.outputs, &self.epilogue];
        self.places()[4] + nests.into_iter().map(Nest::scratch_bytes).max().unwrap_or(0)
    }
}

pub struct Winograd {
    /// The images, then the filters.
    operands: [Cursor; 2],
    /// Which of the product's operands the images are.
    images: usize,
    cursors: epilogue::Cursors,
    /// Transform the whole panels of filters and the last, with the bytes past the source and the result at which each starts.
    filters: Vec<(Nest, isize, usize)>,
    /// The floats in one of the 16 matrices of filters, and whether its last vectors are partly empty.
    filter_matrix: usize,
    has_spare_lanes: bool,
    vectors: usize,
    depth_offsets: Vec<i64>,
    rank: usize,
    grid: Grid,
    patches: Vec<Patch>,
    work: usize,
}

impl Winograd {
    /// `None` unless the kernel is such a convolution, and gains.
    pub fn new(kernel: &Kernel) -> Option<Winograd> {
        let (id, operands) = kernel.product()?;
        let Instr::Product(_, dtypes) = kernel.values[id].instr else { return None };
        let (roles, shape) = ([0, 1].into_iter().find_map(|images| Roles::of(kernel, images))?, &kernel.shape);
        let (channels, filters, squares) =
            (shape[roles.channel], shape[roles.filter], roles.squares(shape).iter().product::<i64>());
        // Squares hang over an odd edge, and at least three quarters of their outputs must be wanted.
        let is_efficient = 3 * squares <= size(shape, &roles.positions);
        let is_large =
            channels.min(filters) >= MIN_CHANNELS && channels.max(filters) <= MAX_CHANNELS && squares >= MIN_SQUARES;
        let has_own_instructions = Multiplier::new(dtypes, Lane::F32).per_word() > 1;
        if kernel.values[id].lane != Lane::F32
            || has_own_instructions
            || kernel.stores[0].accumulate
            || !is_efficient
            || !is_large
        {
            return None;
        }

        let (vector_bytes, tile_vectors) = Isa::current().registers();
        let (lanes, panel) = (vector_bytes as i64 / 4, (vector_bytes / 4 * tile_vectors) as i64);
        let (padded, weights) = ((filters + lanes - 1) / lanes * lanes, &operands[1 - roles.images]);
        let filter_matrix = spread_pitch((filters + panel - 1) / panel * panel * channels) as i64;
        let [filter, channel, down, across] =
            [roles.filter, roles.channel, roles.window[0], roles.window[1]].map(|axis| weights.view.strides()[axis]);
        let of_panels = |(first, count, width): (i64, i64, i64)| {
            let (from, to) = (
                [panel * filter, channel, filter, down, across],
                [panel * channels, panel, 1, 4 * filter_matrix, filter_matrix],
            );
            let nest = transform(&[count, channels, width], dtypes[1 - roles.images], (3, of_filters), &from, &to);
            (nest, (first * from[0]) as isize * weights.size as isize, 4 * (first * to[0]) as usize)
        };
        let panels = [(0, filters / panel, panel), (filters / panel, 1, filters % panel)];

        let fitting = second_cache_bytes() / 2 / (64 * (channels + padded));
        let wanted = fitting.min(squares / (2 * thread_count() as i64)).clamp(PATCH_SQUARES.0, PATCH_SQUARES.1);
        let mut in_squares = Ints::from(&shape[..kernel.outer]);
        roles.image_axes().into_iter().for_each(|axis| in_squares[axis] = (shape[axis] + 1) / 2);
        let mut tile = in_squares.clone();
        let four_lines = 4 * in_squares[roles.image_axes()[1]].min(PATCH_SQUARES.1);
        cut(&in_squares, &roles.positions, four_lines.clamp(wanted, 2 * wanted), 1, &mut tile);
        roles.image_axes().into_iter().for_each(|axis| tile[axis] = (2 * tile[axis]).min(shape[axis]));
        let grid =
            Grid::new(&shape[..kernel.outer], tile, &[&[roles.filter], &roles.positions[..]].concat(), |_| false);
        let with_inner = |extents: Ints| Ints::from_iter(extents.into_iter().chain([1; 3]));
        Some(Winograd {
            operands: [&operands[roles.images], weights].map(Cursor::of_access),
            images: roles.images,
            cursors: epilogue::Cursors::new(kernel),
            filters: panels.into_iter().filter(|part| part.1 * part.2 > 0).map(of_panels).collect(),
            filter_matrix: filter_matrix as usize,
            has_spare_lanes: padded > filters,
            vectors: (padded / lanes) as usize,
            depth_offsets: (0..channels).collect(),
            rank: shape.len(),
            patches: grid
                .variants()
                .map(|extents| Patch::new(kernel, &roles, &with_inner(extents), dtypes[roles.images], padded))
                .collect(),
            grid,
            work: (4 * squares * channels * filters) as usize,
        })
    }

    /// # Safety
    ///
    /// `buffers` must be the addresses of buffers of the planned sizes.
    pub unsafe fn run(&self, buffers: &[usize], arguments: &Arguments) -> Result<()> {
        let (memory, starts) = (HostMemory::new(64 * self.filter_matrix)?, Cursor::starts(&self.operands, buffers));
        let (filters, scratch_bytes) =
            (memory.as_ptr() as usize, self.patches.iter().map(Patch::scratch_bytes).max().unwrap_or(0));
        // SAFETY: the memory has room for the filters, and different patches write different places.
        unsafe {
            if self.has_spare_lanes {
                memory.as_ptr().write_bytes(0, 64 * self.filter_matrix);
            }
            for (nest, from, to) in &self.filters {
                nest.run(&nest.starts(&[starts[1].wrapping_add_signed(*from), filters + to]), arguments)?;
            }
            share_until(arguments.interrupt, self.grid.chains, self.work, |patches| {
                with_scratch(scratch_bytes, |scratch| {
                    patches.for_each(|number| {
                        self.run_patch(number, buffers, arguments.scalars, [starts[0], starts[1], filters, scratch])
                    })
                })
            })
        }
    }

    unsafe fn run_patch(
        &self,
        number: usize,
        buffers: &[usize],
        scalars: &[u64],
        [images, weights, filters, scratch]: [usize; 4],
    ) {
        let mut origin = Ints::from_elem(0, self.rank);
        let patch = &self.patches[self.grid.locate(number, &mut origin)];
        let [pixels, matrices, products, outputs, scratch] = patch.places().map(|place| scratch + place);
        let (multiply, tile_vectors) = (Multiplier::of_lanes(Lane::F32).run, Isa::current().registers().1);
        // SAFETY: the patch is inside the images, and each place has room for it.
        unsafe {
            let run = |nest: &Nest, from: usize, to: usize| nest.run_here(&nest.starts(&[from, to]), &[], scratch);
            if patch.overhangs {
                (pixels as *mut f32).write_bytes(0, patch.lens[0] as usize);
            }
            run(&patch.gather, self.operands[0].at(images, &origin), pixels);
            run(&patch.inputs, pixels, matrices);
            for at in 0..16 {
                multiply(&Product {
                    direct: matrices + 4 * at * patch.lens[1] as usize,
                    row_offsets: &raw const patch.row_offsets[..],
                    depth_offsets: &raw const self.depth_offsets[..],
                    packed: filters + 4 * at * self.filter_matrix,
                    vectors: self.vectors,
                    edge: 0,
                    tile_vectors,
                    packed_steps: (tile_vectors, tile_vectors * self.depth_offsets.len()),
                    result: products + 4 * at * patch.lens[2] as usize,
                    continues: false,
                    ahead: Ahead::NOTHING,
                });
            }
            run(&patch.outputs, products, outputs);
            if !are_finite(std::slice::from_raw_parts(outputs as *const f32, patch.lens[3] as usize)) {
                let mut places = [self.operands[0].at(images, &origin), weights, outputs];
                places.swap(0, self.images);
                let nest = patch.direct.1.get_or_init(|| Nest::new(patch.direct.0.clone()));
                with_scratch(nest.scratch_bytes(), |own| nest.run_here(&nest.starts(&places), &[], own));
            }
            patch.epilogue.run_here(&self.cursors.at(buffers, &origin, outputs), scalars, scratch);
        }
    }
}

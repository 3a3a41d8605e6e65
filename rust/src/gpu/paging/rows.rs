//! Scans, sorts and scatters of more than a page, from those of a page.

use super::build::{copy, raw_lane, span};
use super::pager::Pager;
use crate::error::Result;
use crate::kernel::{Access, BufferId, Instr, Kernel, Rows, Step};
use crate::scalar::{BinaryOp, Lane};
use crate::view::View;

/// `0..len` in pieces of at most `most`, as each one's start and length.
fn pieces(len: usize, most: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..len).step_by(most).map(move |start| (start, most.min(len - start)))
}

impl Pager {
    /// Runs a step on staged copies of as many whole rows as fit. Its results have `size` bytes each.
    fn by_rows(
        &mut self,
        input: Rows,
        output: BufferId,
        size: usize,
        step: impl Fn(Rows, BufferId) -> Step,
    ) -> Result<()> {
        pieces(input.count, self.page / input.size / input.len).try_for_each(|(first, count)| {
            let (start, len) = (first * input.len, count * input.len);
            self.with_temporaries([len * input.size, len * size], |pager, [rows, results]| {
                pager.kernel(copy(span(input.buffer, input.size, start, len), span(rows, input.size, 0, len)))?;
                pager.push(step(Rows { buffer: rows, count, ..input }, results));
                pager.kernel(copy(span(results, size, 0, len), span(output, size, start, len)))
            })
        })
    }

    pub(super) fn scan(&mut self, op: BinaryOp, input: Rows, output: BufferId) -> Result<()> {
        let Rows { size, lane, .. } = input;
        if input.len * size <= self.page {
            return self.by_rows(input, output, size, |input, output| Step::Scan { op, input, output });
        }
        let segments = pieces(input.len, self.page / size);
        for (row, (at, len)) in (0..input.count).flat_map(|row| segments.clone().map(move |segment| (row, segment))) {
            self.with_temporaries([len * size, len * size, size], |pager, [segment, scanned, carry]| {
                let start = row * input.len + at;
                pager.kernel(copy(span(input.buffer, size, start, len), span(segment, size, 0, len)))?;
                pager.push(Step::Scan { op, input: Rows { buffer: segment, count: 1, len, ..input }, output: scanned });
                let mut finish = Kernel::over(&[len as i64]);
                let mut value = finish.load(span(scanned, size, 0, len), lane);
                if at > 0 {
                    pager.kernel(copy(span(output, size, start - 1, 1), span(carry, size, 0, 1)))?;
                    let before = finish.load(Access { buffer: carry, size, view: View::uniform(&[len as i64]) }, lane);
                    value = finish.binary(op, before, value);
                }
                pager.kernel(finish.storing(span(output, size, start, len), value))
            })?;
        }
        Ok(())
    }

    /// A row longer than a page is cut into blocks of half a page, and neighbours are sorted together, odd pairs and even
    /// pairs in turn. That is stable, and done after as many rounds as there are blocks.
    pub(super) fn argsort(&mut self, descending: bool, input: Rows, output: BufferId) -> Result<()> {
        let (Rows { size, len, .. }, sort) =
            (input, |input, output| Step::Sort { descending, gives_order: true, places: None, input, output });
        if len * size <= self.page {
            return self.by_rows(input, output, 4, sort);
        }
        let block = self.page / size / 2;
        let (blocks, bytes) = (len.div_ceil(block), [len * size, self.page, 8 * block, 8 * block]);
        self.with_temporaries(bytes, |pager, [keys, pair, positions, order]| {
            for row in (0..input.count).map(|row| row * len) {
                pager.kernel(copy(span(input.buffer, size, row, len), span(keys, size, 0, len)))?;
                let mut counting = Kernel::over(&[len as i64]);
                let position = counting.push(Instr::Index(View::contiguous(&[len as i64])), Lane::I32);
                pager.kernel(counting.storing(span(output, 4, row, len), position))?;
                for start in (0..blocks).flat_map(|round| (round % 2..blocks - 1).step_by(2)).map(|first| first * block)
                {
                    let count = (2 * block).min(len - start);
                    let arrays =
                        [(span(keys, size, start, count), pair), (span(output, 4, row + start, count), positions)];
                    for (in_row, staged) in &arrays {
                        pager.kernel(copy(in_row.clone(), span(*staged, in_row.size, 0, count)))?;
                    }
                    pager.push(sort(Rows { buffer: pair, count: 1, len: count, ..input }, order));
                    for (in_row, staged) in arrays {
                        let mut moving = Kernel::over(&[count as i64]);
                        let position = moving.load(span(order, 4, 0, count), Lane::I32);
                        let access = Access { buffer: staged, size: in_row.size, view: View::uniform(&[count as i64]) };
                        let value = moving.push(
                            Instr::Gather { access, stride: 1, len: count as i64, position },
                            raw_lane(in_row.size),
                        );
                        pager.kernel(moving.storing(in_row, value))?;
                    }
                }
            }
            Ok(())
        })
    }

    /// Rows may straddle pages, so single elements are scattered: in batches, in order, and to each page in turn.
    pub(super) fn scatter(
        &mut self,
        op: Option<BinaryOp>,
        table: Rows,
        indices: Rows,
        updates: BufferId,
    ) -> Result<()> {
        let (Rows { size, len, .. }, most) = (table, self.page / 8);
        let batches = pieces(indices.len, (most / len).max(1))
            .flat_map(|rows| pieces(len, most).map(move |columns| (rows, columns)));
        for ((row, rows), (column, columns)) in batches {
            let (count, shape) = (rows * columns, [rows as i64, columns as i64]);
            let view =
                |strides: [i64; 2], offset: usize| View::new(shape[..].into(), strides[..].into(), offset as i64, None);
            self.with_temporaries([count * size, count * 8], |pager, [values, positions]| {
                pager.kernel(copy(span(updates, size, row * len + column, count), span(values, size, 0, count)))?;
                for (number, page) in pager.pages[table.buffer].clone().into_iter().enumerate() {
                    let first = number * pager.page / size;
                    let mut locating = Kernel::over(&shape);
                    let index = locating.load(
                        Access { buffer: indices.buffer, size: indices.size, view: view([1, 0], row) },
                        indices.lane,
                    );
                    let (flat, start) = (
                        locating.flat_position(index, len as i64, table.count as i64, view([0, 1], column)),
                        locating.number(first as i64),
                    );
                    let position = locating.binary(BinaryOp::Sub, flat, start);
                    pager.kernel(
                        locating
                            .storing(Access { buffer: positions, size: 8, view: View::contiguous(&shape) }, position),
                    )?;
                    // A shared buffer may have more pages than this table fills.
                    let held = (table.count * len).saturating_sub(first).min(pager.page / size);
                    pager.plan.steps.extend((held > 0).then(|| Step::Scatter {
                        op,
                        table: Rows { buffer: page, count: held, len: 1, ..table },
                        indices: Rows {
                            buffer: pager.pages[positions][0],
                            lane: Lane::I64,
                            size: 8,
                            count: 1,
                            len: count,
                        },
                        updates: pager.pages[values][0],
                    }));
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

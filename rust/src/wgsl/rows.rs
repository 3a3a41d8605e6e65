//! Scan, sort and scatter: the templates in `shaders/`, given their constants and the functions that reach their data.

use super::copies::Copies;
use super::dispatch::Word;
use super::shader::{Shader, from_words, put, to_words, type_of};
use super::values::{binary, suffix};
use super::{Adapter, Translation};
use crate::error::Result;
use crate::kernel::{BufferId, Rows};
use crate::scalar::{BinaryOp, Lane};

const GROUP_SIZE: usize = 64;
/// How many elements one invocation scans, sorts or scatters at a time.
const SCAN_CHUNK: usize = 16;
const SORT_RUN: usize = 16;
const SCATTER_FAN: usize = 256;
/// A row up to this long is scanned in one pass.
const SHORT_SCAN: usize = 64;

impl Shader {
    fn template(
        adapter: Adapter,
        source: &str,
        lane: Lane,
        numbers: &[(&str, usize)],
        flags: &[(&str, bool)],
    ) -> Shader {
        let mut shader = Shader::new(adapter);
        put!(shader.head, "{source}alias Lane = {};", type_of(lane));
        shader.head.extend(numbers.iter().map(|(name, value)| format!("const {name} = {value}u;\n")));
        shader.head.extend(flags.iter().map(|(name, value)| format!("const {name} = {value};\n")));
        put!(shader.body, "run(group * {GROUP_SIZE}u + local);");
        shader
    }

    /// Without a buffer, the function is one that this variant of the template never calls.
    fn reader(&mut self, name: &str, buffer: impl Into<Option<BufferId>>, lane: Lane) {
        self.narrow_reader(name, buffer, lane, lane.size());
    }

    fn narrow_reader(&mut self, name: &str, buffer: impl Into<Option<BufferId>>, lane: Lane, size: usize) {
        let kind = type_of(lane);
        let body = buffer.into().map_or(format!("return {kind}();"), |buffer| {
            format!(
                "let at = {} + position; return {};",
                self.word(Word::Start { buffer, size, offset: 0 }),
                self.bindings.load(buffer, size, lane, "at")
            )
        });
        put!(self.head, "fn {name}(position: u32) -> {kind} {{ {body} }}");
    }

    fn writer(&mut self, name: &str, buffer: impl Into<Option<BufferId>>, lane: Lane) {
        self.narrow_writer(name, buffer, lane, lane.size());
    }

    fn narrow_writer(&mut self, name: &str, buffer: impl Into<Option<BufferId>>, lane: Lane, size: usize) {
        let body = buffer.into().map_or(String::new(), |buffer| self.bindings.store(buffer, size, lane, "at", "value"));
        put!(self.head, "fn {name}(at: u32, value: {}) {{ {body} }}", type_of(lane));
    }

    /// `input_quad` and `output_quad`, which move four elements of four bytes.
    fn quad_functions(&mut self, input: Option<BufferId>, output: Option<BufferId>, lane: Lane) {
        let read = input.map_or("return array<Lane, 4>();".into(), |buffer| {
            let start = self.word(Word::Start { buffer, size: 4, offset: 0 });
            let (quad, lanes) =
                (self.bindings.load_quad(buffer, 4, "at"), Copies::lanes_of(&from_words(lane, "quad[#]")));
            format!("let at = {start} + position; let quad = {quad}; return array<Lane, 4>({});", lanes.join(", "))
        });
        let quad = format!("vec4u({})", Copies::lanes_of(&to_words(lane, "values[#]")).join(", "));
        let write = output.map_or(String::new(), |buffer| self.bindings.store_quad(buffer, 4, "at", &quad));
        put!(self.head, "fn input_quad(position: u32) -> array<Lane, 4> {{ {read} }}");
        put!(self.head, "fn output_quad(at: u32, values: array<Lane, 4>) {{ {write} }}");
    }

    /// Without an operation, the later value wins.
    fn combiner(&mut self, op: Option<BinaryOp>, lane: Lane) -> Result<()> {
        put!(
            self.head,
            "fn combine(a: Lane, b: Lane) -> Lane {{ return {}; }}",
            op.map_or(Ok("b".into()), |op| binary(op, lane, "a", "b"))?
        );
        Ok(())
    }

    fn sort_key(&mut self, lane: Lane) {
        put!(self.head, "fn sort_key(x: {}) -> vec2u {{ return sort_key_{}(x); }}", type_of(lane), suffix(lane));
    }
}

impl Translation {
    fn push(&mut self, shader: Shader, invocations: usize) -> Result<()> {
        self.dispatches.push(shader.finish(invocations.div_ceil(GROUP_SIZE) as u64, GROUP_SIZE as i64)?);
        Ok(())
    }

    pub(super) fn scan(&mut self, op: BinaryOp, input: Rows, output: BufferId) -> Result<()> {
        let Rows { lane, count, len, .. } = input;
        let chunk = if len <= SHORT_SCAN { SHORT_SCAN } else { SCAN_CHUNK };
        let (chunks, has_quads) =
            (len.div_ceil(chunk), self.adapter.are_buffers_aligned && lane.size() == 4 && len % 4 == 0);
        let pass = |translation: &mut Translation, stores_totals, before: Option<BufferId>, output| {
            let numbers = [("LEN", len), ("CHUNK", chunk), ("CHUNKS", chunks), ("COUNT", count)];
            let mut shader = Shader::template(
                translation.adapter,
                include_str!("../../../shaders/scan.wgsl"),
                lane,
                &numbers,
                &[("STORES_TOTALS", stores_totals), ("HAS_QUADS", has_quads)],
            );
            shader.combiner(Some(op), lane)?;
            shader.reader("input", input.buffer, lane);
            shader.reader("before", before, lane);
            let writes_quads = has_quads && !stores_totals;
            shader.writer("output", (!writes_quads).then_some(output), lane);
            shader.quad_functions(has_quads.then_some(input.buffer), writes_quads.then_some(output), lane);
            translation.push(shader, count * chunks)
        };
        if chunks == 1 {
            return pass(self, false, None, output);
        }
        let [totals, scanned] = [(); 2].map(|()| self.scratch(count * chunks * lane.size()));
        pass(self, true, None, totals)?;
        self.scan(op, Rows { buffer: totals, len: chunks, ..input }, scanned)?;
        pass(self, false, Some(scanned), output)
    }

    pub(super) fn argsort(&mut self, descending: bool, input: Rows, output: BufferId) -> Result<()> {
        let runs = input.len.div_ceil(SORT_RUN);
        let merges = runs.next_power_of_two().ilog2() as usize;
        // Passes write the two buffers in turn, and end on the output.
        let buffers = [output, if merges == 0 { output } else { self.scratch(input.count * input.len * 4) }];
        // Keys move with their positions, so that merges read both in order.
        let (key_lane, key_size) = if input.lane.size() == 8 { (Lane::U64, 8) } else { (Lane::U32, 4) };
        let keys = [1, 0].map(|least| (merges > least).then(|| self.scratch(input.count * input.len * key_size)));
        for pass in 0..=merges {
            let numbers = [("LEN", input.len), ("RUN", SORT_RUN), ("RUNS", runs), ("COUNT", input.count)];
            let flags = [("IS_FIRST", pass == 0), ("DESCENDING", descending)];
            let mut shader = Shader::template(
                self.adapter,
                include_str!("../../../shaders/sort.wgsl"),
                input.lane,
                &numbers,
                &flags,
            );
            put!(
                shader.head,
                "fn width() -> u32 {{ return {}; }}",
                shader.word(Word::Fixed((SORT_RUN << pass >> 1) as u32))
            );
            shader.sort_key(input.lane);
            let (widened, narrowed) = if key_size == 8 { ("key", "key") } else { ("vec2u(key, 0u)", "key.x") };
            put!(shader.head, "fn key_at(at: u32) -> vec2u {{ let key = stored_key(at); return {widened}; }}");
            put!(shader.head, "fn output_key(at: u32, key: vec2u) {{ store_key(at, {narrowed}); }}");
            shader.reader("stored_key", keys[(merges - pass + 1) % 2].filter(|_| pass > 0), key_lane);
            shader.writer("store_key", keys[(merges - pass) % 2].filter(|_| pass < merges), key_lane);
            shader.reader("input", (pass == 0).then_some(input.buffer), input.lane);
            shader.reader("order", (pass > 0).then(|| buffers[(merges - pass + 1) % 2]), Lane::U32);
            shader.writer("output", buffers[(merges - pass) % 2], Lane::U32);
            self.push(shader, input.count * runs)?;
        }
        Ok(())
    }

    pub(super) fn scatter(
        &mut self,
        op: Option<BinaryOp>,
        table: Rows,
        indices: Rows,
        updates: BufferId,
    ) -> Result<()> {
        let (count, lane) = (indices.len, if table.size < 4 { Lane::U32 } else { table.lane });
        let [order, ranks] = [(); 2].map(|()| self.scratch(4 * count));
        self.argsort(false, indices, order)?;
        let mut shader = Shader::template(
            self.adapter,
            include_str!("../../../shaders/rank.wgsl"),
            indices.lane,
            &[("COUNT", count)],
            &[],
        );
        shader.sort_key(indices.lane);
        shader.reader("index", indices.buffer, indices.lane);
        shader.reader("order", order, Lane::U32);
        shader.writer("output", ranks, Lane::U32);
        self.push(shader, count)?;

        let partials = (count > SCATTER_FAN).then(|| self.scratch(count * table.len * lane.size()));
        for stride in std::iter::successors(Some(1), |stride| Some(stride * SCATTER_FAN).filter(|&next| next < count)) {
            let is_last = stride * SCATTER_FAN >= count;
            let numbers =
                [("COUNT", count), ("LEN", table.len), ("ROWS", table.count), ("FAN", SCATTER_FAN), ("STRIDE", stride)];
            let mut shader = Shader::template(
                self.adapter,
                include_str!("../../../shaders/scatter.wgsl"),
                lane,
                &numbers,
                &[("IS_LAST", is_last)],
            );
            shader.combiner(op, lane)?;
            let widened = if indices.lane == Lane::I32 { "i32_to_u64(x)" } else { "x" };
            put!(shader.head, "fn widen(x: {}) -> vec2u {{ return {widened}; }}", type_of(indices.lane));
            shader.reader("index", indices.buffer, indices.lane);
            shader.reader("order", order, Lane::U32);
            shader.reader("rank", ranks, Lane::U32);
            shader.narrow_reader("update", updates, lane, table.size);
            shader.reader("partial", partials, lane);
            shader.writer("keep_partial", partials, lane);
            shader.reader("table", op.map(|_| table.buffer), lane);
            shader.narrow_writer("output", table.buffer, lane, table.size);
            self.push(shader, count * table.len)?;
        }
        Ok(())
    }
}

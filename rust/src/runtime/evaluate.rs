//! Computes nodes, and leaves the results on them.

use super::capture::{Capture, InputSource, Keep, Request};
use super::compiled::{Compiled, Given};
use super::plans::{Argument, Outputs};
use super::settings::Settings;
use super::sharded::{self, Lowered};
use super::stored::{intact, keeper, result_on, same_bytes};
use super::{donation, families};
use crate::error::{Result, bail, ensure};
use crate::graph::{Op, UOp};
use crate::storage::{Buffer, Placement};
use parking_lot::ReentrantMutex;

/// A tensor of this many elements that has been written whole may be computed in the buffer of its old value.
const MIN_REWRITTEN: i64 = 1 << 18;

/// Each root's elements in row-major order.
pub fn evaluate(roots: &[UOp], settings: Settings) -> Result<Vec<Buffer>> {
    evaluate_last_use(roots, None, settings)
}

/// The node's elements in one buffer, which for a sharded node is on its first device.
pub fn evaluate_whole(node: &UOp, settings: Settings) -> Result<Buffer> {
    let mut buffer = evaluate(std::slice::from_ref(node), settings)?.remove(0);
    if node.placement().axis().is_some() {
        buffer = evaluate(&[node.apply(Op::Copy(Placement::On(buffer.device())))?], settings)?.remove(0);
    }
    Ok(buffer.parts()[0].clone())
}

/// As [`evaluate`]. With `doomed_handles`, the caller promises to drop that many references to each root afterwards,
/// which can let writes happen in place.
pub(crate) fn evaluate_last_use(
    roots: &[UOp],
    doomed_handles: Option<usize>,
    settings: Settings,
) -> Result<Vec<Buffer>> {
    ensure!(
        !roots.iter().any(UOp::is_traced),
        Runtime,
        "a traced value cannot be read: inside jit, vmap, scan and fori_loop a tensor stands for any value of its \
         shape, and it has none afterwards. Return it from the function, and choose between values with where()"
    );
    if roots.iter().any(UOp::has_shards) {
        return evaluate_parts(roots, settings);
    }
    let known = |root| result_on(keeper(root), settings.device);
    let is_pending: Vec<_> = roots.iter().map(|root| known(root).is_none()).collect();
    let pending: Vec<_> = roots.iter().zip(&is_pending).filter(|pair| *pair.1).map(|pair| pair.0).collect();
    let mut computed =
        if pending.is_empty() { Vec::new() } else { compute(&pending, doomed_handles, settings)? }.into_iter();
    let buffer = |(root, is_pending)| match is_pending {
        true => Ok(computed.next().expect("each root has a result")),
        false => intact(known(root).expect("a result stays")),
    };
    roots.iter().zip(is_pending).map(buffer).collect()
}

fn evaluate_parts(roots: &[UOp], settings: Settings) -> Result<Vec<Buffer>> {
    let stored = sharded::with_held(roots);
    let values = stored.iter().map(|node| sharded::values_of(node)).collect::<Result<Vec<_>>>()?;
    let parts = Lowered::of(values.iter().flatten())?.parts(values.iter().flatten());
    let (mut buffers, mut results) = (evaluate(&parts, settings)?.into_iter(), Vec::new());
    for (node, values) in stored.iter().zip(&values) {
        let first = results.len();
        results.extend(values.iter().map(|value| sharded::joined(value.placement(), &mut buffers)));
        if node.has_shards() {
            node.set_results(results[first..].iter().cloned());
        }
    }
    results.truncate(roots.len());
    Ok(results)
}

/// The roots' buffers, and perhaps more.
fn compute(roots: &[&UOp], doomed_handles: Option<usize>, settings: Settings) -> Result<Vec<Buffer>> {
    /// Whoever else can reach a buffer that may be overwritten does so through the same write, and so waits here.
    /// A signal handler may come back on the same thread, before the write has begun.
    static WRITING: ReentrantMutex<()> = ReentrantMutex::new(());

    let keepers: Vec<_> = roots.iter().map(|root| keeper(root)).collect();
    let may_go_backward = roots.iter().any(|root| same_bytes(root).all(UOp::requires_grad));
    let device = settings.device_of(roots[0]);
    let request = Request {
        keep: if may_go_backward { Keep::History } else { Keep::Held },
        ..Request::with_default(device, settings.device)
    };
    let (mut capture, mut _writing) = (Capture::of(&keepers, request)?, None);
    let is_rewritten = |root: &&UOp| *root.op() == Op::Store && root.numel().bounds().1 >= MIN_REWRITTEN;
    if capture.writes_data || (doomed_handles.is_some() && roots.iter().any(is_rewritten)) {
        _writing = Some(WRITING.lock());
        // The first capture's handles to the buffers must not count as readers.
        let stored: Vec<_> = capture.outputs.iter().map(|output| output.0).collect();
        drop(capture);
        let donors = donation::find(roots, &stored, device, doomed_handles);
        capture = Capture::of(&keepers, Request { donors: Some(&donors), ..request })?;
    }
    let Outputs { results, kept } = run(&mut capture, Settings { device, ..settings })?;
    let mut buffers = results.iter().cloned();
    for (node, count) in capture.outputs.iter().copied().chain(capture.orders.iter().map(|order| (order, 1))) {
        let own = buffers.by_ref().take(count);
        // Quantised weights are decoded for each reading.
        if matches!(node.op(), Op::Dequantize(_)) { own.for_each(drop) } else { node.set_results(own) }
    }
    capture.kept.iter().zip(kept).filter(|pair| pair.1.is_some()).for_each(|(node, buffer)| node.set_results(buffer));
    Ok(results)
}

fn run(capture: &mut Capture, settings: Settings) -> Result<Outputs> {
    let function = capture.finish();
    let argument = |input: InputSource| match input {
        InputSource::Data(buffer, start) => Ok(Argument { start, ..intact(&buffer)?.into() }),
        InputSource::Param(_) => bail!(Value, "a placeholder has no value outside its loop"),
    };
    let mut inputs = capture.inputs.drain(..).map(argument).collect::<Result<Vec<_>>>()?;
    function.donated.iter().for_each(|&at| inputs[at].is_donated = true);
    let scalars = capture.scalars.iter().map(|scalar| scalar.bits(&[], &[])).collect::<Result<Vec<_>>>()?;
    if function.is_one_plan() {
        return families::run(&function, inputs, &scalars, settings);
    }
    Compiled::of(&function, settings)?.run(inputs, Given { scalars: &scalars, calls: &capture.calls }, settings)
}

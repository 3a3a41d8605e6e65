//! Movement nodes as views.

use super::{Op, UOp, Window};
use crate::error::Result;
use crate::sym::Dim;
use crate::view::{Ints, View, strides_for};

impl Window {
    /// The view that reads these windows of a row-major array.
    pub(crate) fn view(shape: &[i64], windows: &[Window]) -> View {
        let (mut shape, mut strides): (Ints, _) = (shape.into(), strides_for(shape));
        for window in windows {
            let step = strides[window.axis];
            shape[window.axis] = (shape[window.axis] - window.reach()) / window.stride + 1;
            // A step that is never taken may be of any size.
            strides[window.axis] = step.saturating_mul(window.stride);
            shape.push(window.size);
            strides.push(step.saturating_mul(window.dilation));
        }
        View::new(shape, strides, 0, None)
    }
}

impl UOp {
    /// A movement node as a view of its source's row-major elements, with variables at their bound values.
    pub fn as_view(&self) -> Result<View> {
        let source = View::contiguous(&self.src()[0].sizes()?);
        let pairs =
            |pairs: &[(Dim, Dim)]| pairs.iter().map(|(a, b)| Ok((a.value()?, b.value()?))).collect::<Result<Vec<_>>>();
        match self.op() {
            Op::Permute(order) => source.permute(order),
            Op::Expand(_) => source.expand(&self.sizes()?),
            Op::Pad(widths) => source.pad(&pairs(widths)?),
            Op::Shrink(ranges) => source.shrink(&pairs(ranges)?),
            Op::Flip(axes) => source.flip(axes),
            Op::Window(windows) => Ok(Window::view(source.shape(), windows)),
            Op::View(view) => Ok(View::clone(view)),
            _ => Ok(View::contiguous(&self.sizes()?)),
        }
    }
}

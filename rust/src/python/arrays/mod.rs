//! The core of `rgtensor.numpy`. Small work on evaluated CPU arrays runs at once here, and large elementwise work
//! builds its nodes here. A function that gives `None` has declined and changed nothing: Python then builds the graph,
//! and raises whatever errors are due.

mod arithmetic;
mod array;
mod array_class;
mod buffer_protocol;
mod declining;
mod functions;
mod indexing;
mod linear;
mod masks;
mod objects;
mod operands;
mod operators;
mod planned;
mod random;
mod rows;
mod scalar_classes;
mod sizes;
mod slots;
mod swaps;
mod ufunc;
mod writing;

use pyo3::prelude::*;

pub(super) fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("Array", array_class::array_type(module.py())?)?;
    module.add_class::<ufunc::Elementwise>()?;
    module.add_class::<planned::Plan>()?;
    macro_rules! add {
        ($($file:ident: $($function:ident)*;)*) => {
            $($(module.add_function(wrap_pyfunction!($file::$function, module)?)?;)*)*
        };
    }
    add! {
        scalar_classes: set_array_classes;
        operators: set_operators;
        functions: array_from converted filled counted reshaped permuted broadcast restrided layout_of is_small
            is_hosted is_pinned joined;
        linear: multiplied factored;
        random: next_key uniforms sampled;
        rows: reduced scanned sorted searched nonzero;
        indexing: update_at;
        planned: small_forms;
    }
    Ok(())
}

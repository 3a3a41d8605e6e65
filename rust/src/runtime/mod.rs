//! Evaluation: captures a graph as a function, finds or makes its plans, runs them, and leaves the results on the
//! nodes.

mod cache;
mod capture;
mod closure;
mod compiled;
mod counters;
mod devices;
mod donation;
mod evaluate;
mod explain;
mod families;
mod held;
mod library;
mod plans;
mod pointwise;
mod profile;
mod settings;
mod shaders;
mod sharded;
mod stored;
mod trip;

pub(crate) use capture::{Capture, InputSource, Request, ScalarSource};
pub use closure::Closure;
pub use counters::Counters;
pub use devices::{adopt_gpu, backend, download, duplicate, set_gpu_opener, transfer, upload};
pub(crate) use donation::is_spare;
pub(crate) use evaluate::evaluate_last_use;
pub use evaluate::{evaluate, evaluate_whole};
pub use explain::explain;
pub use plans::Argument;
pub use pointwise::pointwise;
pub use profile::{Report, finish_profile, start_profile};
pub use settings::Settings;
pub use shaders::CompiledShader;
pub(crate) use sharded::{Lowered, joined};
pub use stored::evaluated;

//! What the back end promises beyond the cases of `kvern check`.

mod metal;
mod reports;
mod runs;

use std::collections::HashMap;

use kvern_graph::Builder;
use kvern_plan::Session;
use kvern_wgpu::{Adapter, Api, Gpu};

fn gpu() -> Gpu {
    Gpu::open(&Adapter::best(Api::NATIVE).unwrap()).unwrap()
}

/// A session that submits whole runs.
fn load(build: impl FnOnce(&Builder)) -> Session {
    let g = Builder::new();
    build(&g);
    let mut session = Session::new(&gpu(), g.finish().unwrap(), &HashMap::new()).unwrap();
    session.diagnostics().check_numbers = false;
    session
}

//! Times products of square matrices, for a second each.
//!
//! `cargo run --release -p kvern --example product_rate -- THREADS 512 2048`

use std::time::Instant;

use kvern::{Builder, DType, Device, DeviceOptions, Inputs, Session, Weights};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let numbers: Vec<usize> = std::env::args().skip(1).map(|word| word.parse()).collect::<Result<_, _>>()?;
    let (&threads, sizes) = numbers.split_first().ok_or("usage: product_rate THREADS SIZE...")?;
    let device = Device::with(&DeviceOptions::new().threads(threads))?;
    for &size in sizes {
        let (g, mut weights) = (Builder::new(), Weights::new());
        weights.insert_uniform("a", [size, size], 1.0, 1)?;
        weights.insert_uniform("b", [size, size], 1.0, 2)?;
        // A product reads both as they lie: nothing is packed ahead of a run.
        let [a, b] = ["a", "b"].map(|name| g.weight(name, DType::F32, [size, size]));
        g.output("product", a.matmul(b));
        let mut session = Session::new(&device, g.finish()?, &weights)?;
        let mut multiply = || session.run(&Inputs::new()).and_then(|()| session.output("product").map(drop));

        multiply()?;
        let (started, mut runs) = (Instant::now(), 0.0);
        while started.elapsed().as_secs() < 1 {
            multiply()?;
            runs += 1.0;
        }
        let rate = 2.0 * (size as f64).powi(3) * runs / started.elapsed().as_secs_f64();
        println!("product of {size}, GFLOP a second: {:.1}", rate / 1e9);
    }
    Ok(())
}

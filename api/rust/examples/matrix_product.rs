//! Multiplies two matrices.
//!
//! `cargo run --release -p kvern --example matrix_product`

use kvern::{Builder, DType, Device, Inputs, Session, Weights};

fn main() -> kvern::Result<()> {
    let g = Builder::new();
    let a = g.input("a", DType::F32, [2, 3]);
    let b = g.input("b", DType::F32, [3, 2]);
    g.output("product", a.matmul(b));

    let mut session = Session::new(&Device::new()?, g.finish()?, &Weights::new())?;
    let (a, b) = ([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [7.0, 8.0, 9.0, 10.0, 11.0, 12.0]);
    session.run(&Inputs::new().values("a", &a).values("b", &b))?;
    for row in session.output("product")?.chunks(2) {
        println!("{row:?}");
    }
    Ok(())
}

//! What a program pulls in by depending on the crate, and what it may send between threads.

use std::process::Command;

use kvern::{Device, Error, Graph, Session, Weights};

fn dependencies(features: &str) -> String {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--package=kvern", "--edges=normal,build", "--prefix=none", "--format={lib}"])
        .args(["--offline", "--no-default-features", "--features", features])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_tensor_feature_leaves_language_models_out() {
    let (tensor, llm) = (dependencies("tensor"), dependencies("llm"));
    assert!(tensor.contains("kvern_cpu"));
    for name in ["kvern_text", "kvern_models", "kvern_engine", "minijinja", "ureq"] {
        assert!(llm.contains(name) && !tensor.contains(name), "{name}");
    }
}

const _: () = {
    const fn moves<T: Send>() {}
    const fn is_shared<T: Send + Sync>() {}
    is_shared::<(Device, Graph, Weights, Error)>();
    moves::<Session>();
    #[cfg(feature = "llm")]
    is_shared::<(kvern::Model, kvern::Embedder)>();
    #[cfg(feature = "llm")]
    moves::<kvern::Answer>();
};

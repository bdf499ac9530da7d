//! The flag that says how an input's tokens become one result.

use clap::Args;
use kvern_models::Pooling;

#[derive(Args)]
pub struct PoolingFlags {
    /// mean, cls, last or rank [default: the model's]
    #[arg(long, value_name = "KIND", value_parser = pooling)]
    pooling: Option<Pooling>,
    /// The same as --pooling rank
    #[arg(long, alias = "rerank")]
    reranking: bool,
}

impl PoolingFlags {
    pub fn pooling(&self) -> Option<Pooling> {
        if self.reranking { Some(Pooling::Rank) } else { self.pooling }
    }
}

fn pooling(name: &str) -> Result<Pooling, &'static str> {
    match name {
        "mean" => Ok(Pooling::Mean),
        "cls" => Ok(Pooling::Cls),
        "last" => Ok(Pooling::Last),
        "rank" => Ok(Pooling::Rank),
        _ => Err(
            "expected mean, cls, last or rank; kvern gives one vector for an input, not one for each token",
        ),
    }
}

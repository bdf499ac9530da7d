//! Tables that are too large for one file, and are saved as `NAME.shard_N.weight`.

use std::collections::BTreeMap;

use kvern_files::{Bytes, TensorEntry};

use crate::error::{Fault, invalid};
use crate::tensor::LazyTensor;

pub(super) fn is_shard(entry: &&TensorEntry) -> bool {
    place(&entry.name).is_some()
}

/// Each table as `NAME.weight`, with the rows of its shards in order.
pub(super) fn join(shards: Vec<&TensorEntry>) -> Result<Vec<LazyTensor>, Fault> {
    let mut tables: BTreeMap<&str, BTreeMap<usize, &TensorEntry>> = BTreeMap::new();
    for (shard, (table, number)) in shards.into_iter().filter_map(|shard| Some((shard, place(&shard.name)?)))
    {
        tables.entry(table).or_default().insert(number, shard);
    }
    tables.into_iter().map(|(table, shards)| join_one(table, &shards)).collect()
}

fn place(name: &str) -> Option<(&str, usize)> {
    let (table, number) = name.strip_suffix(".weight")?.rsplit_once(".shard_")?;
    Some((table, number.parse().ok()?))
}

fn join_one(table: &str, shards: &BTreeMap<usize, &TensorEntry>) -> Result<LazyTensor, Fault> {
    if let Some(missing) = (0..shards.len()).find(|number| !shards.contains_key(number)) {
        return invalid!("shard {missing} of {} is missing", table.escape_debug());
    }
    let first = shards[&0];
    let fits = |shard: &TensorEntry| {
        shard.type_name == first.type_name
            && shard.shape.len() == 2
            && shard.shape.last() == first.shape.last()
    };
    if let Some(odd) = shards.values().find(|shard| !fits(shard)) {
        return invalid!("tensor {} is no matrix of shard 0's type and width", odd.name.escape_debug());
    }
    let rows = shards.values().fold(0_usize, |rows, shard| rows.saturating_add(shard.shape[0]));
    let entry =
        TensorEntry { name: format!("{table}.weight"), shape: vec![rows, first.shape[1]], ..first.clone() };
    let data: Vec<Bytes> = shards.values().map(|shard| shard.data.clone()).collect();
    Ok(LazyTensor::from(entry).then(move |_| {
        let mut joined = Vec::with_capacity(data.iter().map(|shard| shard.len()).sum());
        for shard in &data {
            joined.extend_from_slice(shard);
            shard.release();
        }
        joined
    }))
}

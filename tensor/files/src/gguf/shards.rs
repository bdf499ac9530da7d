//! Models split over files named `NAME-00001-of-00003.gguf`, as `llama-gguf-split` writes them.

use std::path::Path;

use super::Gguf;
use crate::error::Fault;
use crate::{Error, KeyError};

/// The parts of a shard's file name.
///
/// ```
/// let shard = kvern_files::ShardName::parse("big-00002-of-00003.gguf").unwrap();
/// assert_eq!((shard.stem, shard.number, shard.count), ("big", 2, 3));
/// assert_eq!(shard.set().last().unwrap(), "big-00003-of-00003.gguf");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ShardName<'a> {
    /// What the names of the set start with.
    pub stem: &'a str,
    /// The place in the set, from 1.
    pub number: u32,
    /// The size of the set.
    pub count: u32,
    extension: &'a str,
}

impl<'a> ShardName<'a> {
    /// Splits a name, if it is that of a shard.
    pub fn parse(name: &'a str) -> Option<Self> {
        let five_digits = |text: &str| text.parse().ok().filter(|number| format!("{number:05}") == text);
        let (rest, extension) = name.rsplit_once('.')?;
        let (rest, count) = rest.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let (number, count) = (five_digits(number)?, five_digits(count)?);
        (count < 100_000 && (1..=count).contains(&number)).then_some(Self { stem, number, count, extension })
    }

    /// The names of all the shards, in order.
    pub fn set(self) -> impl Iterator<Item = String> {
        let Self { stem, count, extension, .. } = self;
        (1..=count).map(move |number| format!("{stem}-{number:05}-of-{count:05}.{extension}"))
    }
}

/// The number, from 1, and the count that a file's own metadata gives it.
fn place(file: &Gguf) -> Result<(u32, u32), KeyError> {
    // Merging shards leaves a count of 0.
    Ok(match file.metadata.get::<u32>("split.count")? {
        None | Some(0 | 1) => (1, 1),
        Some(count) => (file.metadata.require::<u32>("split.no")?.saturating_add(1), count),
    })
}

/// Checks that a file of a set is the shard that its name says.
fn check_place(path: &Path, file: &Gguf, named: (u32, u32)) -> Result<(), Error> {
    match place(file).map_err(|error| Fault::Key(error).at(path))? {
        held if held == named => Ok(()),
        held => Err(misnamed(path, held)),
    }
}

fn misnamed(path: &Path, (number, count): (u32, u32)) -> Error {
    let ending = format!("-{number:05}-of-{count:05}.gguf");
    Fault::Shard(format!(
        "this is shard {number} of {count}, but it is misnamed: its name must end in {ending}"
    ))
    .at(path)
}

/// Returns `given` if it stands alone, or else the whole set that it belongs to.
pub(super) fn complete(path: &Path, given: Gguf) -> Result<Gguf, Error> {
    let held = place(&given).map_err(|error| Fault::Key(error).at(path))?;
    if held == (1, 1) {
        return Ok(given);
    }
    let name = path.file_name().and_then(|name| ShardName::parse(name.to_str()?));
    let name = name.filter(|name| (name.number, name.count) == held).ok_or_else(|| misnamed(path, held))?;

    let paths: Vec<_> = name.set().map(|file_name| path.with_file_name(file_name)).collect();
    if let Some((number, missing)) = (1..).zip(&paths).find(|(_, shard)| !shard.exists()) {
        return Err(Fault::Shard(format!("shard {number} of {} is missing", name.count)).at(missing));
    }

    let mut given = Some(given);
    let mut open = |number: u32, path: &Path| {
        let shard = given.take_if(|_| number == name.number).map_or_else(|| Gguf::open_one(path), Ok)?;
        check_place(path, &shard, (number, name.count)).map(|()| shard)
    };
    let mut whole = open(1, &paths[0])?;
    for (number, path) in (2..).zip(&paths[1..]) {
        for (name, entry) in open(number, path)?.tensors {
            if let Some(twin) = whole.tensors.insert(name, entry) {
                return Err(Fault::in_two_shards(&twin.name).at(path));
            }
        }
    }
    check_tensor_count(&whole).map_err(|fault| fault.at(&paths[0]))?;
    Ok(whole)
}

fn check_tensor_count(whole: &Gguf) -> Result<(), Fault> {
    let found = whole.tensors.len();
    match whole.metadata.get::<usize>("split.tensors.count")? {
        Some(expected) if expected != found => Err(Fault::Shard(format!(
            "the shards hold {found} tensors, not {expected}: they come from different sets"
        ))),
        _ => Ok(()),
    }
}

//! Bringing one repository's model into the cache, or finding it there.

use std::path::{Path, PathBuf};

use kvern_base::log;
use kvern_files::Safetensors;

use crate::cache::Cache;
use crate::choose::{Choice, DEFAULT_TAGS, Wish, choose};
use crate::client::{Client, Listing, RemoteFile};
use crate::error::Fault;
use crate::file_names::{ADAPTER_WEIGHTS, INDEX, PREPROCESSOR, PROCESSOR, PROMPTS, WEIGHTS};
use crate::name::Name;
use crate::snapshot::Snapshot;
use crate::{Hub, Preflight, Progress, download};

/// The path to open.
pub(crate) fn fetch(
    hub: &Hub,
    name: Name,
    file: Option<&str>,
    preflight: Option<&dyn Preflight>,
    progress: &mut dyn FnMut(Progress),
) -> Result<PathBuf, Fault> {
    let wish = Wish { tag: name.tag, file };
    let cache = Cache::new(hub.cache.as_ref().ok_or(Fault::NoCache)?, name.repository);
    let cached = find_cached(&cache, wish);
    if hub.offline {
        return cached.map_err(|fault| Fault::Offline(Box::new(fault)));
    }

    let client = Client::new(hub, name.repository);
    // With a copy at hand, a hub that does not answer is not worth waiting for.
    match (client.list(cached.is_err()), cached) {
        (Ok(listing), _) => Update { client, cache, listing }.run(wish, preflight, progress),
        (Err(fault), Ok(path)) => {
            log::warn!("using the cached copy of {}: {fault}", name.repository);
            Ok(path)
        }
        (Err(fault), Err(_)) => Err(fault),
    }
}

/// Chooses among the repository's files where the cache has their list, so as to choose as the hub would.
fn find_cached(cache: &Cache, wish: Wish) -> Result<PathBuf, Fault> {
    let (snapshot, held) = cache.current().ok_or(Fault::NotCached)?;
    let choice = match Snapshot::of(&snapshot).and_then(|snapshot| snapshot.listing()) {
        Some(files) => choose(&files, wish)?,
        None => match choose(&held, wish)? {
            // A file that is alone in the cache need not be so in the repository.
            Choice::Gguf(_) => choose(&held, Wish { tag: wish.tag.or(Some(DEFAULT_TAGS[0])), ..wish })?,
            choice => choice,
        },
    };
    held_files(&choice, &snapshot, &held)?;
    Ok(path_to_open(&choice, &snapshot))
}

/// The files of a choice among those that a snapshot holds, unless it lacks one that is needed.
pub(crate) fn held_files(choice: &Choice, snapshot: &Path, held: &[String]) -> Result<Vec<String>, Fault> {
    let is_held = |file: &str| held.iter().any(|have| have == file);
    let require = |file: String| if is_held(&file) { Ok(file) } else { Err(Fault::PartlyCached(file)) };
    // Most uses of a model need none of these, and earlier releases did not fetch them.
    let counts = |file: &&str| is_held(file) || ![PROMPTS, PREPROCESSOR, PROCESSOR].contains(file);
    let small =
        descriptions(choice).filter(counts).map(String::from).map(require).collect::<Result<Vec<_>, _>>()?;
    small.into_iter().chain(weights(choice, snapshot)?).map(require).collect()
}

struct Update<'a> {
    client: Client<'a>,
    cache: Cache,
    listing: Listing,
}

impl Update<'_> {
    /// Fetches the small files first, which may show that the weights are not worth fetching.
    fn run(
        &self,
        wish: Wish,
        preflight: Option<&dyn Preflight>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<PathBuf, Fault> {
        let Self { client, cache, listing: Listing { commit, files } } = self;
        let names: Vec<String> = files.iter().map(|file| file.path.clone()).collect();
        let (choice, snapshot) = (choose(&names, wish)?, cache.snapshot(commit));
        for name in descriptions(&choice) {
            download::ensure(client, cache, commit, self.file(name)?, None, progress)?;
        }

        let weights = weights(&choice, &snapshot)?;
        let weights = weights.iter().map(|name| self.file(name)).collect::<Result<Vec<_>, _>>()?;
        let needed =
            weights.iter().map(|file| cache.missing_bytes(commit, file)).fold(0, u64::saturating_add);
        let is_gguf = matches!(choice, Choice::Gguf(_));
        let preflight = preflight.filter(|_| needed > 0);
        if let Some(preflight) = preflight
            && !is_gguf
        {
            preflight.check_folder(&snapshot).map_err(Fault::Unrunnable)?;
        }
        cache.check_space(needed)?;
        for (index, file) in weights.into_iter().enumerate() {
            let header_check = preflight.filter(|_| is_gguf && index == 0);
            download::ensure(client, cache, commit, file, header_check, progress)?;
        }

        Snapshot::of(&snapshot).inspect(|snapshot| snapshot.record_listing(&names));
        cache.make_current(&self.listing)?;
        Ok(path_to_open(&choice, &snapshot))
    }

    fn file(&self, name: &str) -> Result<&RemoteFile, Fault> {
        self.listing.files.iter().find(|file| file.path == name).ok_or_else(|| Fault::Lacks(name.into()))
    }
}

/// The files that hold no weights.
fn descriptions(choice: &Choice) -> impl Iterator<Item = &'static str> {
    let files = match choice {
        Choice::Gguf(_) => &[][..],
        Choice::Safetensors(files) => files,
    };
    files.iter().copied().filter(|&file| file != WEIGHTS && file != ADAPTER_WEIGHTS)
}

/// The files that do. The snapshot must hold the others.
fn weights(choice: &Choice, snapshot: &Path) -> Result<Vec<String>, Fault> {
    Ok(match choice {
        Choice::Gguf(shards) => shards.clone(),
        Choice::Safetensors(files) if files.contains(&INDEX) => {
            Safetensors::shard_names(snapshot.join(INDEX))?.into_iter().collect()
        }
        Choice::Safetensors(files) if files.contains(&ADAPTER_WEIGHTS) => vec![ADAPTER_WEIGHTS.into()],
        Choice::Safetensors(_) => vec![WEIGHTS.into()],
    })
}

fn path_to_open(choice: &Choice, snapshot: &Path) -> PathBuf {
    match choice {
        Choice::Gguf(shards) => snapshot.join(&shards[0]),
        Choice::Safetensors(_) => snapshot.to_owned(),
    }
}
